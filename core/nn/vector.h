/* A vector of NN_LANES floats, for kernels. Everything is written with the compiler's vector
 * types; intrinsics only stand in where it would not pick the one instruction itself. */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#if NN_LANES == 16 && defined(__AVX512F__)
#include <immintrin.h>
#define NATIVE(name) _mm512_##name##_ps
#define NATIVE_PAIRS(a, b) _mm512_madd_epi16((__m512i)(a), (__m512i)(b))
#elif NN_LANES == 8 && defined(__FMA__)
#include <immintrin.h>
#define NATIVE(name) _mm256_##name##_ps
#define NATIVE_PAIRS(a, b) _mm256_madd_epi16((__m256i)(a), (__m256i)(b))
#elif NN_LANES == 4 && defined(__SSE2__)
#include <emmintrin.h>
#define NATIVE_PAIRS(a, b) _mm_madd_epi16((__m128i)(a), (__m128i)(b))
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
#if NN_LANES == 8 && defined(NATIVE)
    return NATIVE(movemask)((vec)where) != 0;
#else
    uint64_t words[NN_LANES / 2], found = 0;
    memcpy(words, &where, sizeof words);
#pragma GCC unroll 8
    for (int i = 0; i < NN_LANES / 2; i++)
        found |= words[i];
    return found != 0;
#endif
}

/* a b + c is fused always or never, so that every shape of tile rounds alike. The larger and the
 * smaller of two give b where either is NaN. */
#ifdef NATIVE
#define multiply_add NATIVE(fmadd)
#define larger NATIVE(max)
#define smaller NATIVE(min)
#define root NATIVE(sqrt)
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

INLINE vec root(vec x)
{
    for (int i = 0; i < NN_LANES; i++)
        x[i] = sqrtf(x[i]);
    return x;
}
#endif

/* Each lane holds two 16-bit integers. Gives low times low plus high times high, modulo 2^32. */
INLINE uvec multiply_pairs(uvec a, uvec b)
{
#ifdef NATIVE_PAIRS
    return (uvec)NATIVE_PAIRS(a, b);
#else
    return (uvec)(((ivec)(a << 16) >> 16) * ((ivec)(b << 16) >> 16)) +
           (uvec)(((ivec)a >> 16) * ((ivec)b >> 16));
#endif
}

/* Lane i of the result is lane from[i] of a and b, laid end to end. */
INLINE vec shuffle(vec a, vec b, ivec from)
{
#ifdef __clang__
    vec x = a;
    for (int i = 0; i < NN_LANES; i++)
        x[i] = from[i] < NN_LANES ? a[from[i]] : b[from[i] - NN_LANES];
    return x;
#else
    return __builtin_shuffle(a, b, from);
#endif
}

INLINE ivec lane_numbers(void)
{
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    ivec lane;
    memcpy(&lane, numbers, sizeof lane);
    return lane;
}

/* Swaps a's lanes whose number has this bit with b's that lack it. */
INLINE void exchange(vec *a, vec *b, const int bit)
{
    ivec from = (lane_numbers() & ~bit) + (lane_numbers() & bit) * (NN_LANES / bit);
    vec first = shuffle(*a, *b, from);
    *b = shuffle(*a, *b, from + bit);
    *a = first;
}

/* Of NN_LANES vectors, as the rows of a square. */
INLINE void transpose(vec *x)
{
#pragma GCC unroll 4
    for (int bit = NN_LANES / 2; bit > 0; bit /= 2)
#pragma GCC unroll 16
        for (int i = 0; i < NN_LANES; i++)
            if (!(i & bit))
                exchange(&x[i], &x[i + bit], bit);
}

/* Lane i of the result is the sum, or the largest, of x[i]'s lanes; alike for every i. x is lost.
 */
INLINE vec across(vec *x, const bool largest)
{
#pragma GCC unroll 4
    for (int bit = NN_LANES / 2; bit > 0; bit /= 2)
#pragma GCC unroll 8
        for (int i = 0; i < bit; i++) {
            exchange(&x[i], &x[i + bit], bit);
            x[i] = largest ? (vec)larger(x[i], x[i + bit]) : x[i] + x[i + bit];
        }
    return x[0];
}

/* The hardswish is x times this. */
INLINE vec hard_gate(vec x)
{
    return smaller(larger(multiply_add(x, splat(1.0F / 6), splat(0.5F)), splat(0)), splat(1));
}

#define LOG2_E 1.44269504F
#define ROUNDER 0x1.8p23F /* adding it leaves the nearest integer in the low bits */

#define ABREAST 4 /* vectors taken through a long chain of steps together, to hide its latency */

/* In place, 2^x within 3e-7 for |x| <= 60; beyond, it stays at the bound, far from denormals. Near
 * 0 it has no bias, which a slow decay would pile up. */
INLINE void powers_of_two(const int count, vec *x)
{
    static const float terms[] = {1.3264658e-3F, 9.6715112e-3F, 5.5507339e-2F,
                                  2.4022242e-1F, 6.9314698e-1F, 1};
    vec shifted[ABREAST], sum[ABREAST];
#pragma GCC unroll 4
    for (int i = 0; i < count; i++) {
        x[i] = smaller(larger(x[i], splat(-60)), splat(60));
        shifted[i] = x[i] + ROUNDER;
        x[i] -= shifted[i] - ROUNDER;
        sum[i] = splat(terms[0]);
    }
#pragma GCC unroll 20
    for (int i = count; i < 6 * count; i++)
        sum[i % count] = multiply_add(sum[i % count], x[i % count], splat(terms[i / count]));
#pragma GCC unroll 4
    for (int i = 0; i < count; i++)
        x[i] = (vec)((uvec)sum[i] + ((uvec)shifted[i] << 23));
}

/* In place, log x for finite x >= 1: x = 2^e m with m near 1, and log m = 2 atanh((m - 1) / (m +
 * 1)). It is exactly 0 at 1. */
INLINE void logarithms(const int count, vec *x)
{
    vec s[ABREAST];
#pragma GCC unroll 4
    for (int i = 0; i < count; i++) {
        ivec exponent = (ivec)((uvec)x[i] - (uvec)splat(0.70710678F)) >> 23;
        vec m = (vec)((uvec)x[i] - ((uvec)exponent << 23));
        s[i] = (m - 1) / (m + 1);
        x[i] = __builtin_convertvector(exponent, vec) * 0.69314718F;
    }
#pragma GCC unroll 4
    for (int i = 0; i < count; i++) {
        vec square = s[i] * s[i], p = multiply_add(splat(2.0F / 7), square, splat(2.0F / 5));
        p = multiply_add(multiply_add(p, square, splat(2.0F / 3)), square, splat(2));
        x[i] = multiply_add(p, s[i], x[i]);
    }
}
