/* A vector of NN_LANES floats, for kernels.c. Everything is written with the compiler's vector
 * types; intrinsics only stand in where it would not pick the one instruction itself. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#if NN_LANES == 16 && defined(__AVX512F__)
#include <immintrin.h>
#define NATIVE(name) _mm512_##name##_ps
#elif NN_LANES == 8 && defined(__FMA__)
#include <immintrin.h>
#define NATIVE(name) _mm256_##name##_ps
#endif

#define INLINE static inline __attribute__((always_inline))

typedef float vec __attribute__((vector_size(NN_LANES * sizeof(float))));
typedef int32_t ivec __attribute__((vector_size(NN_LANES * sizeof(float))));
typedef uint32_t uvec __attribute__((vector_size(NN_LANES * sizeof(float))));

INLINE vec splat(float x)
{
    return x - (vec){0};
}

INLINE vec load(const float *from)
{
    vec x;
    memcpy(&x, from, sizeof x);
    return x;
}

INLINE void store(float *to, vec x)
{
    memcpy(to, &x, sizeof x);
}

INLINE vec keep(ivec where, vec x)
{
    return (vec)(where & (ivec)x);
}

INLINE vec choose(ivec where, vec x, vec otherwise)
{
    return (vec)((where & (ivec)x) | (~where & (ivec)otherwise));
}

INLINE bool any(ivec where)
{
    uint64_t words[NN_LANES / 2], found = 0;
    memcpy(words, &where, sizeof words);
#pragma GCC unroll 8
    for (int i = 0; i < NN_LANES / 2; i++)
        found |= words[i];
    return found != 0;
}

/* a b + c is fused always or never, so that every shape of tile rounds alike. The larger and the
 * smaller of two give b where either is NaN. */
#ifdef NATIVE
#define multiply_add NATIVE(fmadd)
#define larger NATIVE(max)
#define smaller NATIVE(min)
#else
INLINE vec multiply_add(vec a, vec b, vec c)
{
    return a * b + c;
}

INLINE vec larger(vec a, vec b)
{
    return choose(a > b, a, b);
}

INLINE vec smaller(vec a, vec b)
{
    return choose(a < b, a, b);
}
#endif

/* The largest lane, by halving. */
INLINE float largest(vec x)
{
    ivec lane;
    memcpy(&lane, (const int32_t[]){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15},
           sizeof lane);
#pragma GCC unroll 4
    for (int half = NN_LANES / 2; half > 0; half /= 2) {
#ifdef __clang__
        vec other = x;
        for (int i = 0; i < NN_LANES; i++)
            other[i] = x[lane[i] ^ half];
#else
        vec other = __builtin_shuffle(x, lane ^ half);
#endif
        x = larger(x, other);
    }
    return x[0];
}

#define ABREAST 4 /* vectors taken through a long chain of steps together, to hide its latency */

/* In place, 2^x within 3e-7 for |x| <= 60; beyond, it stays at the bound, far from denormals. */
INLINE void powers_of_two(const int count, vec *x)
{
    static const float terms[] = {1.3266970e-3F, 9.6754597e-3F, 5.5507426e-2F,
                                  2.4022122e-1F, 6.9314695e-1F, 1.0000001F};
    const vec rounder = splat(0x1.8p23F); /* adding it leaves the nearest integer in the low bits */
    vec shifted[ABREAST], sum[ABREAST];
#pragma GCC unroll 4
    for (int i = 0; i < count; i++) {
        x[i] = smaller(larger(x[i], splat(-60)), splat(60));
        shifted[i] = x[i] + rounder;
        x[i] -= shifted[i] - rounder;
        sum[i] = splat(terms[0]);
    }
#pragma GCC unroll 20
    for (int i = count; i < 6 * count; i++)
        sum[i % count] = multiply_add(sum[i % count], x[i % count], splat(terms[i / count]));
#pragma GCC unroll 4
    for (int i = 0; i < count; i++)
        x[i] = (vec)((uvec)sum[i] + ((uvec)shifted[i] << 23));
}

/* log x for finite x >= 1: x = 2^e m with m near 1, and log m = 2 atanh((m - 1) / (m + 1)). */
INLINE vec logarithm(vec x)
{
    ivec exponent = (ivec)((uvec)x - (uvec)splat(0.70710678F)) >> 23;
    vec m = (vec)((uvec)x - ((uvec)exponent << 23));
    vec s = (m - 1) / (m + 1), square = s * s;
    vec p = multiply_add(splat(2.0F / 7), square, splat(2.0F / 5));
    p = multiply_add(multiply_add(p, square, splat(2.0F / 3)), square, splat(2));
    return multiply_add(__builtin_convertvector(exponent, vec), splat(0.69314718F), p * s);
}
