#define LANES LANES_NATIVE

#include <stdlib.h>

#include "core/base/memory.h"
#include "core/nonlinear/link.h"
#include "core/nonlinear/update.h"

/* The commonest sizes get code of their own, with its loops unrolled: a level, a level and its
 * slope, and a target in the plane. */
#ifndef SIZES_UNROLLED
#define SIZES_UNROLLED (LANES > 2)
#endif
#define FOR_SIZE(w, call)                                                                          \
    ((w)->eq->sys->n == 1 && SIZES_UNROLLED   ? call(1)                                            \
     : (w)->eq->sys->n == 2 && SIZES_UNROLLED ? call(2)                                            \
     : (w)->eq->sys->n == 4 && SIZES_UNROLLED ? call(4)                                            \
                                              : call((w)->eq->sys->n))

static size_t larger(size_t a, size_t b)
{
    return a > b ? a : b;
}

static lane *lanes_of(arena *pool, size_t count)
{
    return arena_alloc(pool, count, sizeof(lane));
}

static gaussian_sum_work *work_new(equations *eq, belief *law, gaussian_sum_fault *fault,
                                   arena *pool)
{
    const reference_system *sys = eq->sys;
    const formula *move_tails = &eq->model->terms.move_tails;
    size_t n = sys->n, m = sys->channels, most = larger(n, m), size = group_size(n);
    size_t nodes = larger(eq->motion.split.count, 1), split = 1;
    size_t laws = nodes * (move_tails->code || move_tails->value > 0 ? TAILS_COUNT : 1);
    for (size_t j = 0; j < m; j++)
        split = larger(split, eq->channels[j]->split.count);
    gaussian_sum_work *w = arena_alloc(pool, 1, sizeof *w);
    *w = (gaussian_sum_work){
        .eq = eq,
        .law = law,
        .fault = fault,
        .earlier = arena_alloc(pool, system_law_size(n), sizeof(double)),
        .nodes.groups = lanes_of(pool, groups_for(nodes) * size),
        .motions = lanes_of(pool, groups_for(nodes) * motion_size(n)),
        .current.groups = lanes_of(pool, groups_for(laws) * size),
        .children.groups = lanes_of(pool, split > 1 ? groups_for(laws * split) * size : 0),
        .evidence = arena_alloc(pool, groups_for(laws * split), sizeof(evidence)),
        .coefficients = lanes_of(pool, sys->prior_mean),
        .curve = lanes_of(pool, packed_size(most)),
        .values = lanes_of(pool, larger(eq->model->terms.count, n) * larger(2 * n + 1, 5)),
        .root = lanes_of(pool, n * n),
        .drift = sys->steps ? NULL : CPU_VARIANT(drift_kernel).work_new(eq, pool),
        .all_states = rule_of_points(n < 64 ? (UINT64_C(1) << n) - 1 : UINT64_MAX, false, pool),
        .local = {.n = n, .states = n, .noises = n, .F = n, .G = n + n * n, .terms = SIGNAL_TERMS},
        .segment = lanes_of(pool, signal_segment_size(n)),
        .one = belief_new(n, pool),
        .held = lanes_of(pool, size + larger(motion_size(n), m * (n + 1))),
        /* The link needs the most, but for a full R. */
        .scratch = lanes_of(pool, 4 * n * n + 2 * packed_size(larger(2 * n, m)) +
                                      UD_PROPAGATE_WORK(2 * n)),
    };
    return w;
}

LANE_INLINE void merge(gaussian_sum_work *w, size_t n)
{
    const mixture *mix = &w->current;
    const lane *law = mix->count == 1 ? mix->groups + 1 : w->held;
    if (mix->count > 1 && !mixture_merge(n, mix->groups, mix->count / LANES, w->held, w->scratch))
        w->held[0] = lane_of(NAN);
    for (size_t i = 0; i < system_law_size(n); i++)
        w->law->law[i] = law[i][0];
}

static void merge_any(gaussian_sum_work *w)
{
#define MERGE(n) merge(w, n)
    FOR_SIZE(w, MERGE);
}

static double stretch_any(gaussian_sum_work *w, double gap, size_t taken)
{
#define STRETCH(n) predict_stretch(w, n, gap, taken)
    return FOR_SIZE(w, STRETCH);
}

static void predict(gaussian_sum_work *w, double dt, bool starts)
{
    const equations *eq = w->eq;
    size_t n = eq->sys->n;
    for (size_t i = 0; i < eq->sys->prior_mean; i++)
        w->coefficients[i] = lane_of(eq->coefficients[i]);
    for (size_t i = 0; i < system_law_size(n); i++)
        w->earlier[i] = w->law->law[i];
    w->gap = dt;
    w->stretches = 0;
    if (starts || (!eq->sys->steps && dt == 0)) {
        mixture_set(&w->current, n, w->law->law);
        return;
    }
    while ((dt = stretch_any(w, dt, w->stretches++)) > 0)
        merge_any(w);
}

static reading_score read_any(gaussian_sum_work *w, const double *y, size_t channel, read_mode mode)
{
#define UPDATE(n) update(w, n, y, channel, mode)
    return FOR_SIZE(w, UPDATE);
}

static void widen(gaussian_sum_work *w, const double *added)
{
    size_t n = w->eq->sys->n;
    motion by = motion_at(n, w->held);
    memset(w->held, 0, motion_size(n) * sizeof *w->held);
    transition_add_identity(n, by.Phi, 1);
    for (size_t i = 0; i < packed_size(n); i++)
        by.noise[i] = lane_of(added[i]);
    for (size_t g = 0; g < groups_for(w->current.count); g++)
        motion_spread(n, by, lane_of(1), w->current.groups + g * group_size(n) + 1 + n, w->scratch);
}

static void linearise(gaussian_sum_work *w, double *coefficients)
{
    const equations *eq = w->eq;
    const reference_system *sys = eq->sys;
    size_t n = sys->n, m = sys->channels;
    lane *mean = w->held;
    for (size_t i = 0; i < system_law_size(n); i++)
        mean[i] = lane_of(w->law->law[i]);
    for (size_t j = 0; j < m; j++) {
        const equation *e = eq->channels[j];
        bool lost = sigma_linearise(w, n, e, mean, mean + n, NULL, true)[0] == 0;
        double *h0 = coefficients + sys->h0 + j;
        *h0 = lost ? NAN : sigma_expected(w, n, e, j, mean)[0];
        for (size_t i = 0; i < n; i++) {
            coefficients[sys->H + j * n + i] = w->coefficients[sys->H + j * n + i][0];
            *h0 -= coefficients[sys->H + j * n + i] * mean[i][0];
        }
        for (size_t i = 0; i < m; i++)
            coefficients[sys->R + j * m + i] =
                i - e->first_row >= e->rows
                    ? 0
                    : w->coefficients[sys->R + j * m + i][0] * eq->read_tails.variance +
                          w->curve[packed_either(i, j)][0];
        coefficients[sys->R + j * m + j] -= eq->rounding[j] * (eq->read_tails.variance - 1);
    }
}

/* A gap that was crossed in several stretches is crossed again, and their steps are chained. */
static void link_any(gaussian_sum_work *w, double *earlier, double *step)
{
    size_t n = w->eq->sys->n;
    if (w->stretches == 1) {
        link_nodes(w, earlier, step);
        return;
    }
    double *next = memory_new(system_step_size(n), sizeof *next), gap = w->gap;
    memset(step, 0, system_step_size(n) * sizeof *step);
    for (size_t i = 0; i < n; i++)
        step[i * n + i] = 1;
    memcpy(w->law->law, w->earlier, system_law_size(n) * sizeof *earlier);
    w->fault->cut_short = false;
    for (size_t taken = 0; taken < w->stretches; taken++) {
        gap = stretch_any(w, gap, taken);
        link_nodes(w, earlier, next);
        link_chain(w, step, next);
        merge_any(w);
    }
    memcpy(earlier, w->earlier, system_law_size(n) * sizeof *earlier);
    free(next);
}

const gaussian_sum_kernel CPU_VARIANT(gaussian_sum_kernel) = {work_new,  predict,   read_any, widen,
                                                              merge_any, linearise, link_any};
