#include "daemon/cluster/partition/snapshot.h"

#include "proto/rpc/names.h"

#define SNAPSHOT_FORMAT 2 /* format 1 lacks the clock and the displaced versions */
#define STREAM_FORMAT 1

static void save_stream(const hub *streams, const hub_stream *stream, filterd_bytes *out)
{
    filterd_bytes_u64(out, STREAM_FORMAT);
    filterd_bytes_u64(out, (uint64_t)stream->named.seen);
    filterd_bytes_u64(out, stream->silent);
    named_stream_save(&stream->named, hub_running(streams), out);
}

/* Lists, once each, the versions that streams keep a state of for an undo. */
static void save_displaced(const partition_model *of, filterd_bytes *out)
{
    for (const hub_stream *stream = hub_first(of->model); stream; stream = hub_next(stream)) {
        const stream_undo *undo = stream->named.undo;
        if (!undo || !undo->state)
            continue;
        const char *hash = filterd_model_describe(filterd_stream_model(undo->state))->hash;
        if (!out->size || !memmem(out->data, out->size, hash, FILTERD_HASH_SIZE)) {
            wire_model version = of->named;
            memcpy(version.hash, hash, sizeof version.hash);
            wire_put_model(out, &version);
        }
    }
}

void snapshot_save(const partition_state *state, filterd_bytes *out)
{
    filterd_bytes part = {0};
    filterd_bytes_u64(out, SNAPSHOT_FORMAT);
    filterd_bytes_u64(out, state->position);
    filterd_bytes_u64(out, (uint64_t)hub_clock_of(state->hub)->running);
    filterd_bytes_u64(out, (uint64_t)hub_clock_of(state->hub)->latest);
    for (const partition_model *at = state->sessions.models; at; at = at->next)
        wire_put_model(&part, &at->named);
    wire_put_blob(out, part.data, part.size);
    part.size = 0;
    for (const partition_model *at = state->sessions.models; at; at = at->next)
        save_displaced(at, &part);
    wire_put_blob(out, part.data, part.size);

    filterd_bytes_u64(out, state->sessions.count);
    for (const session *at = state->sessions.list; at; at = at->next) {
        filterd_bytes_u64(out, at->id);
        filterd_bytes_u64(out, at->batch);
        filterd_bytes_u64(out, at->reported);
        wire_put_blob(out, at->patterns.data, at->patterns.size);
    }

    for (const partition_model *at = state->sessions.models; at; at = at->next) {
        for (const hub_stream *stream = hub_first(at->model); stream; stream = hub_next(stream)) {
            part.size = 0;
            save_stream(state->hub, stream, &part);
            wire_put_text(out, stream->named.name);
            wire_put_blob(out, part.data, part.size);
        }
    }
    out->failed |= part.failed;
    filterd_bytes_free(&part);
}

typedef struct {
    catalog *models;
    bytes_reader list;
} displaced_versions;

/* One that cannot be had only costs the undo, so it is not waited for. */
static bool has_displaced(const displaced_versions *displaced)
{
    bool coming = false;
    wire_model named;
    for (bytes_reader in = displaced->list; wire_read_model(&in, &named);)
        catalog_find(displaced->models, &named, &coming);
    return !coming;
}

static bool find_displaced(void *context, const char *hash, const filterd_model **out,
                           filterd_error *error)
{
    (void)error;
    const displaced_versions *displaced = context;
    const catalog_version *found = NULL;
    wire_model named;
    for (bytes_reader in = displaced->list; !found && wire_read_model(&in, &named);)
        if (!strcmp(named.hash, hash))
            found = catalog_find(displaced->models, &named, &(bool){false});
    *out = found ? filterd_model_retain(found->model) : NULL;
    return true;
}

static bool load_stream(hub *streams, const char *name, bytes_reader in,
                        displaced_versions *displaced, filterd_error *error)
{
    hub_model *model = hub_find_model(streams, name, strcspn(name, "."));
    if (!model || !names_check_stream(name, strlen(name), NULL) ||
        bytes_read_u64(&in) != STREAM_FORMAT)
        return filterd_fail(error, 0, "%s was saved in a layout that this release does not know",
                            name);
    hub_stream *stream = hub_add(streams, model, name, strlen(name));
    if (!stream)
        return filterd_fail(error, 0, "out of memory");
    stream->named.seen = (int64_t)bytes_read_u64(&in);
    bool silent = bytes_read_u64(&in);
    if (!named_stream_load(&stream->named, in, hub_running(streams), find_displaced, displaced,
                           error))
        return false;
    hub_restored(stream, silent);
    return true;
}

state_result snapshot_load(partition_state *state, bytes_reader in, filterd_error *error)
{
    if (!in.size)
        return STATE_DONE;
    filterd_error_set(error, 0, "its checkpoint is in a format that this release does not know");
    uint64_t format = bytes_read_u64(&in);
    if (!format || format > SNAPSHOT_FORMAT)
        return STATE_FAILED;
    uint64_t position = bytes_read_u64(&in);
    hub_clock clock = {0};
    if (format > 1) {
        clock.running = (int64_t)bytes_read_u64(&in);
        clock.given = clock.latest = (int64_t)bytes_read_u64(&in);
    }
    bytes_reader models = wire_blob(&in);
    displaced_versions displaced = {state->node->catalog,
                                    format > 1 ? wire_blob(&in) : (bytes_reader){0}};
    if (!state_has_models(state, models) || !has_displaced(&displaced))
        return STATE_WAITING;
    state->position = position;
    *hub_clock_of(state->hub) = clock;
    state_take_models(state, models);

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
        else if (!load_stream(state->hub, name, saved, &displaced, error))
            return STATE_FAILED;
    }
    return in.failed ? STATE_FAILED : STATE_DONE;
}
