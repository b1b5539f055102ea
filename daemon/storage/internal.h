/* What the files of this folder share. All of it belongs to the loop's thread. */
#pragma once

#include <stdatomic.h>

#include "daemon/server.h"
#include "daemon/storage/writer.h"
#include "proto/journal/checkpoint.h"

/* Retention works in steps of about this fraction of its limits: a segment, or the distance between
 * two kept checkpoints. */
#define STORAGE_STEPS 16

typedef struct {
    server *host;
    const char *dir;
    int lock;
    size_t holds; /* open handles and unfinished work; the last to end frees the storage */
    atomic_bool stopping;
    server_hooks hooks;
    uv_timer_t timer;
    uv_async_t news;
    uint64_t beats;

    /* The journal */
    writer *writer; /* NULL once stopped */
    writer_status status;
    journal_encoder encoder;
    size_t block_weight; /* numbers in the estimates of the open block's ticks */
    uint64_t end;        /* the position after the last sealed block */
    bool out_of_memory, paused;
    struct storage_waiter *waiters;
    int64_t rolled; /* by the steady clock, like the times below */

    filterd_bytes models; /* journal_model_use, for each stored model */

    /* Checkpoints */
    struct storage_snapshot *snapshot; /* under way; or NULL */
    uint64_t checkpoint_begin, checkpoint_size, checkpoints, checkpoint_failures;
    int64_t checkpoint_tried;
    int64_t checkpoint_cpu; /* the process's CPU time then */
    bool checkpoint_failed, checkpoint_now;

    /* Retention */
    bool tidying; /* a worker audits or deletes files */
    bool tidy_now;
    int64_t tidied;
    uint64_t oldest, disk_bytes, damaged;

    struct storage_replay *replays;
    double recovery_seconds;
} storage;

/* storage.c */

void storage_hold(storage *self);
void storage_release(storage *self);

/* Hands the open block to the writer, and returns the position after it. */
uint64_t storage_seal(storage *self);

/* Calls back, now or later, once all that the hub has flushed is on disk or cannot get there. */
void storage_sync(void *context, backend_synced *done, void *done_context);

/* recovery.c: fills the hub from the directory, and leaves the journal whole up to `end`. */
bool recovery_run(storage *self, filterd_error *error);

/* catalog.c: how long each stored model is needed. */

journal_model_use *catalog_find(const storage *self, const char *hash); /* or NULL */
/* Marks it as in force. */
void catalog_add(storage *self, const char *hash);
/* Notes which models are no longer in force. */
void catalog_refresh(storage *self);
/* Deletes those that nothing from `oldest` on refers to. */
void catalog_collect(storage *self);

/* snapshot.c */

/* Starts a checkpoint if one is due. */
void snapshot_consider(storage *self);

/* retention.c */

/* Checks, off the loop, the files that recovery had no need to read. */
void retention_audit(storage *self);
/* Deletes old files, off the loop, if that is due. */
void retention_consider(storage *self);

/* replays.c */

rpc_code replays_begin(backend *store, pubsub_subscription *subscription, uint64_t cursor,
                       filterd_error *error);
void replays_end_all(storage *self);
size_t replays_count(const storage *self);
