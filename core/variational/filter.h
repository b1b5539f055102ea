/* A trained model at work on one stream, in the user's units. A step allocates nothing. */
#pragma once

#include "core/variational/kernels.h"

typedef struct {
    const variational_model *model;
    const variational_kernels *kernels;
    /* Per channel, the prior's variance of g(x); 0 if the channel is mostly noise, so that no move
     * of the state could explain a shift in it. */
    double signal[FILTERD_MAX_CHANNELS];
    float narrow[]; /* the weights as floats */
} variational_filter;

/* Where results go, with d states and m channels; NULL skips a line of them. */
typedef struct {
    double *mean, *cov;                   /* d; d x d */
    double *denoised_mean, *denoised_cov; /* m; m x m */
    double *innovation, *nis, *loglik;    /* m; 1; 1. Left alone where nothing was read */
} variational_result;

/* Borrows the model, which must not change meanwhile. Released with free(). */
variational_filter *variational_filter_new(const variational_model *model);

/* A stream's state is this many doubles, all zero at first. */
size_t variational_state_size(const variational_model *model);
bool variational_state_started(const double *state);

/* Takes a tick that came `gap` seconds after the last; an infinite gap starts afresh. NaN in y is
 * missing. Whatever the input, the state stays finite. */
void variational_filter_step(const variational_filter *filter, double *state, double gap,
                             const double *y, const variational_result *out);

/* The laws of x and of a reading, `ahead` seconds on. */
void variational_filter_forecast(const variational_filter *filter, const double *state,
                                 double ahead, double *mean, double *cov, double *y_mean,
                                 double *y_cov);
