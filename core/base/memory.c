#include "core/base/memory.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static void *or_abort(void *block)
{
    if (!block)
        abort();
    return block;
}

void *memory_new(size_t count, size_t size)
{
    if (size && count > SIZE_MAX / 2 / size)
        abort();
    size_t total = memory_round_up(count * size + 1, MEMORY_ALIGNMENT);
    return memset(or_abort(aligned_alloc(MEMORY_ALIGNMENT, total)), 0, total);
}

void *memory_resize(void *block, size_t count, size_t size)
{
    return or_abort(reallocarray(block, count ? count : 1, size));
}

char *memory_strdup(const char *text)
{
    return or_abort(strdup(text));
}
