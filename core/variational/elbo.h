/* The evidence lower bound of a window, from one path drawn backwards through the posterior.
 * Generic over `real`, like equations.h. */
#pragma once

#include "core/variational/recurrent.h"

typedef struct {
    observation y;
    real draw[MAX_D]; /* from N(0, I) */

    /* Scratch, for one posterior or the other. */
    backward_kernel back; /* to the step before */
    real memory[VARIATIONAL_MEMORY];
} elbo_step;

/* Runs the posterior forwards, and gives its marginal at the last step. */
static inline void elbo_filter(const context *c, size_t count, elbo_step *steps, law *x)
{
    if (c->model->shape.posterior == VARIATIONAL_RECURRENT) {
        for (size_t t = 0; t < count; t++) {
            for (size_t i = 0; i < VARIATIONAL_MEMORY; i++)
                steps[t].memory[i] = t ? steps[t - 1].memory[i] : ZERO;
            remember(c, &steps[t].y, steps[t].memory);
        }
        recurrent_marginal(c, steps[count - 1].memory, x);
        return;
    }
    prior(c, x);
    for (size_t t = 0; t < count; t++) {
        expectation next;
        if (t)
            predict(c, steps[t].y.gap, x, &steps[t].back);
        expect(c, x, &next);
        correct(c, &next, &steps[t].y, steps[t].y.known, x);
    }
}

/* The three costs are -2 log density, without the terms in 2 pi. */
static inline real scalar_cost(const context *c, real error, real variance)
{
    return add(c, over(c, mul(c, error, error), variance), logarithm(c, variance));
}

static inline real whitened_cost(const context *c, const law *of, const real *u)
{
    return add(c, dot(c, states(c), u, 1, u, 1), affine(c, of->log_det, 2, 0));
}

static inline real prior_cost(const context *c, const real *x)
{
    law start;
    real u[MAX_D];
    prior(c, &start);
    for (size_t i = 0; i < states(c); i++)
        u[i] = sub(c, x[i], start.mean[i]);
    solve(c, start.root, u, u);
    return whitened_cost(c, &start, u);
}

static inline real transition_cost(const context *c, const real *x, const real *next, real gap)
{
    real moved[MAX_D], cost = ZERO;
    advance(c, 1, x, gap, moved);
    for (size_t i = 0; i < states(c); i++)
        cost = add(c, cost, scalar_cost(c, sub(c, next[i], moved[i]), diffusion(c, i, gap)));
    return cost;
}

/* With its terms in 2 pi: those of the states cancel between p and q. */
static inline real emission_cost(const context *c, const real *x, const observation *y)
{
    real mean[MAX_M], noise[MAX_M], cost[MAX_M];
    apply(c, VARIATIONAL_EMISSION, 1, x, mean);
    reading_noise(c, 1, x, noise);
    for (size_t k = 0; k < channels(c); k++)
        cost[k] = affine(c, scalar_cost(c, sub(c, y->value[k], mean[k]), noise[k]), 1, LOG_TWO_PI);
    return dot(c, channels(c), cost, 1, y->known, 1);
}

/* log q(x) - log p(x, y) over count >= 1 steps: an unbiased estimate of minus the ELBO. Where q is
 * the exact posterior it is -log p(y), whatever the draws. */
static inline real elbo_loss(const context *c, size_t count, elbo_step *steps)
{
    law q;
    real x[MAX_D], next[MAX_D], total = ZERO;
    elbo_filter(c, count, steps, &q);
    for (size_t t = count; t-- > 0;) {
        locate(c, &q, steps[t].draw, x);
        real cost = sub(c, emission_cost(c, x, &steps[t].y), whitened_cost(c, &q, steps[t].draw));
        if (t + 1 < count)
            cost = add(c, cost, transition_cost(c, x, next, steps[t + 1].y.gap));
        if (t == 0)
            cost = add(c, cost, prior_cost(c, x));
        else if (c->model->shape.posterior == VARIATIONAL_RECURRENT)
            recurrent_step_back(c, steps[t - 1].memory, x, steps[t].y.gap, &q);
        else
            step_back(c, &steps[t].back, x, &q);
        total = add(c, total, cost);
        memcpy(next, x, states(c) * sizeof(real));
    }
    return affine(c, total, 0.5, 0);
}
