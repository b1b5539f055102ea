/* The threads behind --threads: a parallel `for` loop. */
#pragma once

#include <stddef.h>

#include "core/base/error.h"

typedef struct workers workers;

/* Starts count - 1 threads, since the caller works too. NULL if they cannot be started. */
workers *workers_new(size_t count, filterd_error *error);
void workers_free(workers *self);

size_t workers_count(const workers *self);

/* `thread` is below workers_count, and no two jobs that run at once have the same. */
typedef void workers_job(void *context, size_t i, size_t thread);

/* Runs a job for each i below `count`, on any of the threads, and waits for all. */
void workers_run(workers *self, workers_job *run, void *context, size_t count);
