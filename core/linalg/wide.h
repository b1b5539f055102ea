/* Numbers whose precision is chosen at run time: the hardware's doubles, or MPFR's with more bits.
 * So one piece of code can try a calculation cheaply, see how many bits it lost, and do it again.
 *
 * The operands of an operation are all doubles or all MPFR's; only wide_set converts. The result
 * may be one of the operands. */
#pragma once

#include <mpfr.h>
#include <stdbool.h>
#include <stddef.h>

#include "core/base/arena.h"
#include "core/base/bytes.h"

#define WIDE_HARDWARE 53
#define WIDE_MAX_BITS 16384

/* The exponent of zero is minus this, and of what is not finite plus this. A few can be added. */
#define WIDE_BEYOND (1L << 40)

typedef struct {
    double value;
    mpfr_ptr digits; /* NULL for a double */
} wide;

/* Numbers of one precision, which last until the pool is reset. It starts as {0}. */
typedef struct {
    long bits;
    char *first; /* kept through resets, so that small calculations never allocate */
    size_t used;
    arena *rest;
} wide_pool;

void wide_pool_reset(wide_pool *pool, long bits);
void wide_pool_free(wide_pool *pool);

/* The precision for a calculation that loses so many bits, given that it was tried with `bits`:
 * that again if it was enough. It may exceed WIDE_MAX_BITS. */
long wide_bits_for(long loss, long bits);

/* Zeroed bytes, and zeros. */
void *wide_bytes(wide_pool *pool, size_t size);
wide *wide_new(wide_pool *pool, size_t count);

/* Doubles as operands that are only read, which makes products with them cheap. */
const wide *wide_constants(wide_pool *pool, size_t count, const double *values);

void wide_set(size_t count, wide *to, const wide *from);
void wide_set_double(wide *to, double value);
double wide_double(const wide *a);

/* The floor of log2 |a|, the natural logarithm of a positive a, and -1, 0 or 1. */
long wide_exponent(const wide *a);
double wide_log(const wide *a);
int wide_sign(const wide *a);

void wide_add(wide *to, const wide *a, const wide *b);
void wide_subtract(wide *to, const wide *a, const wide *b);
void wide_multiply(wide *to, const wide *a, const wide *b);
void wide_divide(wide *to, const wide *a, const wide *b);

/* x <- x 2^power. */
void wide_shift(size_t count, wide *x, long power);

/* y += sign a x, with a sign of 1 or -1. */
void wide_add_scaled(size_t count, wide *y, int sign, const wide *a, const wide *x);

/* y -= a x, leaving 0 in each entry where `cancel` or more bits cancel. */
void wide_eliminate(size_t count, wide *y, const wide *a, const wide *x, long cancel);

/* to = a'b, which must be neither. Returns the exponent of the largest term. */
long wide_dot(wide *to, size_t count, const wide *a, const wide *b);

/* A B, for a rows x inner A and an inner x width B. Zeros cost next to nothing. */
wide *wide_product(wide_pool *pool, size_t rows, size_t inner, size_t width, const wide *A,
                   const wide *B);

/* A P A', for a rows x n A and a symmetric P. */
wide *wide_sandwich(wide_pool *pool, size_t rows, size_t n, const wide *A, const wide *P);

/* U D U' in full, from a packed factor in doubles. */
wide *wide_expand(wide_pool *pool, size_t n, const double *ud);

/* Factors the symmetric n x n P in place as U D U', with D on the diagonal and U' below it. Pivot i
 * counts as zero if its exponent is at most least[i]. */
void wide_factor(wide_pool *pool, size_t n, wide *P, const long *least);

/* Finite numbers of MPFR's, in whole 8-byte words. Loading checks the bytes. */
void wide_save(const wide_pool *pool, size_t count, const wide *x, filterd_bytes *out);
bool wide_load(long saved_bits, size_t count, wide *x, bytes_reader *in);

static inline long wide_max(long a, long b)
{
    return a > b ? a : b;
}

static inline long wide_min(long a, long b)
{
    return a < b ? a : b;
}
