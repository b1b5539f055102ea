#include "daemon/cluster/partition/snapshot.h"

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

static void save_stream(snapshot *self, const hub_stream *stream, filterd_bytes *out)
{
    note_displaced(self, stream);
    wire_put_text(out, stream->named.name);
    wire_put_blob(out, NULL, 0); /* its size is filled in below */
    size_t start = out->size;
    filterd_bytes_u64(out, STREAM_FORMAT);
    filterd_bytes_u64(out, (uint64_t)stream->named.seen);
    filterd_bytes_u64(out, stream->silent);
    report_health health = health_to_wire(&stream->health);
    filterd_bytes_append(out, &health, sizeof health);
    named_stream_save(&stream->named, self->running, out);
    uint32_t size = (uint32_t)(out->size - start);
    out->failed |= size != out->size - start;
    if (!out->failed)
        memcpy(out->data + start - sizeof size, &size, sizeof size);
}

/* A stream's mark has the number of the last snapshot that saved it, and its place in `early`. */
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

static void preserve(void *context, hub_stream *stream)
{
    snapshot *self = context;
    if (!stream) {
        self->body.failed = true;
        stop(self);
    } else if (!is_saved(self, stream)) {
        stream->mark = (journal_mark){self->early.size, self->state->snapshots};
        save_stream(self, stream, &self->early);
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
    self->body.failed = models.failed;
    filterd_bytes_free(&models);

    filterd_bytes_u64(&self->body, state->sessions.count);
    for (const session *at = state->sessions.list; at; at = at->next) {
        filterd_bytes_u64(&self->body, at->id);
        filterd_bytes_u64(&self->body, at->batch);
        filterd_bytes_u64(&self->body, at->reported);
        wire_put_blob(&self->body, at->patterns.data, at->patterns.size);
    }
}

/* Streams keep their order, which decides the one that gives way at max_streams. */
static void add_stream(snapshot *self, hub_stream *stream)
{
    self->left--;
    if (!is_saved(self, stream)) {
        stream->mark.number = self->state->snapshots;
        save_stream(self, stream, &self->body);
    } else if (!self->early.failed) {
        const uint8_t *start = self->early.data + stream->mark.block;
        bytes_reader in = {start, self->early.size - stream->mark.block, false};
        wire_text(&in);
        wire_blob(&in);
        filterd_bytes_append(&self->body, start, (size_t)(in.data - start));
    }
}

state_result snapshot_step(snapshot *self, int64_t deadline)
{
    for (partition_model *at = self->state ? self->state->sessions.models : NULL; at;
         at = at->next) {
        for (named_stream *next; (next = stream_walk_next(&at->unsaved));) {
            add_stream(self, hub_stream_of(next));
            if (clock_steady() > deadline)
                return STATE_WAITING;
        }
    }
    if (self->state)
        stop(self);
    wire_put_blob(&self->head, self->displaced.data, self->displaced.size);
    bool failed =
        self->head.failed || self->displaced.failed || self->body.failed || self->early.failed;
    return failed || self->left ? STATE_FAILED : STATE_DONE;
}

void snapshot_join(snapshot *self)
{
    size_t size = self->body.size;
    wire_add(&self->body, self->head.size);
    memmove(self->body.data + self->head.size, self->body.data, size);
    memcpy(self->body.data, self->head.data, self->head.size);
}

void snapshot_free(snapshot *self)
{
    if (self->state)
        stop(self);
    filterd_bytes_free(&self->head);
    filterd_bytes_free(&self->displaced);
    filterd_bytes_free(&self->body);
    filterd_bytes_free(&self->early);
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
