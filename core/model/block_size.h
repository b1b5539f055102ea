/* The size of a block of ticks, apart from filter.h so that kernels need nothing of a model. */
#pragma once

#include <stdint.h>

/* The most ticks in a block: a multiple of every SIMD width. */
#define FILTER_BLOCK 32

typedef uint32_t seat_set; /* bit k is seat k */
_Static_assert(FILTER_BLOCK <= 32, "a seat_set holds a block");
