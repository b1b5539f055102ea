/* A `lane` holds one double from each of LANES independent problems. Define LANES before including.
 *
 * Code written with it makes no choice by branching on a value, only by lane_select, so a problem's
 * bits do not depend on its neighbours. lane_any may skip work that would change nothing. */
#pragma once

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifndef LANES
#define LANES 1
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

/* exp(x) - 1 for |x| < 700, as 2^k (exp(r) - 1) + 2^k - 1 with |r| <= log(2) / 2. */
LANE_INLINE lane lane_expm1(lane x)
{
    const double round = 0x1.8p52 + 1023; /* adding it leaves k's exponent in the lowest bits */
    const double ln2_high = 0x1.62e42fee00000p-1, ln2_low = 0x1.a39ef35793c76p-33;
    lane biased = x * M_LOG2E + round, k = biased - round;
    lane scale = lane_from_bits(lane_to_bits(biased) << 52);
    lane r = x - k * ln2_high - k * ln2_low, r2 = r * r, r4 = r2 * r2;
    lane low = 1. / 2 + r * (1. / 6) + r2 * (1. / 24 + r * (1. / 120));
    lane middle = 1. / 720 + r * (1. / 5040) + r2 * (1. / 40320 + r * (1. / 362880));
    lane high = 1. / 3628800 + r * (1. / 39916800) + r2 * (1. / 479001600 + r * (1. / 6227020800));
    return scale * (r + r2 * (low + r4 * (middle + r4 * high))) + (scale - 1);
}

LANE_INLINE lane lane_tanh(lane x)
{
    const double flat = 20; /* from here on it rounds to 1 */
    lane size = lane_abs(x), e = lane_expm1(2 * lane_select(size > flat, lane_of(flat), size));
    return lane_from_bits(lane_to_bits(e / (e + 2)) | (lane_to_bits(x) ^ lane_to_bits(size)));
}
