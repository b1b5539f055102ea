/* Fork and join: threads that each do a share of one job, and sleep in between. */
#pragma once

#include <stddef.h>

#include "core/base/error.h"

typedef struct crew crew;
typedef void crew_job(void *context, size_t member);

/* Starts size - 1 threads: member 0 is the caller. */
crew *crew_new(size_t size, crew_job *job, void *context, filterd_error *error);
void crew_free(crew *self);

/* Runs the job for each member that is wanted, and returns when all are done. */
void crew_run(crew *self, const bool *wanted);
