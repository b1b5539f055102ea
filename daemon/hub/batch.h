/* Admitted ticks that wait for the engines, in order of arrival.
 *
 * Each model's ticks are divided into shards, which the threads take as they come free. All of a
 * stream's ticks in a batch go to the same shard, and so stay in order. */
#pragma once

#include "core/engine/engine.h"
#include "daemon/hub/background.h"
#include "daemon/hub/model.h"
#include "daemon/hub/pubsub.h"
#include "daemon/hub/workers.h"

/* The arrays grow with the batches, and then stay. */
typedef struct batch_shard {
    struct batch_model *owner;
    size_t count, capacity;
    filterd_tick *ticks;
    double *values; /* capacity x fields */
    filterd_estimate *results;
    double *result_values; /* capacity x the size of the model's layout */
    int64_t weight;        /* nanoseconds that a tick counts for in the batch's length */
    int64_t spent;         /* nanoseconds, in its last run */
} batch_shard;

typedef struct batch_entry {
    hub_stream *stream;
    batch_shard *shard;
    hub_sender *sender;
    uint64_t tag;
    int64_t newest; /* time among the stream's ticks in the batch, up to this one */
    stream_id id;   /* a NULL source means no id */
    uint32_t place; /* in the shard */
    bool confirm;
} batch_entry;

/* Only batch_add, which is inline because it runs for every tick, reads this outside batch.c. */
typedef struct tick_batch {
    workers *workers;
    size_t threads, shards;       /* the latter for each model */
    const background *background; /* while it is open, ticks that prove dear are put off */
    int64_t began;                /* the steady clock when the engines did */
    batch_entry *entries;
    size_t count, capacity;
    batch_shard **active; /* the shards that have ticks */
    size_t active_count;
    int64_t load, most; /* nanoseconds of work that it has, and may have */
    int64_t sending;    /* nanoseconds to send its estimates, if there are many subscribers */
    size_t fewest, usual_fewest;
    pubsub *pubsub;
    int64_t delivery_ns;
    char *sources;    /* the text of the entries' ids: RPC_MAX_SOURCE for each */
    stream_id source; /* the last that was stored there */
} tick_batch;

/* Borrows both. */
tick_batch *batch_new(workers *threads, pubsub *subscriptions);
void batch_free(tick_batch *self);

/* An engine of the model's version in force, for the loop's thread. */
filterd_engine *batch_engine(tick_batch *self, hub_model *model);

/* The same, with the time that a batch has for work that proves dear. */
filterd_engine *batch_paced_engine(tick_batch *self, hub_model *model);

/* Frees the engines of the model's version. The batch must be empty. */
void batch_forget_model(tick_batch *self, hub_model *model);

typedef enum {
    BATCH_OPEN,
    BATCH_FULL,     /* it has to run before the next tick is added */
    BATCH_NO_MEMORY /* the tick was not added */
} batch_status;

/* For batch_add: the stream's shard with room for a tick, or NULL; and a copy of an id. */
batch_shard *batch_prepare(tick_batch *self, hub_stream *stream);
stream_id batch_copy_id(tick_batch *self, const stream_id *id);

/* Copies the tick, with `t` for its time, and points the stream's `queued` at it. */
static inline batch_status batch_add(tick_batch *self, hub_stream *stream, const hub_tick *tick,
                                     int64_t t)
{
    const batch_entry *before = stream->queued;
    batch_shard *shard = stream->model->only_shard;
    if ((!shard || !shard->count || shard->count == shard->capacity) &&
        !(shard = batch_prepare(self, stream)))
        return BATCH_NO_MEMORY;
    size_t place = shard->count++, fields = tick->value_count;
    shard->ticks[place].stream = stream->named.state;
    shard->ticks[place].t = t;
    double *values = shard->values + place * fields;
    for (size_t i = 0; i < fields; i++)
        memcpy(values + i, (const char *)tick->values + i * sizeof *values, sizeof *values);

    batch_entry *entry = stream->queued = &self->entries[self->count];
    entry->stream = stream;
    entry->shard = shard;
    entry->sender = tick->sender;
    entry->tag = tick->tag;
    entry->newest = before && before->newest > t ? before->newest : t;
    entry->id.source = NULL;
    if (tick->id)
        entry->id = batch_copy_id(self, tick->id);
    entry->place = (uint32_t)place;
    entry->confirm = tick->confirm;

    self->load += shard->weight;
    bool full =
        ++self->count == self->capacity || (self->load > self->most && self->count >= self->fewest);
    return full ? BATCH_FULL : BATCH_OPEN;
}

/* About how many of the model's ticks one thread can run, and send, in the time that a batch may
 * take. */
size_t batch_length(const tick_batch *self, const hub_model *model);

/* Runs the engines and empties the batch. The entries, with their shards' ticks and results, are
 * valid until the next batch_add. */
const batch_entry *batch_run(tick_batch *self, size_t *count);

/* Says what handing on the last batch cost for each tick, which counts towards a batch's length. */
void batch_set_delivery_cost(tick_batch *self, int64_t nanoseconds);
