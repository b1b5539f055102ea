/* The widest vectors of the instruction set being compiled for, and functions of them. */
#pragma once

#include <math.h>
#include <string.h>

#include "core/variational/kernels.h"

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#define INTRINSIC(name) _mm512_##name
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#define INTRINSIC(name) _mm256_##name
#elif defined(__SSE2__)
#define VECTOR_BYTES 16
#define INTRINSIC(name) _mm_##name
#else
#define VECTOR_BYTES 16
#endif

#ifdef INTRINSIC
#include <immintrin.h>
#endif

#define FLOATS (VECTOR_BYTES / sizeof(float))

typedef float floats __attribute__((vector_size(VECTOR_BYTES), may_alias));
typedef int32_t ints __attribute__((vector_size(VECTOR_BYTES)));

/* Passes NaN on, so that a step that diverged is noticed. */
static inline floats floats_clamp(floats x, float low, float high)
{
#ifdef INTRINSIC
    return INTRINSIC(min_ps)(INTRINSIC(set1_ps)(high),
                             INTRINSIC(max_ps)(INTRINSIC(set1_ps)(low), x));
#else
    for (size_t i = 0; i < FLOATS; i++)
        x[i] = x[i] < low ? low : x[i] > high ? high : x[i];
    return x;
#endif
}

/* from[i stride] for i < count, and the last of them again in the lanes beyond. */
static inline floats floats_gather(const double *from, size_t stride, size_t count)
{
    floats x = {0};
#pragma GCC unroll 16
    for (size_t i = 0; i < FLOATS; i++)
        x[i] = (float)from[(i < count ? i : count - 1) * stride];
    return x;
}

static inline floats floats_tanh(floats x)
{
    x = floats_clamp(x, -TANH_LIMIT, TANH_LIMIT);
    floats square = x * x;
    return x * TANH_P(square) / TANH_Q(square);
}

static inline floats floats_sqrt(floats x)
{
    for (size_t i = 0; i < FLOATS; i++)
        x[i] = sqrtf(x[i]);
    return x;
}

/* 2^n exp(r) with |r| <= log(2) / 2, and Taylor's series for exp(r). */
static inline floats floats_exp(floats x)
{
    x = floats_clamp(x, -80, 80);
    ints biased = __builtin_convertvector(x * (float)M_LOG2E + 127.5F, ints);
    floats r = x - __builtin_convertvector(biased - 127, floats) * (float)M_LN2;
    floats tail = 1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720));
    return (1 + r * (1 + r * (0.5F + r * (1.0F / 6 + r * tail)))) * (floats)(biased << 23);
}

/* For x > 0: x = 2^n u with u within a factor sqrt 2 of 1, and log u = 2 atanh((u-1) / (u+1)). */
static inline floats floats_log(floats x)
{
    const int32_t root_half = 0x3f3504f3;
    ints n = ((ints)x - root_half) >> 23;
    floats u = (floats)((ints)x - n * (1 << 23));
    floats z = (u - 1) / (u + 1), s = z * z;
    return __builtin_convertvector(n, floats) * (float)M_LN2 +
           z * (2 + s * (2.0F / 3 + s * (2.0F / 5 + s * (2.0F / 7))));
}
