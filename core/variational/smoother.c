#include "core/variational/smoother.h"

#include <stdlib.h>

#include "core/base/memory.h"
#include "core/variational/state.h"

/* Replaces the law of the next state by that of this one, given the kernel's law at each of its
 * sigma points. Exact for a kernel that is linear in the next state. */
static void mix(const context *c, const law *given, law *x)
{
    size_t d = states(c);
    double share = 0.5 / (double)d;
    for (size_t i = 0; i < d; i++) {
        x->mean[i] = 0;
        for (size_t p = 0; p < 2 * d; p++)
            x->mean[i] += share * given[p].mean[i];
        for (size_t j = 0; j <= i; j++) {
            double sum = 0;
            for (size_t p = 0; p < 2 * d; p++)
                sum += (given[p].mean[i] - x->mean[i]) * (given[p].mean[j] - x->mean[j]) +
                       dot(c, d, given[p].root + i * d, 1, given[p].root + j * d, 1);
            x->root[i * d + j] = share * sum;
        }
    }
    cholesky(c, x->root, LEAST_PIVOT);
}

static void back_by_network(const context *c, const double *state, double gap, law *x)
{
    double points[MAX_POINTS * MAX_D];
    law given[MAX_POINTS];
    sigma_points(c, x, points);
    for (size_t p = 0; p < 2 * states(c); p++)
        recurrent_step_back(c, state + state_tail(c), points + p * states(c), gap, &given[p]);
    mix(c, given, x);
}

static void back_by_model(const context *c, const double *state, variational_steps steps,
                          backward_kernel *kernels, law *x)
{
    double points[MAX_POINTS * MAX_D];
    law ahead, given[MAX_POINTS];
    state_law(c, state, &ahead);
    for (size_t i = 0; i < steps.count; i++)
        predict(c, steps.gap, &ahead, &kernels[i]);
    for (size_t i = steps.count; i-- > 0;) {
        sigma_points(c, x, points);
        for (size_t p = 0; p < 2 * states(c); p++)
            step_back(c, &kernels[i], points + p * states(c), &given[p]);
        mix(c, given, x);
    }
}

void variational_smooth(const variational_filter *filter, size_t count, const double *states,
                        size_t stride, variational_destination *destination, void *owner)
{
    context c = state_context(filter);
    size_t room = 1;
    backward_kernel *kernels = memory_new(room, sizeof *kernels);
    variational_steps steps = {0}; /* from this tick to the next */
    law x;
    for (size_t t = count; t-- > 0;) {
        const double *state = states + t * stride;
        if (!variational_state_started(state)) {
            steps.count = 0;
            continue;
        }
        if (steps.count > room) {
            room = steps.count;
            kernels = memory_resize(kernels, room, sizeof *kernels);
        }
        if (steps.count == 0)
            state_law(&c, state, &x);
        else if (steps.count == 1 && c.model->shape.posterior == VARIATIONAL_RECURRENT)
            back_by_network(&c, state, steps.gap, &x);
        else
            back_by_model(&c, state, steps, kernels, &x);
        variational_result out = destination(owner, t);
        variational_report(&c, &x, &out);
        steps = variational_split(state[STATE_GAP]);
    }
    free(kernels);
}
