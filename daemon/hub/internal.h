/* What the hub's own files share. */
#pragma once

#include "daemon/base/clock.h"
#include "daemon/hub/feed.h"
#include "daemon/hub/index.h"
#include "daemon/hub/workshop.h"

/* A spread batch ends early once its estimates would leave the cache before they are handed on,
 * provided that it has enough ticks to fill the engines' vectors. Both are for each thread. */
#define CACHED_VALUES (1 << 17) /* doubles: 1 MB */
#define FEWEST_TICKS 128

/* It ends here in any case, since each of a model's lanes may grow to hold a whole batch. */
#define MAX_QUEUED_VALUES (1 << 21) /* doubles: 16 MB */

struct hub {
    const config *config;
    stats *stats;
    feed *feed;
    trails trails;
    hub_journal journal;
    hub_router router;
    hub_model *routed; /* the last tick's model, with a router */
    int64_t clock;     /* from hub_set_clock; or 0 */
    char *failure;

    hub_model *models;
    stream_index streams;

    workshop *shop;
    size_t queued;
    size_t queued_values; /* doubles in the estimates to come */
    const char *source;   /* the last one stored in the shop */
    size_t source_size;   /* its length */
    int64_t now, began;   /* wall and steady clocks at the batch's first tick */
    filterd_bytes frame;  /* for hub_update */
    hub_lane *lanes;      /* with ticks */
    bool spread; /* the batch is in its streams' own lanes, and not all in each model's first */
};

static inline int64_t hub_wall(const hub *self)
{
    return self->clock ? self->clock : clock_wall();
}

static inline bool hub_is_full(const hub *self)
{
    if (!self->spread)
        return self->queued == FILTERD_MAX_BATCH;
    size_t threads = self->config->threads;
    return self->queued == self->shop->capacity || self->queued_values > MAX_QUEUED_VALUES ||
           (self->queued_values > threads * CACHED_VALUES &&
            self->queued >= threads * FEWEST_TICKS);
}

/* flush.c */

/* Adds an estimate of the version in force to the averages and the stream's trail. */
void flush_watch(hub *self, hub_stream *stream, const filterd_estimate *estimate);

/* streams.c */

static inline void streams_prefetch_whole(const hub_stream *stream)
{
    __builtin_prefetch(&stream->ids);
    __builtin_prefetch((const char *)&stream->ids + MEMORY_ALIGNMENT);
    hub_stream_prefetch(stream);
}

/* A stream that has no state yet. NULL if memory runs out. */
hub_stream *streams_add(hub *self, hub_model *model, const char *name, size_t size);

/* A stream for its first tick. */
rpc_code streams_begin(hub *self, hub_model *model, const hub_tick *tick, hub_stream **out,
                       filterd_error *error);

/* Frees it and tells nobody. */
void streams_drop(hub *self, hub_stream *stream);

/* Drops a stream that was begun for ticks which have all been refused. */
void streams_drop_if_void(hub *self, hub_stream *stream);

/* Moves the model's streams to another version, before the model itself switches. */
void streams_migrate(hub *self, hub_model *model, const filterd_model *version);

/* Bring the stream's and its model's alarm_count up to date: with the bits of an estimate's
 * `alarms`, or of its last. */
void streams_set_alarms(hub_stream *stream, uint64_t on);
void streams_count_alarms(hub_stream *stream);

void streams_announce_alarm(hub *self, hub_stream *stream, const char *alarm, bool on, int64_t t,
                            uint64_t seq);

/* models.c */

void models_free(hub *self);
