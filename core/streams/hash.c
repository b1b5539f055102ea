#include "core/streams/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

static uint64_t seed;

__attribute__((constructor)) static void draw_seed(void)
{
    arc4random_buf(&seed, sizeof seed);
}

unsigned hash_bytes(const void *key, size_t size)
{
    return (unsigned)XXH3_64bits_withSeed(key, size, seed);
}
