/* A tick's way into the queue. */
#include <inttypes.h>

#include "core/base/memory.h"
#include "daemon/base/clock.h"
#include "daemon/hub/internal.h"
#include "proto/rpc/names.h"

static bool same_source(const hub_id *id, const char *source, size_t size)
{
    return id->source_size == size && (!size || !memcmp(id->source, source, size));
}

static int64_t later(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

/* A refused tick leaves no id, time or stream behind. So a tick for which that would matter waits
 * for the fate of those in the queue, or its own would depend on where a batch ends. */
static bool depends_on_queued(const hub *self, const hub_stream *stream, const hub_tick *tick,
                              int64_t t)
{
    if (!stream)
        return self->stats->streams >= self->config->max_streams;
    if (!stream->queued)
        return false;
    if (tick->t == RPC_NOW && stream->queued->newest > later(t, filterd_stream_time(stream->state)))
        return true;
    const hub_id *id = tick->id, *last = &stream->queued->id;
    return id && (!last->source || !same_source(id, last->source, last->source_size) ||
                  id->number <= last->number);
}

static rpc_code check_id(const hub_stream *stream, const hub_id *id, filterd_error *error)
{
    const journal_source *known = journal_ids_find(&stream->ids, id);
    if (known && id->number <= known->last)
        return rpc_fail(error, RPC_DUPLICATE,
                        "id %" PRId64 " is not above its source's last, %" PRId64, id->number,
                        known->last);
    return RPC_OK;
}

static inline bool is_too_far_ahead(const hub *self, const hub_tick *tick)
{
    return tick->t > self->now && tick->t - self->now > self->config->max_ahead;
}

static rpc_code check_admission(const hub *self, const hub_tick *tick, filterd_error *error)
{
    if (self->failure)
        return rpc_fail(error, RPC_STORAGE, "%s", self->failure);
    if (is_too_far_ahead(self, tick))
        return rpc_fail(
            error, RPC_FUTURE, "t is %.6g s past the daemon's clock, and max_ahead is %g s",
            1e-9 * (double)(tick->t - self->now), 1e-9 * (double)self->config->max_ahead);
    return RPC_OK;
}

static rpc_code find_model(hub *self, const hub_stream *stream, const hub_tick *tick,
                           hub_model **out, filterd_error *error)
{
    if (stream && (stream->model->serving || tick->admitted)) {
        *out = stream->model;
        return RPC_OK;
    }
    size_t limit = tick->admitted ? JOURNAL_MAX_NAME : self->config->max_name;
    if (tick->stream_size > limit)
        return rpc_fail(error, RPC_BAD_NAME, "a stream name has %zu bytes, and max_name is %zu",
                        tick->stream_size, limit);
    if (!names_check_stream(tick->stream, tick->stream_size, error))
        return RPC_BAD_NAME;
    *out = hub_model_of(self, tick->stream, tick->stream_size, error);
    return *out ? RPC_OK : RPC_UNKNOWN_MODEL;
}

static hub_id keep_id(hub *self, const hub_id *id)
{
    if (!self->source || !same_source(id, self->source, self->source_size)) {
        char *copy = self->shop->sources + self->queued * RPC_MAX_SOURCE;
        if (id->source_size)
            memcpy(copy, id->source, id->source_size);
        self->source = copy;
        self->source_size = id->source_size;
    }
    return (hub_id){self->source, id->source_size, id->number};
}

static inline hub_lane *lane_of(const hub *self, const hub_stream *stream)
{
    return &stream->model->bench->lanes[self->spread ? stream->lane : 0];
}

/* The queue and the lane must have room. The entry has no id yet. */
static inline hub_entry *add_entry(hub *self, hub_stream *stream, const hub_tick *tick, int64_t t)
{
    hub_lane *lane = lane_of(self, stream);
    hub_entry *entry = &self->shop->queue[self->queued++];
    self->queued_values += lane->width;
    entry->stream = stream;
    entry->lane = lane;
    entry->sender = tick->sender;
    entry->tag = tick->tag;
    entry->newest = stream->queued ? later(stream->queued->newest, t) : t;
    entry->id.source = NULL;
    entry->place = (uint32_t)lane->count;
    entry->confirm = tick->confirm;
    stream->queued = entry;
    lane_add(lane, stream->state, t, tick->values);
    return entry;
}

static bool enqueue(hub *self, hub_stream *stream, const hub_tick *tick, int64_t t)
{
    hub_lane *lane = lane_of(self, stream);
    if (lane->capacity == 0)
        workshop_make_engines(stream->model->bench, self->shop->threads);
    if (lane->count == lane->capacity && !lane_grow(lane))
        return false;
    if (lane->count == 0) {
        lane->next = self->lanes;
        self->lanes = lane;
    }
    if (tick->t == RPC_NOW)
        t = later(t, filterd_stream_time(stream->state));
    hub_id id = tick->id ? keep_id(self, tick->id) : (hub_id){0};
    add_entry(self, stream, tick, t)->id = id;
    return true;
}

static inline rpc_code check_tick(const hub *self, const hub_model *model, const hub_tick *tick,
                                  filterd_error *error)
{
    rpc_code code = tick->admitted ? RPC_OK : check_admission(self, tick, error);
    if (code)
        return code;
    if (tick->value_count != model->info->fields)
        return rpc_fail(error, RPC_BAD_VALUES,
                        "the tick has %zu values, and model %s has %zu fields", tick->value_count,
                        model->name, model->info->fields);
    if (tick->id && tick->id->source_size > RPC_MAX_SOURCE)
        return rpc_fail(error, RPC_BAD_PARAMS, "an id's source has at most %d bytes",
                        RPC_MAX_SOURCE);
    return RPC_OK;
}

static rpc_code admit(hub *self, hub_stream *stream, hub_model *model, const hub_tick *tick,
                      int64_t t, filterd_error *error)
{
    rpc_code code = check_tick(self, model, tick, error);
    if (code)
        return code;
    if (!stream)
        code = streams_begin(self, model, tick, &stream, error);
    else if (tick->id)
        code = check_id(stream, tick->id, error);
    if (code || enqueue(self, stream, tick, t))
        return code;
    streams_drop_if_void(self, stream);
    return rpc_fail(error, RPC_MEMORY, "out of memory");
}

static rpc_code count_refusal(hub *self, hub_model *model, rpc_code code)
{
    self->stats->refused[code]++;
    if (model && code != RPC_DUPLICATE)
        model->refused++;
    return code;
}

/* The router's streams are elsewhere, so none is looked up. */
__attribute__((noinline)) static rpc_code check_and_route(hub *self, const hub_tick *tick,
                                                          filterd_error *error)
{
    if (hub_route(self, tick, 1))
        return RPC_OK;
    self->now = clock_wall();
    hub_model *model = NULL;
    rpc_code code = find_model(self, NULL, tick, &model, error);
    if (!code)
        code = check_tick(self, model, tick, error);
    if (code)
        return count_refusal(self, model, code);
    self->router.submit(self->router.context, &model, tick, 1);
    return RPC_OK;
}

static inline bool is_of_model(const hub_tick *tick, const hub_model *model)
{
    return model && model->serving && tick->stream_size > model->hh.keylen &&
           tick->stream[model->hh.keylen] == '.' &&
           names_equal(tick->stream, model->name, model->hh.keylen);
}

/* The rest of a name is checked by its owner, before it begins a stream. */
size_t hub_route(hub *self, const hub_tick *ticks, size_t count)
{
    hub_model *models[HUB_PREFETCH], *model = self->routed;
    size_t taken = 0;
    for (; taken < count; taken++) {
        const hub_tick *tick = &ticks[taken];
        if (!is_of_model(tick, model)) {
            model = self->routed = hub_model_of(self, tick->stream, tick->stream_size, NULL);
            if (!is_of_model(tick, model))
                break;
        }
        if (tick->stream_size > self->config->max_name ||
            tick->value_count != model->info->fields || is_too_far_ahead(self, tick) ||
            (tick->id && tick->id->source_size > RPC_MAX_SOURCE))
            break;
        models[taken] = model;
    }
    self->router.submit(self->router.context, models, ticks, taken);
    return taken;
}

__attribute__((noinline)) static rpc_code check_and_submit(hub *self, const hub_tick *tick,
                                                           filterd_error *error)
{
    if (hub_is_full(self))
        hub_flush(self);
    hub_stream *stream =
        tick->known ? tick->known : hub_find(self, tick->stream, tick->stream_size);
    int64_t t = tick->t != RPC_NOW ? tick->t : tick->arrived ? tick->arrived : hub_wall(self);
    if (depends_on_queued(self, stream, tick, t)) {
        hub_flush(self);
        stream = hub_find(self, tick->stream, tick->stream_size);
    }
    if (!self->queued) {
        if (stream) { /* no earlier tick's work will hide this one's cache misses */
            filterd_stream_prefetch(stream->state);
            streams_prefetch_whole(stream);
        }
        self->now = hub_wall(self);
        self->began = clock_steady();
    }

    hub_model *model = NULL;
    rpc_code code = find_model(self, stream, tick, &model, error);
    if (!code)
        code = admit(self, stream, model, tick, t, error);
    return code ? count_refusal(self, model, code) : RPC_OK;
}

/* Whether the tick only has to join others in its lane: nothing can refuse it or must come first.
 */
static inline bool is_routine(const hub *self, const hub_tick *tick)
{
    if (!tick->known || tick->id || tick->t == RPC_NOW || is_too_far_ahead(self, tick) ||
        self->failure || hub_is_full(self))
        return false;
    const hub_lane *lane = lane_of(self, tick->known);
    return lane->count && lane->count < lane->capacity && tick->value_count == lane->fields;
}

rpc_code hub_submit(hub *self, const hub_tick *tick, filterd_error *error)
{
    if (!is_routine(self, tick))
        return (self->router.submit ? check_and_route : check_and_submit)(self, tick, error);
    add_entry(self, tick->known, tick, tick->t);
    return RPC_OK;
}
