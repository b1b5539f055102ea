/* Moves numbers between plain rows, one for each lane, and an array of lanes. */
#pragma once

#include "core/linalg/lane.h"

#if LANES >= 4
typedef double quad __attribute__((vector_size(32), aligned(8)));
typedef int64_t quad_order __attribute__((vector_size(32)));

#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (quad_order){__VA_ARGS__})
#endif

/* Entries i to i + 3 of four rows, and of the four lanes that start at `array`. */
LANE_INLINE void transpose_four(bool to_array, double *const rows[4], size_t i, double *array)
{
    quad *plain[4], *laned[4], **from = to_array ? plain : laned, **to = to_array ? laned : plain;
    for (size_t k = 0; k < 4; k++) {
        plain[k] = (quad *)(rows[k] + i);
        laned[k] = (quad *)(array + (i + k) * LANES);
    }
    quad a = *from[0], b = *from[1], c = *from[2], d = *from[3];
    quad even_ab = SHUFFLE(a, b, 0, 4, 2, 6), odd_ab = SHUFFLE(a, b, 1, 5, 3, 7);
    quad even_cd = SHUFFLE(c, d, 0, 4, 2, 6), odd_cd = SHUFFLE(c, d, 1, 5, 3, 7);
    *to[0] = SHUFFLE(even_ab, even_cd, 0, 1, 4, 5);
    *to[1] = SHUFFLE(odd_ab, odd_cd, 0, 1, 4, 5);
    *to[2] = SHUFFLE(even_ab, even_cd, 2, 3, 6, 7);
    *to[3] = SHUFFLE(odd_ab, odd_cd, 2, 3, 6, 7);
}
#endif

/* `count` numbers between the array and rows[k] + at, for each lane k. */
LANE_INLINE void transpose(bool to_array, size_t count, double *const *rows, size_t at, lane *array)
{
    double *flat = (double *)array;
#if LANES >= 4
    for (size_t k = 0; count >= 4 && k < LANES; k += 4) {
        double *four[] = {rows[k] + at, rows[k + 1] + at, rows[k + 2] + at, rows[k + 3] + at};
        for (size_t i = 0; i < count - 4; i += 4)
            transpose_four(to_array, four, i, flat + k);
        transpose_four(to_array, four, count - 4, flat + k); /* may overlap the one before */
    }
    if (count >= 4)
        return;
#endif
    for (size_t i = 0; i < count; i++)
        for (size_t k = 0; k < LANES; k++)
            if (to_array)
                flat[i * LANES + k] = rows[k][at + i];
            else
                rows[k][at + i] = flat[i * LANES + k];
}
