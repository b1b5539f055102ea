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

typedef struct batch batch;

/* Borrows the workers. */
batch *batch_new(workers *threads);
void batch_free(batch *self);

/* Frees the engines of the model's version. The batch must be empty. */
void batch_forget_model(batch *self, hub_model *model);

typedef enum {
    BATCH_OPEN,
    BATCH_FULL,     /* it has to run before the next tick is added */
    BATCH_NO_MEMORY /* the tick was not added */
} batch_status;

/* Copies the tick, with `t` for its time, and points the stream's `queued` at it. */
batch_status batch_add(batch *self, hub_stream *stream, const hub_tick *tick, int64_t t);

/* Runs the engines and empties the batch. The entries, with their shards' ticks and results, are
 * valid until the next batch_add. */
const batch_entry *batch_run(batch *self, size_t *count);
