/* What the code that runs a trained model shares: a stream's state, and laws as users see them. */
#pragma once

#include "core/variational/real_double.h"

#include "core/variational/filter.h"
#include "core/variational/gaps.h"
#include "core/variational/recurrent.h"

/* A state is these two, the mean and root of x, and then either the recurrent posterior's memory
 * or, per channel, how many readings in a row were surprises (negative for those below). */
enum {
    STATE_STARTED,
    STATE_GAP, /* before the last tick, in typical gaps; infinite if x started afresh there */
    STATE_MEAN
};

static inline size_t state_tail(const context *c)
{
    return STATE_MEAN + states(c) * (1 + states(c));
}

static inline context state_context(const variational_filter *filter)
{
    return (context){filter->model, filter->model->shape.states, filter->model->shape.channels,
                     filter->kernels, filter->narrow};
}

static inline void state_law(const context *c, const double *state, law *x)
{
    size_t d = states(c);
    memcpy(x->mean, state + STATE_MEAN, d * sizeof(double));
    memcpy(x->root, state + STATE_MEAN + d, d * d * sizeof(double));
    x->log_det = 0; /* only the ELBO reads it */
}

/* Writes the laws of x and of g(x). */
void variational_report(const context *c, const law *x, const variational_result *out);
