/* Keeps the data directory within retain_size, retain_age and its disk, and checks its older
 * files. */
#pragma once

#include "daemon/server.h"
#include "daemon/storage/stored_models.h"

/* Retention works in steps of about this fraction of its limits: a segment, or the distance between
 * two kept checkpoints. */
#define RETENTION_STEPS 16

typedef struct retention retention;

typedef struct {
    uint64_t oldest; /* position */
    uint64_t disk_bytes, damaged;
    uint64_t limit;           /* retain_size, or less on a disk that has no room for that */
    uint64_t checkpoint;      /* where the newest began when files were last deleted */
    uint64_t indexes_dropped; /* to make room, while their journal stayed */
    bool working;
    bool crowded; /* the files take more than their share of the disk */
} retention_status;

/* Begins by checking, off the loop, the files before `position` that recovery had no need to
 * read. */
retention *retention_start(server *host, stored_models *models, uint64_t position,
                           uint64_t checkpoint);

/* Cuts that check short. The loop must have ended before it is freed, with free(). */
void retention_stop(retention *self);

/* Deletes old files, off the loop, if that is due: at times, after each new checkpoint, and
 * soon if writes are `failing`. `checkpoint` is where the newest begins. */
void retention_consider(retention *self, uint64_t checkpoint, bool failing);

retention_status retention_status_of(const retention *self);
