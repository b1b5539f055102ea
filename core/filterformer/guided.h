/* Guided mode: window mode's inputs, more about the guide, and an answer in the guide's
 * coordinates.
 *
 * With the guide's mean m and lower Cholesky factor L, and the network's mean z and covariance Z:
 *
 *     mean = m + W z      cov = W Z W'      W = L, or [L diag(error)] if the guide gets lost
 *
 * e is each channel's innovation over its usual size, all scaled so that their squares add up to
 * nis, and 0 if missing. u is a coefficient as ff_coefficient reads it. [x] is x cut off at +-6,
 * and H(a, b) is the last four a, then F_0..F_7(b) as in window.h.
 *
 * Before the window's inputs come, for each channel, H(e, [e]), whose four e are compressed with
 * gain 1 unless the guide is frozen; if it is, H([u] e, [u] e) for each coefficient and channel;
 * and (m - centre) / spread. After them come F_0..F_7([e]^2 - 1, or 0 if missing) for each channel;
 * H(u, [u]) for each coefficient; log(L_ii / deviation), now and a tick ago; and, up to 8 states,
 * L_ij for j < i over the length of its row.
 *
 * At a start, a shift, or a diffuse or ill-conditioned tick, a frozen guide takes the reference's
 * law, and the histories that hold u start again from 0. */
#pragma once

#include "core/filterformer/encoder.h"

/* The guide's Gaussian at a tick. The caller provides the arrays: n, and n x n. */
typedef struct {
    double *mean, *factor;
    const double *law; /* as in ff_guide_tick */
    bool determined; /* otherwise the law has NaN in it, and the two arrays and the row are unset */
} ff_frame;

/* The lower Cholesky factor, with a zero column for a state that depends on those before it. False
 * if the covariance has a NaN. */
bool ff_factorise(size_t n, const double *cov, double *L);

/* x <- L^-1 x, with 0 for such a state. The entries lie `stride` apart. */
void ff_whiten(size_t n, const double *L, double *x, size_t stride);

/* Lays the guide's inputs and state around those of the window, for ff_encoder_plan. */
void ff_guided_plan(ff_encoder *encoder);

/* As ff_encoder_step. */
uint32_t ff_guided_step(const ff_encoder *encoder, const ff_network *net, ff_guide_work *work,
                        void *state, const learned_view *view, float *row, ff_frame *frame);

/* Turns a frame into the estimate: `mean` from m and `cov` from L, in place. Z is a lower triangle.
 * Without z, the result is the guide's own Gaussian. `work` holds 4 n^2 doubles. */
void ff_guided_decode(const ff_guide *guide, const float *z, const float *Z, double *mean,
                      double *cov, double *work);
