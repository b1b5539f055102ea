/* Independent tasks on every core. */
#pragma once

#include <stddef.h>

/* Calls task(context, i) for each i below count, in any order, and returns when all are done.
 * A task that calls this again runs its own tasks in turn, since the cores are taken. */
void parallel_for(size_t count, void (*task)(void *context, size_t i), void *context);
