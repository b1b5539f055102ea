#include "core/base/arena.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/memory.h"

/* Each allocation is a block of its own, so that ASan sees an overrun. */
struct arena {
    void **blocks;
    size_t count, capacity;
};

arena *arena_new(void)
{
    return memory_new(1, sizeof(arena));
}

void arena_free(arena *pool)
{
    if (!pool)
        return;
    for (size_t i = 0; i < pool->count; i++)
        free(pool->blocks[i]);
    free(pool->blocks);
    free(pool);
}

static void *adopt(arena *pool, void *block)
{
    if (pool->count == pool->capacity) {
        pool->capacity = 2 * pool->capacity + 32;
        pool->blocks = memory_resize(pool->blocks, pool->capacity, sizeof(void *));
    }
    pool->blocks[pool->count++] = block;
    return block;
}

void *arena_alloc(arena *pool, size_t count, size_t size)
{
    return adopt(pool, memory_new(count, size));
}

char *arena_strdup(arena *pool, const char *text)
{
    return adopt(pool, memory_strdup(text));
}

char *arena_printf(arena *pool, const char *format, ...)
{
    char *text;
    va_list args;
    va_start(args, format);
    int length = vasprintf(&text, format, args);
    va_end(args);
    if (length < 0)
        abort();
    return adopt(pool, text);
}
