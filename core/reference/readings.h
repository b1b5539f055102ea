/* Readings of one state with independent noises, z_i = h_i'Z + N(0, r_i), in wide numbers. A tick's
 * channels are such readings, and so is all that later ticks say of a state, which is how the
 * smoother carries it back. */
#pragma once

#include "core/reference/wide_law.h"

typedef struct {
    wide_pool *pool;
    size_t n, count;
    wide *rows; /* count x (n + 1): h_i, then z_i */
    wide *r;
    long loss; /* as in wide_law */
} readings;

static inline wide *readings_row(const readings *set, size_t i)
{
    return set->rows + i * (set->n + 1);
}

/* A tick's channels y that are not NaN, with the correlation of their noises taken out. False if R
 * is no covariance. */
bool readings_of_tick(readings *set, wide_pool *pool, const reference_system *sys,
                      const double *coefficients, const double *y);

readings readings_copy(wide_pool *pool, const readings *set);

/* At most n readings that say what both sets do. Where exact ones disagree, the first set's hold.
 * They are to meet a law with these n variances, which decide whether their roundings matter. */
readings readings_merge(const readings *first, const readings *second, const double *variances);

/* The same readings, as readings of the state one step earlier. */
readings readings_before(const readings *set, const wide_step *step);
