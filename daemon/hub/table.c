#include "daemon/hub/table.h"

#define XXH_INLINE_ALL
#include <uv.h>
#include <xxhash.h>

static uint64_t seed;

void table_seed(void)
{
    if (!seed && uv_random(NULL, NULL, &seed, sizeof seed, 0, NULL))
        abort();
}

unsigned table_hash(const void *key, size_t size)
{
    return (unsigned)XXH3_64bits_withSeed(key, size, seed);
}
