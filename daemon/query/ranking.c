/* A walk fills a heap whose root is the worst of the best so far, so most streams cost one
 * comparison. Heapsort then orders it in place. It holds copies of names, since streams may go at
 * any time. */
#include "daemon/query/ranking.h"

#define STRIDE 64 /* streams between two looks at the clock */

typedef struct {
    double rank;
    char *name;
} row;

struct ranking {
    ranking_options options;
    hub_walk walk;
    filterd_bytes rows;
    size_t count, in_heap, taken;
};

ranking *ranking_new(hub *streams, const ranking_options *options)
{
    ranking *self = memory_new(1, sizeof *self);
    self->options = *options;
    hub_walk_begin(streams, &self->walk);
    return self;
}

static bool is_after(const ranking *self, const row *a, const row *b)
{
    return a->rank != b->rank ? a->rank > b->rank : self->options.order(a->name, b->name) > 0;
}

/* Puts the row in the root's place, and moves it down to where it belongs. */
static void sift_down(ranking *self, row moved)
{
    row *heap = (row *)self->rows.data;
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < self->in_heap; at = child) {
        child += child + 1 < self->in_heap && is_after(self, &heap[child + 1], &heap[child]);
        if (!is_after(self, &heap[child], &moved))
            break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
}

static void push(ranking *self, row added)
{
    row *heap = (row *)self->rows.data;
    size_t at = self->in_heap++;
    for (; at && is_after(self, &added, &heap[(at - 1) / 2]); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = added;
    self->rows.size = ++self->count * sizeof added;
}

static void offer(ranking *self, hub_stream *stream)
{
    const ranking_options *options = &self->options;
    row offered = {0, stream->named.name}, *root = (row *)self->rows.data;
    bool full = self->count >= options->skip + options->limit;
    if (!stream->model->serving || !options->rank(options->context, stream, &offered.rank) ||
        (full && (!self->count || !is_after(self, root, &offered))))
        return;
    offered.name = strdup(offered.name);
    if (!offered.name || (!full && !filterd_bytes_reserve(&self->rows, sizeof offered))) {
        self->rows.failed = true;
        free(offered.name);
    } else if (full) {
        free(root->name);
        sift_down(self, offered);
    } else {
        push(self, offered);
    }
}

/* False if there is nothing left to do. */
static bool advance(ranking *self)
{
    hub_stream *stream = hub_walk_next(&self->walk);
    row *rows = (row *)self->rows.data;
    if (stream) {
        offer(self, stream);
    } else if (self->in_heap > 1) {
        row last = rows[--self->in_heap];
        rows[self->in_heap] = rows[0];
        sift_down(self, last);
    } else if (self->taken < self->count) {
        char *name = rows[self->taken].name;
        stream = self->taken++ < self->options.skip ? NULL
                                                    : hub_find(self->walk.hub, name, strlen(name));
        if (stream)
            self->options.take(self->options.context, stream);
        free(name);
    } else {
        return false;
    }
    return true;
}

bool ranking_step(ranking *self, int64_t deadline)
{
    hub_flush(self->walk.hub);
    for (size_t count = 1; advance(self); count++)
        if (count % STRIDE == 0 && clock_steady() > deadline)
            return false;
    return true;
}

bool ranking_free(ranking *self)
{
    bool whole = !self->rows.failed;
    filterd_bytes_free(&self->rows);
    free(self);
    return whole;
}
