/* Filters some of a partition's streams again, from a checkpoint and the log, on another thread. */
#pragma once

#include "daemon/cluster/node.h"

typedef struct rereader rereader;

typedef struct {
    size_t partition;
    const char *pattern; /* copied */

    /* The listener hears what follows `position`. Unless `since` is INT64_MAX it begins earlier: at
     * the last checkpoint that was stored before then, or else the oldest. */
    uint64_t position;
    int64_t since;

    /* These are called on any thread, one at a time. `is_full` may be NULL. */
    stream_listener listener;
    bool (*is_full)(void *context);
} rereader_options;

typedef enum {
    REREADER_BUSY, /* another thread may be calling the listener, until a later turn of the loop */
    REREADER_WAITING, /* for NATS */
    REREADER_MOVED,   /* it can go on at once */
    REREADER_ARRIVED, /* the listener has heard all up to the target */
    REREADER_LOSS,    /* JetStream has lost batches here; it can go on without them */
    REREADER_FAILED
} rereader_status;

rereader *rereader_new(cluster *node, const rereader_options *options);

/* Calls `done`, if given, now or once no other thread uses the listener. */
void rereader_free(rereader *self, void (*done)(void *context), void *context);

bool rereader_is_busy(const rereader *self);

/* Reads towards that position, and never past it. With `here` it takes a slice of the loop instead
 * of a thread, once it has come near: so it can arrive at a target that moves. */
rereader_status rereader_step(rereader *self, uint64_t target, bool here, filterd_error *error);

/* By the log's clock, the time of the last batch that it has applied. */
int64_t rereader_time(const rereader *self);

/* Once it has arrived: when the last tick came of the stream that its pattern names; or 0. */
int64_t rereader_seen(const rereader *self);

/* Gives up its streams until the next step, which loads them again. Not while it is busy. */
void rereader_rest(rereader *self);
