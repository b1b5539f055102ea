/* SIMD vectors, written with the compiler's vector types.
 *
 * A `lane` holds one double from each of LANES independent problems; LANES is 1 unless it is
 * defined before this file is included. Code written with it makes no choice by branching on a
 * value, only by lane_select, so a problem's bits do not depend on its neighbours. lane_any may
 * skip work that would change nothing.
 *
 * A `vec` holds VEC_LANES floats: by default, as many as the instruction set's widest register. */
#pragma once

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* What a kernel defines LANES as, to fill its instruction set's widest register. */
#if defined(__AVX512F__)
#define LANES_NATIVE 8
#elif defined(__AVX2__)
#define LANES_NATIVE 4
#else
#define LANES_NATIVE 2
#endif

#ifndef LANES
#define LANES 1
#endif

#ifndef VEC_LANES
#if defined(__AVX512F__)
#define VEC_LANES 16
#elif defined(__AVX2__)
#define VEC_LANES 8
#else
#define VEC_LANES 4
#endif
#endif

/* Inlining is what turns a size into a constant. */
#define LANE_INLINE static inline __attribute__((always_inline))

#if LANES == 1
typedef double lane;
typedef int64_t lane_mask;
typedef uint64_t lane_bits;

LANE_INLINE lane lane_select(lane_mask mask, lane yes, lane no)
{
    return mask ? yes : no;
}

LANE_INLINE bool lane_any(lane_mask mask)
{
    return mask != 0;
}

LANE_INLINE lane_mask lane_not(lane_mask mask)
{
    return !mask;
}
#else
typedef double lane __attribute__((vector_size(8 * LANES)));
typedef int64_t lane_mask __attribute__((vector_size(8 * LANES)));
typedef uint64_t lane_bits __attribute__((vector_size(8 * LANES)));

LANE_INLINE lane lane_select(lane_mask mask, lane yes, lane no)
{
    return (lane)((mask & (lane_mask)yes) | (~mask & (lane_mask)no));
}

LANE_INLINE bool lane_any(lane_mask mask)
{
#if LANES == 4 && defined(__AVX2__)
    return __builtin_ia32_movmskpd256((lane)mask) != 0;
#elif LANES == 8 && defined(__AVX512DQ__)
    return __builtin_ia32_cvtq2mask512((long long __attribute__((vector_size(64))))mask) != 0;
#else
    int64_t any = 0;
    for (int i = 0; i < LANES; i++)
        any |= mask[i];
    return any != 0;
#endif
}

LANE_INLINE lane_mask lane_not(lane_mask mask)
{
    return ~mask;
}
#endif

LANE_INLINE double lane_sum(lane x)
{
    double each[LANES];
    memcpy(each, &x, sizeof x);
#pragma GCC unroll 4
    for (int half = LANES / 2; half > 0; half /= 2)
#pragma GCC unroll 4
        for (int i = 0; i < half; i++)
            each[i] += each[i + half];
    return each[0];
}

LANE_INLINE lane lane_of(double value)
{
    return value - (lane){0};
}

LANE_INLINE lane_bits lane_to_bits(lane x)
{
    lane_bits bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

LANE_INLINE lane lane_from_bits(lane_bits bits)
{
    lane x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

LANE_INLINE lane lane_abs(lane x)
{
    return lane_from_bits(lane_to_bits(x) & (UINT64_MAX >> 1));
}

/* x where the mask is set, and 0 elsewhere. */
LANE_INLINE lane lane_where(lane_mask mask, lane x)
{
    return lane_select(mask, x, lane_of(0));
}

/* False for NaN and infinities. */
LANE_INLINE lane_mask lane_finite(lane x)
{
    return lane_abs(x) <= DBL_MAX;
}

/* 1 / x, or 0 for a variance that is zero or has underflowed. */
LANE_INLINE lane lane_invert(lane x)
{
    return lane_where(x >= DBL_MIN, 1 / x);
}

/* Splits a positive normal x into a mantissa in [1, 2), which it returns, and a power of two. */
LANE_INLINE lane lane_split(lane x, lane *exponent)
{
    lane_bits bits = lane_to_bits(x);
    *exponent = lane_from_bits((bits >> 52) | lane_to_bits(lane_of(0x1p52))) - (0x1p52 + 1023);
    return lane_from_bits((bits & (UINT64_MAX >> 12)) | lane_to_bits(lane_of(1)));
}

/* log(x 2^power) for a positive normal x, by log m = 2 atanh((m - 1) / (m + 1)). */
LANE_INLINE lane lane_log(lane x, lane power)
{
    lane exponent;
    lane m = lane_split(x, &exponent);
    lane_mask high = m > M_SQRT2;
    m = lane_select(high, m * 0.5, m);
    exponent += power + lane_where(high, lane_of(1));
    lane s = (m - 1) / (m + 1), s2 = s * s, s4 = s2 * s2;
    lane even = 1 + s4 * (1. / 5 + s4 * (1. / 9 + s4 * (1. / 13 + s4 * (1. / 17))));
    lane odd = 1. / 3 + s4 * (1. / 7 + s4 * (1. / 11 + s4 * (1. / 15 + s4 * (1. / 19))));
    return exponent * M_LN2 + 2 * s * (even + s2 * odd);
}

/* For |x| < 709, splits exp(x) into 2^k exp(r) with |r| <= log(2) / 2. Returns exp(r) - 1. */
LANE_INLINE lane lane_exp_parts(lane x, lane *scale)
{
    const double round = 0x1.8p52 + 1023; /* adding it leaves k's exponent in the lowest bits */
    const double ln2_high = 0x1.62e42fee00000p-1, ln2_low = 0x1.a39ef35793c76p-33;
    lane biased = x * M_LOG2E + round, k = biased - round;
    *scale = lane_from_bits(lane_to_bits(biased) << 52);
    lane r = x - k * ln2_high - k * ln2_low, r2 = r * r, r4 = r2 * r2;
    lane low = 1. / 2 + r * (1. / 6) + r2 * (1. / 24 + r * (1. / 120));
    lane middle = 1. / 720 + r * (1. / 5040) + r2 * (1. / 40320 + r * (1. / 362880));
    lane high = 1. / 3628800 + r * (1. / 39916800) + r2 * (1. / 479001600 + r * (1. / 6227020800));
    return r + r2 * (low + r4 * (middle + r4 * high));
}

/* exp(x) - 1 for |x| < 700. */
LANE_INLINE lane lane_expm1(lane x)
{
    lane scale, rest = lane_exp_parts(x, &scale);
    return scale * rest + (scale - 1);
}

/* Results within a few powers of two of the smallest or largest double become 0 or infinite. */
LANE_INLINE lane lane_exp(lane x)
{
    const double reach = 708;
    lane scale, rest = lane_exp_parts(x, &scale);
    return lane_select(lane_abs(x) > reach, lane_where(x > 0, lane_of(INFINITY)),
                       scale * rest + scale);
}

LANE_INLINE lane lane_sqrt(lane x)
{
    double each[LANES];
    memcpy(each, &x, sizeof x);
#pragma omp simd
    for (int i = 0; i < LANES; i++)
        each[i] = sqrt(each[i]);
    memcpy(&x, each, sizeof x);
    return x;
}

LANE_INLINE lane lane_tanh(lane x)
{
    const double flat = 20; /* from here on it rounds to 1 */
    lane size = lane_abs(x), e = lane_expm1(2 * lane_select(size > flat, lane_of(flat), size));
    return lane_from_bits(lane_to_bits(e / (e + 2)) | (lane_to_bits(x) ^ lane_to_bits(size)));
}

/* Floats. Intrinsics stand in only where the compiler would not pick the one instruction itself. */
#if VEC_LANES == 16 && defined(__AVX512F__)
#include <immintrin.h>
#define VEC_NATIVE(name) _mm512_##name##_ps
#define VEC_NATIVE_PAIRS(a, b) _mm512_madd_epi16((__m512i)(a), (__m512i)(b))
#elif VEC_LANES == 8 && defined(__FMA__)
#include <immintrin.h>
#define VEC_NATIVE(name) _mm256_##name##_ps
#define VEC_NATIVE_PAIRS(a, b) _mm256_madd_epi16((__m256i)(a), (__m256i)(b))
#elif VEC_LANES == 4 && defined(__SSE2__)
#include <emmintrin.h>
#define VEC_NATIVE_PAIRS(a, b) _mm_madd_epi16((__m128i)(a), (__m128i)(b))
#endif

typedef float vec __attribute__((vector_size(VEC_LANES * sizeof(float))));
typedef int32_t ivec __attribute__((vector_size(VEC_LANES * sizeof(float))));
typedef uint32_t uvec __attribute__((vector_size(VEC_LANES * sizeof(float))));

LANE_INLINE vec vec_of(float x)
{
    return x - (vec){0};
}

LANE_INLINE vec vec_load(const float *from)
{
    vec x;
    memcpy(&x, from, sizeof x);
    return x;
}

LANE_INLINE void vec_store(float *to, vec x)
{
    memcpy(to, &x, sizeof x);
}

LANE_INLINE vec vec_where(ivec where, vec x)
{
    return (vec)(where & (ivec)x);
}

LANE_INLINE vec vec_select(ivec where, vec x, vec otherwise)
{
    return (vec)((where & (ivec)x) | (~where & (ivec)otherwise));
}

LANE_INLINE bool vec_any(ivec where)
{
#if VEC_LANES == 8 && defined(VEC_NATIVE)
    return VEC_NATIVE(movemask)((vec)where) != 0;
#else
    uint64_t words[VEC_LANES / 2], found = 0;
    memcpy(words, &where, sizeof words);
#pragma GCC unroll 8
    for (int i = 0; i < VEC_LANES / 2; i++)
        found |= words[i];
    return found != 0;
#endif
}

/* a b + c is fused always or never, so that every shape of tile rounds alike. The larger and the
 * smaller of two give b where either is NaN. */
#ifdef VEC_NATIVE
#define vec_fma VEC_NATIVE(fmadd)
#define vec_max VEC_NATIVE(max)
#define vec_min VEC_NATIVE(min)
#define vec_sqrt VEC_NATIVE(sqrt)
#else
LANE_INLINE vec vec_fma(vec a, vec b, vec c)
{
    return a * b + c;
}

LANE_INLINE vec vec_max(vec a, vec b)
{
    return vec_select(a > b, a, b);
}

LANE_INLINE vec vec_min(vec a, vec b)
{
    return vec_select(a < b, a, b);
}

LANE_INLINE vec vec_sqrt(vec x)
{
    for (int i = 0; i < VEC_LANES; i++)
        x[i] = sqrtf(x[i]);
    return x;
}
#endif

/* Each lane holds two 16-bit integers. Gives low times low plus high times high, modulo 2^32. */
LANE_INLINE uvec vec_dot_pairs(uvec a, uvec b)
{
#ifdef VEC_NATIVE_PAIRS
    return (uvec)VEC_NATIVE_PAIRS(a, b);
#else
    return (uvec)(((ivec)(a << 16) >> 16) * ((ivec)(b << 16) >> 16)) +
           (uvec)(((ivec)a >> 16) * ((ivec)b >> 16));
#endif
}

/* Lane i of the result is lane from[i] of a and b, laid end to end. */
LANE_INLINE vec vec_shuffle(vec a, vec b, ivec from)
{
#ifdef __clang__
    vec x = a;
    for (int i = 0; i < VEC_LANES; i++)
        x[i] = from[i] < VEC_LANES ? a[from[i]] : b[from[i] - VEC_LANES];
    return x;
#else
    return __builtin_shuffle(a, b, from);
#endif
}

LANE_INLINE ivec vec_indices(void)
{
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    ivec indices;
    memcpy(&indices, numbers, sizeof indices);
    return indices;
}

/* Swaps a's lanes whose number has this bit with b's that lack it. */
LANE_INLINE void vec_exchange(vec *a, vec *b, const int bit)
{
    ivec from = (vec_indices() & ~bit) + (vec_indices() & bit) * (VEC_LANES / bit);
    vec first = vec_shuffle(*a, *b, from);
    *b = vec_shuffle(*a, *b, from + bit);
    *a = first;
}

/* Of VEC_LANES vectors, as the rows of a square. */
LANE_INLINE void vec_transpose(vec *x)
{
#pragma GCC unroll 4
    for (int bit = VEC_LANES / 2; bit > 0; bit /= 2)
#pragma GCC unroll 16
        for (int i = 0; i < VEC_LANES; i++)
            if (!(i & bit))
                vec_exchange(&x[i], &x[i + bit], bit);
}

/* Lane i of the result is the sum, or the largest, of x[i]'s lanes. Overwrites x. */
LANE_INLINE vec vec_reduce(vec *x, const bool largest)
{
#pragma GCC unroll 4
    for (int bit = VEC_LANES / 2; bit > 0; bit /= 2)
#pragma GCC unroll 8
        for (int i = 0; i < bit; i++) {
            vec_exchange(&x[i], &x[i + bit], bit);
            x[i] = largest ? (vec)vec_max(x[i], x[i + bit]) : x[i] + x[i + bit];
        }
    return x[0];
}

#define LOG2_E 1.44269504F
#define ROUNDER 0x1.8p23F /* adding it leaves the nearest integer in the low bits */

#define ABREAST 4 /* vectors taken through a long chain of steps together, to hide its latency */

/* In place, 2^x within 3e-7 for |x| <= 60; beyond, it stays at the bound, far from denormals. Near
 * 0 it has no bias, which a slow decay would pile up. */
LANE_INLINE void vec_exp2(const int count, vec *x)
{
    static const float terms[] = {1.3264658e-3F, 9.6715112e-3F, 5.5507339e-2F,
                                  2.4022242e-1F, 6.9314698e-1F, 1};
    vec shifted[ABREAST], sum[ABREAST];
#pragma GCC unroll 4
    for (int i = 0; i < count; i++) {
        x[i] = vec_min(vec_max(x[i], vec_of(-60)), vec_of(60));
        shifted[i] = x[i] + ROUNDER;
        x[i] -= shifted[i] - ROUNDER;
        sum[i] = vec_of(terms[0]);
    }
#pragma GCC unroll 20
    for (int i = count; i < 6 * count; i++)
        sum[i % count] = vec_fma(sum[i % count], x[i % count], vec_of(terms[i / count]));
#pragma GCC unroll 4
    for (int i = 0; i < count; i++)
        x[i] = (vec)((uvec)sum[i] + ((uvec)shifted[i] << 23));
}

/* In place, log x for finite, normal x > 0: x = 2^e m with m near 1, and log m = 2 atanh((m - 1) /
 * (m + 1)). It is exactly 0 at 1. */
LANE_INLINE void vec_log(const int count, vec *x)
{
    vec s[ABREAST];
#pragma GCC unroll 4
    for (int i = 0; i < count; i++) {
        ivec exponent = (ivec)((uvec)x[i] - (uvec)vec_of(0.70710678F)) >> 23;
        vec m = (vec)((uvec)x[i] - ((uvec)exponent << 23));
        s[i] = (m - 1) / (m + 1);
        x[i] = __builtin_convertvector(exponent, vec) * 0.69314718F;
    }
#pragma GCC unroll 4
    for (int i = 0; i < count; i++) {
        vec square = s[i] * s[i], p = vec_fma(vec_of(2.0F / 7), square, vec_of(2.0F / 5));
        p = vec_fma(vec_fma(p, square, vec_of(2.0F / 3)), square, vec_of(2));
        x[i] = vec_fma(p, s[i], x[i]);
    }
}
