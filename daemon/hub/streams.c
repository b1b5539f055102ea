/* How streams begin, change model, fall silent and end. */
#include <math.h>
#include <utlist.h>

#include "daemon/base/clock.h"
#include "daemon/base/log.h"
#include "daemon/hub/internal.h"

#define LANE_BLOCK 16 /* streams: the widest vector's floats */

hub_stream *hub_find(hub *self, const char *name, size_t size)
{
    return index_find(&self->streams, name, size, table_hash(name, size));
}

static const char *key_of(const hub_stream *stream)
{
    return strchr(stream->name, '.') + 1;
}

/* The first streams go in turn to as many lanes as there are threads. Later ones go to all lanes in
 * blocks, which fill the engines' vectors, and keep neighbours in memory on one thread. */
static uint16_t deal_lane(const hub *self, hub_model *model)
{
    size_t threads = self->config->threads, number = model->dealt++;
    return (uint16_t)(number < threads * LANE_BLOCK ? number % threads
                                                    : number / LANE_BLOCK % self->shop->lane_count);
}

hub_stream *streams_add(hub *self, hub_model *model, const char *name, size_t size)
{
    hub_stream *stream = calloc(1, sizeof *stream + size + 1);
    if (!stream)
        return NULL;
    memcpy(stream->name, name, size);
    stream->name_size = (uint16_t)size;
    if (!index_add(&self->streams, stream)) {
        free(stream);
        return NULL;
    }
    stream->model = model;
    stream->lane = deal_lane(self, model);
    stream->nis = stream->w2 = NAN;
    DL_APPEND(model->streams, stream);
    model->stream_count++;
    self->stats->streams++;
    return stream;
}

void streams_drop(hub *self, hub_stream *stream)
{
    feed_forget(self->feed, stream);
    trails_drop(&self->trails, &stream->trail);
    index_remove(&self->streams, stream);
    DL_DELETE(stream->model->streams, stream);
    stream->model->stream_count--;
    stream->model->alarm_count -= stream->alarm_count;
    self->stats->streams--;
    if (stream->state)
        filterd_stream_free(stream->state);
    journal_ids_free(&stream->ids);
    free(stream);
}

void streams_drop_if_void(hub *self, hub_stream *stream)
{
    if (!stream->queued && !stream->seen && !filterd_stream_seq(stream->state))
        streams_drop(self, stream);
}

static void forget(hub *self, hub_stream *stream)
{
    if (self->journal.removed)
        self->journal.removed(self->journal.context, stream);
    streams_drop(self, stream);
}

static bool evict_dormant(hub *self)
{
    for (hub_model *model = self->models; model; model = model->hh.next) {
        if (!model->serving && model->streams && !model->streams->queued) {
            forget(self, model->streams);
            return true;
        }
    }
    return false;
}

rpc_code streams_begin(hub *self, hub_model *model, const hub_tick *tick, hub_stream **out,
                       filterd_error *error)
{
    if (!tick->admitted && self->stats->streams >= self->config->max_streams &&
        !evict_dormant(self))
        return rpc_fail(error, RPC_MAX_STREAMS, "no room for a new stream: max_streams is %zu",
                        self->config->max_streams);
    hub_stream *stream = streams_add(self, model, tick->stream, tick->stream_size);
    if (stream) {
        stream->state = filterd_stream_new(model->model, key_of(stream));
        if (stream->state) {
            *out = stream;
            return RPC_OK;
        }
        streams_drop(self, stream);
    }
    return rpc_fail(error, RPC_MEMORY, "out of memory for a new stream");
}

void streams_migrate(hub *self, hub_model *model, const filterd_model *version)
{
    hub_stream *stream, *next;
    DL_FOREACH_SAFE(model->streams, stream, next)
    {
        filterd_stream *state = filterd_stream_migrate(stream->state, version, key_of(stream));
        if (!state) {
            log_limited("%s: out of memory in a reload; the stream is forgotten", stream->name);
            forget(self, stream);
            continue;
        }
        filterd_stream_free(stream->state);
        stream->state = state;
        stream->silent = stream->silent && filterd_model_describe(version)->spec->silent;
        streams_count_alarms(stream);
    }
}

static void announce(hub *self, hub_stream *stream, feed_event_kind kind)
{
    feed_announce(self->feed, stream,
                  &(feed_event){.kind = kind,
                                .t = hub_wall(self),
                                .stream = stream->name,
                                .seq = filterd_stream_seq(stream->state)});
}

void streams_announce_alarm(hub *self, hub_stream *stream, const char *alarm, bool on, int64_t t,
                            uint64_t seq)
{
    feed_announce(self->feed, stream,
                  &(feed_event){.kind = FEED_ALARM,
                                .t = t,
                                .stream = stream->name,
                                .seq = seq,
                                .alarm = alarm,
                                .on = on});
}

void hub_reset(hub *self, hub_stream *stream)
{
    hub_flush(self);
    filterd_stream_reset(stream->state);
    stream->nis = stream->w2 = NAN;
    if (self->journal.reset)
        self->journal.reset(self->journal.context, stream);
    announce(self, stream, FEED_RESET);
}

void hub_remove(hub *self, hub_stream *stream)
{
    hub_flush(self);
    forget(self, stream);
}

size_t hub_alarm_count(const hub_stream *stream)
{
    return stream->alarm_count;
}

void streams_set_alarms(hub_stream *stream, uint64_t on)
{
    stream->model->alarm_count -= stream->alarm_count;
    stream->alarm_count = (uint8_t)(stream->silent + __builtin_popcountll(on));
    stream->model->alarm_count += stream->alarm_count;
}

void streams_count_alarms(hub_stream *stream)
{
    filterd_estimate last;
    streams_set_alarms(stream, filterd_stream_last(stream->state, &last) ? last.alarms : 0);
}

/* Returns how long nothing more can happen to the stream. */
static int64_t sweep_stream(hub *self, hub_stream *stream, int64_t now)
{
    const filterd_spec *spec = stream->model->info->spec;
    int64_t age = now > stream->seen ? now - stream->seen : 0, wait = INT64_MAX;
    if (spec->silent && !stream->silent && stream->model->serving) {
        stream->silent = age >= spec->silent;
        if (stream->silent) {
            streams_count_alarms(stream);
            streams_announce_alarm(self, stream, "silent", true, now,
                                   filterd_stream_seq(stream->state));
        } else {
            wait = spec->silent - age;
        }
    }
    if (spec->expire && age >= spec->expire) {
        announce(self, stream, FEED_EXPIRED);
        forget(self, stream);
    } else if (spec->expire && spec->expire - age < wait) {
        wait = spec->expire - age;
    }
    return wait;
}

/* Ticks only put deadlines off, so a model is left alone until the earliest that it has now. */
static void sweep_model(hub *self, hub_model *model, int64_t now)
{
    const filterd_spec *spec = model->info->spec;
    int64_t wait = 60 * DURATION_SECOND; /* at the most, should the clock be stepped */
    if (spec->silent && spec->silent < wait)
        wait = spec->silent;
    if (spec->expire && spec->expire < wait)
        wait = spec->expire;
    hub_stream *stream, *next;
    DL_FOREACH_SAFE(model->streams, stream, next)
    {
        int64_t own = sweep_stream(self, stream, now);
        wait = own < wait ? own : wait;
    }
    model->next_sweep = clock_steady() + wait;
}

void hub_sweep(hub *self)
{
    hub_flush(self);
    if (self->router.submit)
        return;
    for (hub_model *model = self->models; model; model = model->hh.next)
        if (model->model && (model->info->spec->silent || model->info->spec->expire) &&
            (self->clock || clock_steady() >= model->next_sweep))
            sweep_model(self, model, hub_wall(self));
}
