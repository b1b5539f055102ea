#include "core/reference/prior.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/memory.h"
#include "core/linalg/packed.h"

/* After 2^LANES_SETTLE steps a stable state keeps less of itself than this. */
#define FORGOTTEN 1e-9

struct prior_work {
    reference_lanes *lanes; /* one lane wide */
    double cov[];
};

prior_work *prior_work_new(const reference_system *sys)
{
    prior_work *work = memory_new(1, sizeof *work + sys->states * sys->states * sizeof(double));
    work->lanes = lanes_new(sys, &lanes_single_portable);
    return work;
}

void prior_work_free(prior_work *work)
{
    if (work)
        lanes_free(work->lanes);
    free(work);
}

/* The transition over an endless gap solves the Lyapunov equation. The first step is 1 / |tr F|,
 * a time scale of the system that no change of units alters. */
bool prior_stationary(prior_work *work, const double *coefficients, belief *out)
{
    reference_lanes *lanes = work->lanes;
    const reference_system *sys = lanes->sys;
    size_t n = sys->n, states = sys->states;
    double trace = 0;
    for (size_t i = 0; i < states; i++)
        trace += coefficients[sys->F + i * n + i];
    if (!sys->steps && !(trace < 0))
        return false;

    memcpy(lanes->coefficients, coefficients, sys->size * sizeof *coefficients);
    lanes->dt[0] = sys->steps ? 1 : -1 / trace;
    lanes->from = &out->law; /* only the step is wanted, so any law will do */
    lanes->kernel->predict(lanes);
    lanes->kernel->settle(lanes);

    const double *Phi = lanes->step, *d = Phi + n * n, *Q = d + n;
    for (size_t i = 0; i < states; i++) {
        if (!(fabs(Phi[i * n + i]) < FORGOTTEN) || !isfinite(d[i] + Q[packed_at(i, i)]))
            return false;
        for (size_t j = 0; j < states; j++)
            work->cov[i * states + j] = Q[packed_either(i, j)];
    }
    return belief_set(out, states, d, work->cov);
}
