#include "core/reference/prior.h"

#include <math.h>

#include "core/linalg/packed.h"
#include "core/reference/step.h"

/* After 2^SETTLE steps a stable state keeps less of itself than FORGOTTEN. */
#define SETTLE 40
#define FORGOTTEN 1e-9

/* The law of X that these coefficients leave unchanged. False if X is not stable.
 *
 * The transition over an endless gap solves the Lyapunov equation. The first step is 1 / |tr F|,
 * a time scale of the system that no change of units alters. */
static bool find_stationary(const reference_system *sys, const double *coefficients, belief *out)
{
    size_t n = sys->n, states = sys->states;
    double trace = 0;
    for (size_t i = 0; i < states; i++)
        trace += coefficients[sys->F + i * n + i];
    if (!sys->steps && !(trace < 0))
        return false;

    arena *pool = arena_new();
    stepper endless = stepper_new(sys, pool);
    stepper_find(&endless, coefficients, sys->steps ? 1 : -1 / trace);
    stepper_repeat(&endless, SETTLE);
    const double *Phi = endless.step, *d = Phi + n * n, *Q = d + n;
    double *cov = arena_alloc(pool, states * states, sizeof *cov);
    bool stable = true;
    for (size_t i = 0; i < states; i++) {
        stable &= fabs(Phi[i * n + i]) < FORGOTTEN && isfinite(d[i] + Q[packed_at(i, i)]);
        for (size_t j = 0; j < states; j++)
            cov[i * states + j] = Q[packed_either(i, j)];
    }
    stable = stable && belief_set(out, states, d, cov);
    stepper_free(&endless);
    arena_free(pool);
    return stable;
}

bool prior_compile(filterd_model *model, filterd_error *error)
{
    const reference_system *sys = &model->system;
    const filterd_spec *spec = model->info.spec;
    size_t x = sys->states, drivers = sys->steps ? sys->n : sys->noises;
    model->prior = belief_new(sys->n, model->pool);
    if (spec->prior.kind != FILTERD_PRIOR_STATIONARY) {
        model->constant_prior = !model->stages[STAGE_PRIOR].entry_count;
        if (model->constant_prior)
            belief_set(&model->prior, x, sys->value + sys->prior_mean, sys->value + sys->prior_cov);
        return true;
    }
    if (system_varies(sys, sys->F, x * sys->n))
        return true;
    model->constant_prior =
        !system_varies(sys, sys->c, x) && !system_varies(sys, sys->G, x * drivers);
    return find_stationary(sys, sys->value, &model->prior) ||
           filterd_fail(
               error, spec->prior.line,
               "there is no stationary law, since %s is not stable; use `diffuse`, or give "
               "the mean and cov",
               sys->steps ? "steps.F" : "signal.a1");
}

void prior_find(stage_work *stages, filter_block *block, double *coefficients, belief *out)
{
    const filterd_model *model = block->model;
    const reference_system *sys = &model->system;
    if (model->constant_prior) {
        out->rank = model->prior.rank;
        memcpy(out->law, model->prior.law, system_law_size(sys->n) * sizeof(double));
        memcpy(out->A, model->prior.A, out->rank * sys->n * sizeof(double));
    } else if (model->info.spec->prior.kind == FILTERD_PRIOR_STATIONARY) {
        stage_run(stages, block, sys->steps ? STAGE_STEP : STAGE_BEFORE, true,
                  stage_plain(coefficients));
        if (!find_stationary(sys, coefficients, out))
            filter_refuse(block, 0,
                          "prior: the signal is not stable here, so it has no stationary law",
                          false);
    } else {
        stage_run(stages, block, STAGE_PRIOR, true, stage_plain(coefficients));
        if (!belief_set(out, sys->states, coefficients + sys->prior_mean,
                        coefficients + sys->prior_cov))
            filter_refuse(block, 0, "prior.cov is not symmetric and positive semi-definite here",
                          false);
    }
}
