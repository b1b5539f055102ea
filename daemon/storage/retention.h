/* Keeps the data directory within retain_size and retain_age, and checks its older files. */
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
} retention_status;

/* Begins by checking, off the loop, the files before `position` that recovery had no need to read.
 */
retention *retention_start(server *host, stored_models *models, uint64_t position);

/* Cuts that check short. The loop must have ended before it is freed, with free(). */
void retention_stop(retention *self);

/* Deletes old files, off the loop, if that is due: at times, and after each new checkpoint. */
void retention_consider(retention *self, uint64_t checkpoints_written);

retention_status retention_status_of(const retention *self);
