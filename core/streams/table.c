/* Open addressing with linear probing: a lookup touches one slot and one stream, and both can be
 * fetched into the cache ahead of it. */
#include "core/streams/table.h"

#include <utlist.h>

#include "core/base/memory.h"
#include "core/streams/hash.h"

#define FIRST_SLOTS 64

typedef struct {
    named_stream *stream; /* NULL in a free slot */
    uint32_t hash;
} slot;

struct stream_table {
    slot *slots;
    size_t mask, count; /* there are mask + 1 slots, and at most half are taken */
    size_t owner_size;
};

stream_table *stream_table_new(size_t owner_size)
{
    stream_table *self = memory_new(1, sizeof *self);
    *self = (stream_table){memory_new(FIRST_SLOTS, sizeof(slot)), FIRST_SLOTS - 1, 0, owner_size};
    return self;
}

void stream_table_free(stream_table *self)
{
    free(self->slots);
    free(self);
}

/* The first slot from `place` on that has this hash or is free. */
static size_t probe(const stream_table *self, size_t place, uint32_t hash)
{
    place &= self->mask;
    while (self->slots[place].stream && self->slots[place].hash != hash)
        place = (place + 1) & self->mask;
    return place;
}

named_stream *stream_table_find(const stream_table *self, const char *name, size_t size)
{
    uint32_t hash = hash_bytes(name, size);
    for (size_t place = hash;; place++) {
        place = probe(self, place, hash);
        named_stream *stream = self->slots[place].stream;
        if (!stream || (stream->name_size == size && !memcmp(stream->name, name, size)))
            return stream;
    }
}

uint32_t stream_table_prefetch(const stream_table *self, const char *name, size_t size)
{
    uint32_t hash = hash_bytes(name, size);
    __builtin_prefetch(&self->slots[hash & self->mask]);
    return hash;
}

named_stream *stream_table_guess(const stream_table *self, uint32_t hash)
{
    return self->slots[probe(self, hash, hash)].stream;
}

static void put(slot *slots, size_t mask, slot taken)
{
    size_t place = taken.hash & mask;
    while (slots[place].stream)
        place = (place + 1) & mask;
    slots[place] = taken;
}

static bool grow(stream_table *self)
{
    size_t mask = 2 * self->mask + 1;
    slot *slots = calloc(mask + 1, sizeof *slots);
    if (!slots)
        return false;
    for (size_t i = 0; i <= self->mask; i++)
        if (self->slots[i].stream)
            put(slots, mask, self->slots[i]);
    free(self->slots);
    self->slots = slots;
    self->mask = mask;
    return true;
}

/* The key picks the stream's own parameters. */
static const char *key_of(const named_stream *stream)
{
    const char *dot = strchr(stream->name, '.');
    return dot ? dot + 1 : NULL;
}

named_stream *stream_table_add(stream_table *self, stream_list *list, const char *name, size_t size,
                               const filterd_model *model)
{
    if (2 * self->count > self->mask && !grow(self))
        return NULL;
    char *block = calloc(1, self->owner_size + sizeof(named_stream) + size + 1);
    if (!block)
        return NULL;
    named_stream *stream = (named_stream *)(block + self->owner_size);
    memcpy(stream->name, name, size);
    stream->name_size = (uint16_t)size;
    stream->state = filterd_stream_new(model, key_of(stream));
    if (!stream->state) {
        free(block);
        return NULL;
    }
    put(self->slots, self->mask, (slot){stream, hash_bytes(name, size)});
    self->count++;
    DL_APPEND(list->first, stream);
    list->count++;
    return stream;
}

static void free_slot(stream_table *self, const named_stream *stream)
{
    size_t mask = self->mask, hole = hash_bytes(stream->name, stream->name_size) & mask;
    while (self->slots[hole].stream != stream)
        hole = (hole + 1) & mask;
    /* A later slot of the run moves into the hole if the hole lies on its way from home. */
    for (size_t at = (hole + 1) & mask; self->slots[at].stream; at = (at + 1) & mask) {
        if (((at - self->slots[at].hash) & mask) >= ((at - hole) & mask)) {
            self->slots[hole] = self->slots[at];
            hole = at;
        }
    }
    self->slots[hole].stream = NULL;
    self->count--;
}

static void advance(stream_walk *walk)
{
    walk->next = walk->next == walk->last ? NULL : walk->next->next;
}

void stream_table_remove(stream_table *self, stream_list *list, named_stream *stream)
{
    for (stream_walk *walk = list->walks; walk; walk = walk->sibling) {
        if (walk->next == stream)
            advance(walk);
        else if (walk->last == stream)
            walk->last = stream->prev;
    }
    free_slot(self, stream);
    DL_DELETE(list->first, stream);
    list->count--;
    filterd_stream_free(stream->state);
    stream_ids_free(&stream->ids);
    free((char *)stream - self->owner_size);
}

static bool replace_state(named_stream *self, filterd_stream *state)
{
    if (state) {
        filterd_stream_free(self->state);
        self->state = state;
    }
    return state != NULL;
}

bool named_stream_switch(named_stream *self, const filterd_model *model)
{
    return replace_state(self, filterd_stream_migrate(self->state, model, key_of(self)));
}

void named_stream_swap(named_stream *a, named_stream *b)
{
    const size_t start = offsetof(named_stream, ids), end = offsetof(named_stream, name_size);
    char held[sizeof(named_stream)];
    memcpy(held, (char *)a + start, end - start);
    memcpy((char *)a + start, (char *)b + start, end - start);
    memcpy((char *)b + start, held, end - start);
}

int64_t named_stream_time_left(const named_stream *self, int64_t limit, int64_t now)
{
    int64_t quiet = now > self->seen ? now - self->seen : 0;
    return !limit ? INT64_MAX : quiet < limit ? limit - quiet : 0;
}

void named_stream_save(const named_stream *self, filterd_bytes *out)
{
    stream_ids_save(&self->ids, out);
    filterd_stream_save(self->state, out);
}

bool named_stream_load(named_stream *self, bytes_reader saved, filterd_error *error)
{
    if (!stream_ids_load(&self->ids, &saved))
        return filterd_fail(error, 0, "the saved state of %s is damaged", self->name);
    const filterd_model *model = filterd_stream_model(self->state);
    return replace_state(self, filterd_stream_load(model, saved.data, saved.size, error));
}

void stream_walk_begin(stream_walk *walk, stream_list *list)
{
    *walk = (stream_walk){list, list->first, list->first ? list->first->prev : NULL, list->walks};
    list->walks = walk;
}

named_stream *stream_walk_next(stream_walk *walk)
{
    named_stream *stream = walk->next;
    if (stream)
        advance(walk);
    else
        stream_walk_end(walk);
    return stream;
}

void stream_walk_end(stream_walk *walk)
{
    if (walk->list)
        LL_DELETE2(walk->list->walks, walk, sibling);
    *walk = (stream_walk){0};
}
