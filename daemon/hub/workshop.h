/* What a hub needs only between a tick's submission and its flush: the queue, lanes, engines and
 * threads. A cluster's partitions share one, so each finds it in the cache where the last left it.
 */
#pragma once

#include "daemon/hub/crew.h"

/* A queued tick. The queue is in order of arrival, and so are outcomes and estimates. */
typedef struct hub_entry {
    hub_stream *stream;
    hub_lane *lane;
    hub_sender *sender;
    uint64_t tag;
    int64_t newest; /* time among the stream's queued ticks up to this one */
    hub_id id;      /* a NULL source means no id */
    uint32_t place; /* in the lane */
    bool confirm;
} hub_entry;

/* For one version of a model. */
typedef struct hub_bench {
    const filterd_model *version;
    size_t users;
    filterd_engine **engines; /* one a thread, made at the first tick */
    struct hub_bench *next;
    hub_lane lanes[];
} hub_bench;

typedef struct {
    size_t users, threads;
    size_t capacity, lane_count; /* of the queue; of each bench */
    hub_entry *queue;
    char *sources; /* the text of queued ids: RPC_MAX_SOURCE for each entry */
    crew *crew;    /* NULL with one thread */
    hub_bench *benches;
} workshop;

/* With one user. NULL if the threads cannot be started. */
workshop *workshop_new(size_t threads, filterd_error *error);
void workshop_release(workshop *self);

/* The caller keeps the version alive until it leaves the bench. */
hub_bench *workshop_take_bench(workshop *self, const filterd_model *version);
void workshop_leave_bench(workshop *self, hub_bench *bench);

/* Makes those of the first so many threads, where they are missing. */
void workshop_make_engines(hub_bench *bench, size_t count);
