#include "core/linalg/wide.h"

#include <math.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "core/linalg/packed.h"

_Static_assert(GMP_NUMB_BITS == 64, "limbs are stored as 8-byte words");

enum {
    FIRST_BYTES = 64 * 1024,
    /* Doubles may lose this many bits, which leaves errors near 1e-9. */
    HARDWARE_LOSS = 22,
    /* MPFR keeps this many beyond the loss. Bits are cheap there, and losses are only estimated. */
    SPARE_BITS = 96
};

/* A number on the stack. */
#define TEMPORARY(name, bits)                                                                      \
    mp_limb_t name##_limbs[WIDE_MAX_BITS / 64];                                                    \
    mpfr_t name;                                                                                   \
    mpfr_custom_init_set(name, MPFR_ZERO_KIND, 0, bits, name##_limbs)

void wide_pool_reset(wide_pool *pool, long bits)
{
    arena_free(pool->rest);
    *pool = (wide_pool){.bits = bits, .first = pool->first};
}

void wide_pool_free(wide_pool *pool)
{
    arena_free(pool->rest);
    free(pool->first);
}

long wide_bits_for(long loss, long bits)
{
    if (loss <= (bits == WIDE_HARDWARE ? HARDWARE_LOSS : bits - SPARE_BITS))
        return bits;
    if (bits == WIDE_HARDWARE && loss > WIDE_MAX_BITS) /* it overflowed, which MPFR will not */
        loss = bits;
    /* A calculation that ran out of bits cannot tell how many more it needs. */
    long grown = wide_min(bits + bits / 2, WIDE_MAX_BITS);
    return (wide_max(loss + SPARE_BITS, grown) + 63) / 64 * 64;
}

void *wide_bytes(wide_pool *pool, size_t size)
{
    size = memory_round_up(size, sizeof(wide));
    if (size > FIRST_BYTES - pool->used) {
        pool->rest = pool->rest ? pool->rest : arena_new();
        return arena_alloc(pool->rest, 1, size);
    }
    pool->first = pool->first ? pool->first : memory_resize(NULL, 1, FIRST_BYTES);
    pool->used += size;
    return memset(pool->first + pool->used - size, 0, size);
}

static wide *zeros(wide_pool *pool, size_t count, long bits)
{
    wide *x = wide_bytes(pool, count * sizeof *x);
    if (pool->bits == WIDE_HARDWARE)
        return x;
    size_t each = sizeof(mpfr_t) + mpfr_custom_get_size(bits);
    char *room = wide_bytes(pool, count * each);
    for (size_t i = 0; i < count; i++, room += each) {
        x[i].digits = (mpfr_ptr)room;
        mpfr_custom_init_set(x[i].digits, MPFR_ZERO_KIND, 0, bits, room + sizeof(mpfr_t));
    }
    return x;
}

wide *wide_new(wide_pool *pool, size_t count)
{
    return zeros(pool, count, pool->bits);
}

const wide *wide_constants(wide_pool *pool, size_t count, const double *values)
{
    wide *x = zeros(pool, count, WIDE_HARDWARE);
    for (size_t i = 0; i < count; i++)
        wide_set_double(x + i, values[i]);
    return x;
}

void wide_set(size_t count, wide *to, const wide *from)
{
    for (size_t i = 0; i < count; i++)
        if (to[i].digits && from[i].digits)
            mpfr_set(to[i].digits, from[i].digits, MPFR_RNDN);
        else
            wide_set_double(to + i, wide_double(from + i));
}

void wide_set_double(wide *to, double value)
{
    if (to->digits)
        mpfr_set_d(to->digits, value, MPFR_RNDN);
    else
        to->value = value;
}

double wide_double(const wide *a)
{
    return a->digits ? mpfr_get_d(a->digits, MPFR_RNDN) : a->value;
}

static long exponent_of(double x)
{
    return x == 0 ? -WIDE_BEYOND : isfinite(x) ? ilogb(x) : WIDE_BEYOND;
}

long wide_exponent(const wide *a)
{
    if (!a->digits)
        return exponent_of(a->value);
    return mpfr_regular_p(a->digits) ? mpfr_get_exp(a->digits) - 1
           : mpfr_zero_p(a->digits)  ? -WIDE_BEYOND
                                     : WIDE_BEYOND;
}

double wide_log(const wide *a)
{
    long power = 0;
    double mantissa = a->digits ? mpfr_get_d_2exp(&power, a->digits, MPFR_RNDN) : a->value;
    return log(mantissa) + (double)power * M_LN2;
}

int wide_sign(const wide *a)
{
    return a->digits ? mpfr_sgn(a->digits) : (a->value > 0) - (a->value < 0);
}

#define OPERATION(name, symbol, function)                                                          \
    void name(wide *to, const wide *a, const wide *b)                                              \
    {                                                                                              \
        if (to->digits)                                                                            \
            function(to->digits, a->digits, b->digits, MPFR_RNDN);                                 \
        else                                                                                       \
            to->value = a->value symbol b->value;                                                  \
    }

OPERATION(wide_add, +, mpfr_add)
OPERATION(wide_subtract, -, mpfr_sub)
OPERATION(wide_multiply, *, mpfr_mul)
OPERATION(wide_divide, /, mpfr_div)

void wide_shift(size_t count, wide *x, long power)
{
    for (size_t i = 0; i < count; i++)
        if (x[i].digits)
            mpfr_mul_2si(x[i].digits, x[i].digits, power, MPFR_RNDN);
        else
            x[i].value = scalbln(x[i].value, power);
}

void wide_add_scaled(size_t count, wide *y, int sign, const wide *a, const wide *x)
{
    if (!a->digits) {
        double scale = sign * a->value;
        for (size_t i = 0; scale != 0 && i < count; i++)
            y[i].value += scale * x[i].value;
        return;
    }
    if (!count || mpfr_zero_p(a->digits))
        return;
    TEMPORARY(term, mpfr_get_prec(y->digits));
    for (size_t i = 0; i < count; i++)
        if (!mpfr_zero_p(x[i].digits)) {
            mpfr_mul(term, a->digits, x[i].digits, MPFR_RNDN);
            (sign > 0 ? mpfr_add : mpfr_sub)(y[i].digits, y[i].digits, term, MPFR_RNDN);
        }
}

void wide_eliminate(size_t count, wide *y, const wide *a, const wide *x, long cancel)
{
    for (size_t i = 0; wide_sign(a) && i < count; i++) {
        long before = wide_exponent(y + i);
        wide_add_scaled(1, y + i, -1, a, x + i);
        if (wide_exponent(y + i) <= before - cancel && before < WIDE_BEYOND)
            wide_set_double(y + i, 0);
    }
}

long wide_dot(wide *to, size_t count, const wide *a, const wide *b)
{
    if (!to->digits) {
        double sum = 0, largest = 0;
        for (size_t i = 0; i < count; i++) {
            double term = a[i].value * b[i].value;
            sum += term;
            largest = fabs(term) > largest ? fabs(term) : largest;
        }
        to->value = sum;
        return exponent_of(largest);
    }
    TEMPORARY(term, mpfr_get_prec(to->digits));
    long largest = -WIDE_BEYOND;
    mpfr_set_zero(to->digits, 1);
    for (size_t i = 0; i < count; i++)
        if (!mpfr_zero_p(a[i].digits) && !mpfr_zero_p(b[i].digits)) {
            mpfr_mul(term, a[i].digits, b[i].digits, MPFR_RNDN);
            mpfr_add(to->digits, to->digits, term, MPFR_RNDN);
            largest = wide_max(largest, wide_exponent(&(wide){.digits = term}));
        }
    return largest;
}

wide *wide_product(wide_pool *pool, size_t rows, size_t inner, size_t width, const wide *A,
                   const wide *B)
{
    wide *C = wide_new(pool, rows * width);
    for (size_t i = 0; i < rows; i++)
        for (size_t k = 0; k < inner; k++)
            wide_add_scaled(width, C + i * width, 1, A + i * inner + k, B + k * width);
    return C;
}

wide *wide_sandwich(wide_pool *pool, size_t rows, size_t n, const wide *A, const wide *P)
{
    wide *half = wide_product(pool, rows, n, n, A, P), *S = wide_new(pool, rows * rows);
    for (size_t i = 0; i < rows; i++)
        for (size_t j = 0; j <= i; j++) {
            wide_dot(S + i * rows + j, n, A + i * n, half + j * n);
            wide_set(1, S + j * rows + i, S + i * rows + j);
        }
    return S;
}

wide *wide_expand(wide_pool *pool, size_t n, const double *ud)
{
    double *U = wide_bytes(pool, 2 * n * n * sizeof *U), *D = U + n * n;
    for (size_t j = 0; j < n; j++) {
        for (size_t i = 0; i < j; i++)
            U[i * n + j] = ud[packed_at(i, j)];
        U[j * n + j] = 1;
        D[j * n + j] = ud[packed_at(j, j)];
    }
    return wide_sandwich(pool, n, n, wide_constants(pool, n * n, U),
                         wide_constants(pool, n * n, D));
}

void wide_factor(wide_pool *pool, size_t n, wide *P, const long *least)
{
    wide *u = wide_new(pool, 1);
    for (size_t j = n; j-- > 0;) {
        wide *row = P + j * n;
        if (wide_exponent(row + j) <= least[j] || wide_sign(row + j) <= 0) {
            for (size_t k = 0; k <= j; k++)
                wide_set_double(row + k, 0);
            continue;
        }
        for (size_t k = j; k-- > 0;) {
            wide_divide(u, row + k, row + j);
            wide_add_scaled(k + 1, P + k * n, -1, u, row);
            wide_set(1, row + k, u);
        }
    }
}

/* A number is its sign, its exponent, and its limbs with the lowest first. */
void wide_save(const wide_pool *pool, size_t count, const wide *x, filterd_bytes *out)
{
    size_t size = mpfr_custom_get_size(pool->bits);
    for (size_t i = 0; i < count; i++) {
        bool regular = mpfr_regular_p(x[i].digits);
        filterd_bytes_u64(out, regular ? (uint64_t)mpfr_sgn(x[i].digits) : 0);
        if (!regular)
            continue;
        filterd_bytes_u64(out, (uint64_t)mpfr_get_exp(x[i].digits));
        filterd_bytes_append(out, mpfr_custom_get_significand(x[i].digits), size);
    }
}

bool wide_load(long saved_bits, size_t count, wide *x, bytes_reader *in)
{
    size_t limbs = (size_t)saved_bits / 64;
    if (saved_bits <= 0 || saved_bits > WIDE_MAX_BITS || saved_bits % 64)
        return false;
    TEMPORARY(saved, saved_bits);
    for (size_t i = 0; i < count; i++) {
        int64_t sign = (int64_t)bytes_read_u64(in);
        mpfr_set_zero(saved, 1);
        if (sign) {
            int64_t exponent = (int64_t)bytes_read_u64(in);
            bytes_read(in, saved_limbs, limbs * sizeof *saved_limbs);
            if (in->failed || !(saved_limbs[limbs - 1] >> 63) || exponent < MPFR_EMIN_DEFAULT ||
                exponent > MPFR_EMAX_DEFAULT)
                return false;
            int kind = sign < 0 ? -MPFR_REGULAR_KIND : MPFR_REGULAR_KIND;
            mpfr_custom_init_set(saved, kind, exponent, saved_bits, saved_limbs);
        }
        wide_set(1, x + i, &(wide){.digits = saved});
    }
    return !in->failed;
}
