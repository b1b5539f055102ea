/* The threads behind --threads: a parallel `for` loop. */
#pragma once

#include <stddef.h>

#include "core/base/error.h"

typedef struct workers workers;

/* Starts count - 1 threads, since the caller works too. NULL if they cannot be started. */
workers *workers_new(size_t count, filterd_error *error);
void workers_free(workers *self);

size_t workers_count(const workers *self);

/* Calls run(context, i) for each i below `count`, on any of the threads, and waits for all. */
void workers_run(workers *self, void (*run)(void *context, size_t i), void *context, size_t count);
