/* Guided mode: window mode's inputs, more about the guide, and an answer in the guide's
 * coordinates.
 *
 * With the guide's mean m and lower Cholesky factor L, and the network's mean z and covariance Z:
 *
 *     mean = m + W z      cov = W Z W'      W = L, or [L diag(error)] if the guide gets lost */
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
