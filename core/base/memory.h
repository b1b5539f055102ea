/* Allocation that cannot fail: it aborts. For whatever a stated limit keeps small, such as a model
 * or scratch. What grows with traffic (streams, histories, queues) uses malloc and refuses. */
#pragma once

#include <stddef.h>

#define MEMORY_ALIGNMENT 64 /* a cache line, and the widest vector */

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Zeroed, aligned to MEMORY_ALIGNMENT, released with free(). */
void *memory_new(size_t count, size_t size) __attribute__((returns_nonnull));

/* As reallocarray. */
void *memory_resize(void *block, size_t count, size_t size) __attribute__((returns_nonnull));

char *memory_strdup(const char *text) __attribute__((returns_nonnull));

static inline size_t memory_round_up(size_t size, size_t unit)
{
    return (size + unit - 1) / unit * unit;
}
