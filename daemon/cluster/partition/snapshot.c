#include "daemon/cluster/partition/snapshot.h"

#include <utlist.h>

#include "daemon/cluster/health.h"
#include "proto/rpc/names.h"

#define SNAPSHOT_FORMAT 3 /* format 1 lacks the clock and the displaced versions */
#define STREAM_FORMAT 2   /* format 1, which the earlier snapshots have, lacks the health */

/* Lists, once each, the versions that streams keep a state of for an undo. */
static void note_displaced(snapshot *self, const hub_stream *stream)
{
    const stream_undo *undo = stream->named.undo;
    if (!undo || !undo->state)
        return;
    const char *hash = filterd_model_describe(filterd_stream_model(undo->state))->hash;
    filterd_bytes *list = &self->displaced;
    if (list->size && memmem(list->data, list->size, hash, FILTERD_HASH_SIZE))
        return;
    wire_model version = {0};
    snprintf(version.name, sizeof version.name, "%s", stream->model->name);
    memcpy(version.hash, hash, sizeof version.hash);
    wire_put_model(list, &version);
}

#define PIECE_SIZE (64 << 10) /* a larger one is no longer added to */

typedef struct snapshot_piece {
    filterd_bytes bytes;
    size_t start; /* of the contents of the stream that is being saved */
    bool away, abandoned;
    struct snapshot_piece *prev, *next;
} piece;

/* A large stream is saved off the loop. */
typedef struct {
    hub_task task;
    piece *into;
    int64_t running;
} saving;

static piece *add_piece(piece **list)
{
    piece *added = memory_new(1, sizeof *added);
    DL_APPEND(*list, added);
    return added;
}

static void free_piece(piece *gone)
{
    gone->abandoned = true;
    if (gone->away)
        return;
    filterd_bytes_free(&gone->bytes);
    free(gone);
}

static bool save_contents(hub_task *task, named_stream *stream, filterd_engine *engine)
{
    (void)engine;
    const saving *self = (saving *)task;
    filterd_bytes *out = &self->into->bytes;
    named_stream_save(stream, self->running, out);
    uint32_t size = (uint32_t)(out->size - self->into->start);
    out->failed |= size != out->size - self->into->start;
    if (!out->failed)
        memcpy(out->data + self->into->start - sizeof size, &size, sizeof size);
    return true;
}

static void end_saving(hub_task *task, hub_stream *stream, bool worked)
{
    (void)stream, (void)worked;
    piece *into = ((saving *)task)->into;
    into->away = false;
    if (into->abandoned)
        free_piece(into);
}

static void save_stream(snapshot *self, hub_stream *stream, piece *into)
{
    /* The number of the last snapshot that saved it, and where. */
    stream->mark = (journal_mark){(uintptr_t)into, self->state->snapshots};
    note_displaced(self, stream);
    filterd_bytes *out = &into->bytes;
    wire_put_text(out, stream->named.name);
    wire_put_blob(out, NULL, 0); /* its size is filled in at the end */
    into->start = out->size;
    filterd_bytes_u64(out, STREAM_FORMAT);
    filterd_bytes_u64(out, (uint64_t)stream->named.seen);
    filterd_bytes_u64(out, stream->silent);
    report_health health = health_to_wire(&stream->health);
    filterd_bytes_append(out, &health, sizeof health);
    into->away = true;
    saving job = {{sizeof job, .work = save_contents, .end = end_saving}, into, self->running};
    hub_run_task(self->state->hub, stream, &job.task);
}

static bool is_saved(const snapshot *self, const hub_stream *stream)
{
    return stream->mark.number == self->state->snapshots;
}

static void stop(snapshot *self)
{
    for (partition_model *at = self->state->sessions.models; at; at = at->next)
        stream_walk_end(&at->unsaved);
    self->state->preserve = NULL;
    self->state = NULL;
}

/* A stream that has ticks on their way and is not saved has begun since. */
static void preserve(void *context, hub_stream *stream)
{
    snapshot *self = context;
    if (!stream) {
        self->failed = true;
        stop(self);
    } else if (!is_saved(self, stream) && !stream->queued && !stream->queue) {
        save_stream(self, stream, add_piece(&self->early));
    }
}

void snapshot_begin(snapshot *self, partition_state *state)
{
    *self = (snapshot){state, .left = state->stats.streams, .running = hub_running(state->hub)};
    state->snapshots++;
    state->preserve = preserve;
    state->preserve_context = self;
    filterd_bytes models = {0};
    for (partition_model *at = state->sessions.models; at; at = at->next) {
        wire_put_model(&models, &at->named);
        stream_walk_begin(&at->unsaved, &at->model->streams);
    }
    filterd_bytes_u64(&self->head, SNAPSHOT_FORMAT);
    filterd_bytes_u64(&self->head, state->position);
    filterd_bytes_u64(&self->head, (uint64_t)hub_clock_of(state->hub)->running);
    filterd_bytes_u64(&self->head, (uint64_t)hub_clock_of(state->hub)->latest);
    wire_put_blob(&self->head, models.data, models.size);
    self->failed = models.failed;
    filterd_bytes_free(&models);

    filterd_bytes *out = &add_piece(&self->pieces)->bytes;
    filterd_bytes_u64(out, state->sessions.count);
    for (const session *at = state->sessions.list; at; at = at->next) {
        filterd_bytes_u64(out, at->id);
        filterd_bytes_u64(out, at->batch);
        filterd_bytes_u64(out, at->reported);
        wire_put_blob(out, at->patterns.data, at->patterns.size);
    }
}

/* Streams keep their order, which decides the one that gives way at max_streams. */
static void add_stream(snapshot *self, hub_stream *stream)
{
    piece *last = self->pieces->prev;
    self->left--;
    if (is_saved(self, stream)) {
        piece *early = (piece *)stream->mark.block; // NOLINT(performance-no-int-to-ptr)
        DL_DELETE(self->early, early);
        DL_APPEND(self->pieces, early);
    } else {
        save_stream(self, stream, last->bytes.size < PIECE_SIZE ? last : add_piece(&self->pieces));
    }
}

state_result snapshot_step(snapshot *self, int64_t deadline)
{
    for (partition_model *at = self->state ? self->state->sessions.models : NULL; at;
         at = at->next) {
        for (named_stream *next; (next = stream_walk_next(&at->unsaved));) {
            add_stream(self, hub_stream_of(next));
            if (hub_is_busy(self->state->hub) || clock_steady() > deadline)
                return STATE_WAITING;
        }
    }
    if (self->state)
        stop(self);
    wire_put_blob(&self->head, self->displaced.data, self->displaced.size);
    return self->failed || self->displaced.failed || self->left ? STATE_FAILED : STATE_DONE;
}

static void free_pieces(piece **list, filterd_bytes *joined)
{
    for (piece *at = *list, *next; at; at = next) {
        next = at->next;
        if (joined) {
            filterd_bytes_append(joined, at->bytes.data, at->bytes.size);
            joined->failed |= at->bytes.failed;
        }
        free_piece(at);
    }
    *list = NULL;
}

void snapshot_join(snapshot *self)
{
    free_pieces(&self->pieces, &self->head);
}

void snapshot_free(snapshot *self)
{
    if (self->state)
        stop(self);
    filterd_bytes_free(&self->head);
    filterd_bytes_free(&self->displaced);
    free_pieces(&self->pieces, NULL);
    free_pieces(&self->early, NULL);
    *self = (snapshot){0};
}

typedef struct {
    uint64_t position;
    hub_clock clock;
    bytes_reader models, displaced;
} snapshot_head;

static bool read_head(bytes_reader *in, snapshot_head *out)
{
    uint64_t format = bytes_read_u64(in);
    *out = (snapshot_head){.position = bytes_read_u64(in)};
    if (format > 1) {
        out->clock.running = (int64_t)bytes_read_u64(in);
        out->clock.given = out->clock.latest = (int64_t)bytes_read_u64(in);
    }
    out->models = wire_blob(in);
    out->displaced = format > 1 ? wire_blob(in) : (bytes_reader){0};
    return format && format <= SNAPSHOT_FORMAT;
}

/* A displaced version that cannot be had only costs the undo, so it is not waited for. */
bool snapshot_fetch_models(partition_state *state, bytes_reader in)
{
    snapshot_head head;
    if (!read_head(&in, &head))
        return true;
    bool coming = false;
    for (wire_model named; wire_read_model(&head.displaced, &named);)
        state_keep_version(state, catalog_find(state->node->catalog, &named, &coming));
    return state_fetch_models(state, head.models) && !coming;
}

static bool find_displaced(void *state, const char *hash, const filterd_model **out,
                           filterd_error *error)
{
    (void)error;
    const filterd_model *found = state_version(state, hash);
    *out = found ? filterd_model_retain(found) : NULL;
    return true;
}

static bool load_stream(partition_state *state, const char *name, bytes_reader in,
                        filterd_error *error)
{
    hub_model *model = hub_find_model(state->hub, name, strcspn(name, "."));
    uint64_t format = bytes_read_u64(&in);
    if (!model || !names_check_stream(name, strlen(name), NULL) || !format ||
        format > STREAM_FORMAT)
        return filterd_fail(error, 0, "%s was saved in a layout that this release does not know",
                            name);
    hub_stream *stream = hub_add(state->hub, model, name, strlen(name));
    if (!stream)
        return filterd_fail(error, 0, "out of memory");
    stream->named.seen = (int64_t)bytes_read_u64(&in);
    bool silent = bytes_read_u64(&in);
    const void *health = format > 1 ? bytes_take(&in, sizeof(report_health)) : NULL;
    if (health)
        stream->health = health_from_wire(health);
    if (!named_stream_load(&stream->named, in, hub_running(state->hub), find_displaced, state,
                           error))
        return false;
    hub_restored(stream, silent);
    return true;
}

bool snapshot_load(partition_state *state, bytes_reader in, filterd_error *error)
{
    if (!in.size)
        return true;
    filterd_error_set(error, 0, "its checkpoint is in a format that this release does not know");
    snapshot_head head;
    if (!read_head(&in, &head))
        return false;
    state->position = head.position;
    *hub_clock_of(state->hub) = head.clock;
    state_take_models(state, head.models);

    for (uint64_t left = bytes_read_u64(&in); left && !in.failed; left--) {
        session *heard = sessions_hear(&state->sessions, bytes_read_u64(&in));
        heard->batch = bytes_read_u64(&in);
        heard->reported = bytes_read_u64(&in);
        session_subscribe(heard, wire_blob(&in));
    }
    while (in.size && !in.failed) {
        const char *name = wire_text(&in);
        bytes_reader saved = wire_blob(&in);
        if (state->pattern && !names_match(state->pattern, name))
            state->skipped++;
        else if (!load_stream(state, name, saved, error))
            return false;
    }
    state_drop_versions(state);
    return !in.failed;
}
