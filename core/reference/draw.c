/* Draws a linear system's true state and readings, for simulation. */

#include <math.h>

#include "core/linalg/ud.h"
#include "core/reference/work.h"

/* A diffuse part of the prior is set so that the first reading is the starting level y. */
static void draw_start(reference_work *work, rng *random, double *state, const double *y)
{
    const reference_system *sys = work->sys;
    belief *prior = &work->prior;
    size_t n = sys->n;
    belief_add_noise(random, n, prior->law + n, prior->law);
    for (size_t j = 0; j < sys->channels; j++) {
        const double *h = work->coefficients + sys->H + j * n;
        double v = y[j] - work->coefficients[sys->h0 + j];
        for (size_t i = 0; i < n; i++)
            v -= h[i] * prior->law[i];
        if (belief_is_diffuse_along(prior, h))
            belief_observe(prior, h, 0, v);
    }
    memcpy(state, prior->law, n * sizeof *state);
}

static void draw_step(reference_work *work, rng *random, double *state)
{
    size_t n = work->sys->n;
    const double *step = work->stepper.step;
    double *next = work->rounded;
    for (size_t i = 0; i < n; i++) {
        next[i] = step[n * n + i];
        for (size_t j = 0; j < work->sys->states; j++)
            next[i] += step[i * n + j] * state[j];
    }
    belief_add_noise(random, n, work->stepper.noise, next);
    memcpy(state, next, n * sizeof *state);
}

const char *draw_tick(void *scratch, filter_block *block, rng *random, double *state, double *y)
{
    reference_work *work = scratch;
    const reference_system *sys = work->sys;
    const double *value = work->coefficients;
    size_t m = sys->channels;
    if (!careful_prepare(work, block))
        return block->out->cause;
    if (block->starts)
        draw_start(work, random, state, y);
    else
        draw_step(work, random, state);
    for (size_t j = 0; j < m; j++) {
        y[j] = sys->path ? y[j] : value[sys->h0 + j];
        for (size_t i = 0; i < sys->n; i++)
            y[j] += value[sys->H + j * sys->n + i] * state[i];
    }

    wide_pool_reset(&work->numbers, WIDE_HARDWARE);
    double *R = wide_bytes(&work->numbers, 2 * packed_size(m) * sizeof *R),
           *ud = R + packed_size(m);
    if (ud_pack(m, value + sys->R, R) || ud_factor(m, R, ud, true))
        return "samples.R is not a covariance here";
    belief_add_noise(random, m, ud, y);
    return NULL;
}
