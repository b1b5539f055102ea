/* The upper triangle of an n x n matrix, stored column by column. */
#pragma once

#include <stddef.h>

static inline size_t packed_size(size_t n)
{
    return n * (n + 1) / 2;
}

/* For i <= j. */
static inline size_t packed_at(size_t i, size_t j)
{
    return packed_size(j) + i;
}

/* For a symmetric matrix, and any i and j. */
static inline size_t packed_either(size_t i, size_t j)
{
    return i <= j ? packed_at(i, j) : packed_at(j, i);
}
