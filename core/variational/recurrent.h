/* The paper's posterior (section 3.4): s' = RNN(s, y), with the marginal and the backward kernel
 * from networks of s and x. Every mean is bounded, and every covariance above and below, as
 * assumption H1 asks. Generic over `real`, like equations.h. */
#pragma once

#include "core/variational/equations.h"

#define MEAN_BOUND 16.0  /* in deviations of the training data */
#define LOG_SD_BOUND 8.0 /* on the diagonal of a root */
#define SHEAR_BOUND 4.0  /* of a root's other entries, over their column's diagonal */

/* A gated cell, which keeps every entry of s within MEAN_BOUND. The first d entries become the
 * marginal's mean, so they are left nearly linear; the others lie in (-1, 1). */
static inline void remember(const context *c, const observation *y, real *s)
{
    size_t m = channels(c), n = VARIATIONAL_MEMORY;
    real in[VARIATIONAL_MAX_PORTS], out[2 * VARIATIONAL_MEMORY];
    memcpy(in, s, n * sizeof(real));
    for (size_t k = 0; k < m; k++) {
        bool flat = variational_is_flat(&c->model->units, k);
        in[n + k] = flat ? ZERO : bounded(c, y->value[k], MEAN_BOUND);
        in[n + m + k] = flat ? ZERO : affine(c, y->known[k], 1, -1);
    }
    in[n + 2 * m] = affine(c, y->gap, 1, -1);
    apply(c, VARIATIONAL_CELL, 1, in, out);
    for (size_t i = 0; i < n; i++) {
        real gate = affine(c, squash(c, out[n + i]), 0.5, 0.5);
        real candidate = bounded(c, out[i], i < states(c) ? MEAN_BOUND : 1);
        s[i] = add(c, s[i], mul(c, gate, sub(c, candidate, s[i])));
    }
}

/* From a mean and a packed lower triangle, both unbounded. */
static inline void bounded_law(const context *c, const real *raw, law *out)
{
    size_t d = states(c);
    out->log_det = ZERO;
    for (size_t i = 0; i < d; i++) {
        const real *row = raw + d + variational_triangle(i);
        real log_sd = bounded(c, row[i], LOG_SD_BOUND);
        out->mean[i] = bounded(c, raw[i], MEAN_BOUND);
        out->log_det = add(c, out->log_det, log_sd);
        for (size_t j = 0; j < d; j++)
            out->root[i * d + j] =
                j < i ? mul(c, bounded(c, row[j], SHEAR_BOUND), out->root[j * d + j]) : ZERO;
        out->root[i * d + i] = exponential(c, log_sd);
    }
}

/* The filter: the law of x given the readings that s has seen. */
static inline void recurrent_marginal(const context *c, const real *s, law *out)
{
    real raw[VARIATIONAL_MAX_PORTS];
    apply(c, VARIATIONAL_MARGINAL, 1, s, raw);
    bounded_law(c, raw, out);
}

/* The law of x given also that the state one gap later is `next`. */
static inline void recurrent_step_back(const context *c, const real *s, const real *next, real gap,
                                       law *out)
{
    size_t d = states(c), n = VARIATIONAL_MEMORY;
    real in[VARIATIONAL_MAX_PORTS], raw[VARIATIONAL_MAX_PORTS];
    memcpy(in, s, n * sizeof(real));
    memcpy(in + n, next, d * sizeof(real));
    in[n + d] = affine(c, gap, 1, -1);
    apply(c, VARIATIONAL_KERNEL, 1, in, raw);
    bounded_law(c, raw, out);
}
