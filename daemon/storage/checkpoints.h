/* Writes checkpoints while ticks go on. */
#pragma once

#include "daemon/storage/recorder.h"

typedef struct checkpointer checkpointer;

typedef struct {
    uint64_t begin, size; /* of the last checkpoint */
    uint64_t written, failures;
    bool writing, failing; /* the latter: the last attempt failed */
    bool missing;
} checkpointer_status;

/* `last` is the checkpoint that recovery started from. Once the loop has ended, free() frees the
 * result. */
checkpointer *checkpointer_new(server *host, recorder *journal, stored_models *models,
                               const journal_summary *last);

/* Starts one if it is due. One is due once the journal has grown by `most_distance`. */
void checkpointer_consider(checkpointer *self, uint64_t most_distance);

/* Starts one now, or after the one under way, unless nothing has changed. */
void checkpointer_request(checkpointer *self);

/* Requests the last one, once the journal has stopped. */
void checkpointer_stop(checkpointer *self);

/* The last one is no longer on disk, so another is due even if nothing has changed. */
void checkpointer_note_missing(checkpointer *self);

checkpointer_status checkpointer_status_of(const checkpointer *self);
