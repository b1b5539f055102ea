/* Many allocations with one lifetime. Like memory.h, it aborts if memory runs out. */
#pragma once

#include <stddef.h>

typedef struct arena arena;

arena *arena_new(void);
void arena_free(arena *pool);

/* Zeroed and aligned to MEMORY_ALIGNMENT. */
void *arena_alloc(arena *pool, size_t count, size_t size) __attribute__((returns_nonnull));

char *arena_strdup(arena *pool, const char *text) __attribute__((returns_nonnull));
char *arena_printf(arena *pool, const char *format, ...)
    __attribute__((format(printf, 2, 3), returns_nonnull));
