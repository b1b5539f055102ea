/* Encodes what the hub does into blocks of the journal, hands them to the writer's thread, and
 * answers `sync`. While the journal cannot be written, it has the hub refuse ticks. */
#pragma once

#include "daemon/server.h"
#include "daemon/storage/stored_models.h"
#include "daemon/storage/writer.h"

typedef struct recorder recorder;

/* Goes on from `position`, up to which the journal is synced. Borrows the models. NULL on
 * failure. */
recorder *recorder_start(server *host, stored_models *models, uint64_t position,
                         size_t segment_size, filterd_error *error);

/* Writes and syncs what it can. After this only the three functions at the end may be called. */
void recorder_stop(recorder *self);
void recorder_free(recorder *self);

/* Starts a new segment, unless the present one is empty. */
void recorder_roll(recorder *self);

/* For a disk with little room: segments end at this size, and senders are paused while the journal
 * is past this position. */
void recorder_set_bounds(recorder *self, size_t segment_size, uint64_t position);

/* Whether the journal has been deleted, moved or replaced under the daemon. */
bool recorder_is_displaced(const recorder *self);

/* Goes on in a directory that has been made anew, from the same position. Ticks are refused until
 * recorder_set_complete says that a checkpoint stands for all before that. */
bool recorder_restart(recorder *self, size_t segment_size, filterd_error *error);
void recorder_set_complete(recorder *self);

/* Stores the models in force, and those that busy streams keep, where they are missing. */
void recorder_store_models(recorder *self);

/* Hands the open block to the writer, and returns the position after it. */
uint64_t recorder_seal(recorder *self);

/* Calls back, now or later, once all that the hub has flushed is on disk or cannot get there. */
void recorder_sync(recorder *self, backend_synced *done, void *context);

writer_status recorder_status(const recorder *self);
