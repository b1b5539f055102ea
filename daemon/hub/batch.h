/* Admitted ticks that wait for the engines, in order of arrival.
 *
 * Each model's ticks are divided into shards, one for each thread, which run side by side. All of a
 * stream's ticks in a batch go to the same shard, and so stay in order. */
#pragma once

#include "core/engine/engine.h"
#include "daemon/hub/model.h"
#include "daemon/hub/tick.h"
#include "daemon/hub/workers.h"

/* The arrays grow with the batches, and then stay. */
typedef struct {
    struct batch_model *owner;
    filterd_engine *engine; /* made for the first tick */
    size_t count, capacity;
    filterd_tick *ticks;
    double *values; /* capacity x fields */
    filterd_estimate *results;
    double *result_values; /* capacity x the size of the model's layout */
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

typedef struct tick_batch tick_batch;

/* Borrows the workers. */
tick_batch *batch_new(workers *threads);
void batch_free(tick_batch *self);

/* An engine of the model's version in force, for the loop's thread. */
filterd_engine *batch_engine(tick_batch *self, hub_model *model);

/* Frees the engines of the model's version. The batch must be empty. */
void batch_forget_model(tick_batch *self, hub_model *model);

typedef enum {
    BATCH_OPEN,
    BATCH_FULL,     /* it has to run before the next tick is added */
    BATCH_NO_MEMORY /* the tick was not added */
} batch_status;

/* Copies the tick, with `t` for its time, and points the stream's `queued` at it. */
batch_status batch_add(tick_batch *self, hub_stream *stream, const hub_tick *tick, int64_t t);

size_t batch_count(const tick_batch *self);

/* Runs the engines and empties the batch. The entries, with their shards' ticks and results, are
 * valid until the next batch_add. */
const batch_entry *batch_run(tick_batch *self, size_t *count);

/* Says what handing on the last batch cost for each tick, which counts towards a batch's length. */
void batch_set_delivery_cost(tick_batch *self, int64_t nanoseconds);
