/* From the law after one tick to the mixture that the next one meets. */
#pragma once

#include "core/nonlinear/signal.h"

/* A split law crosses a long gap in up to so many stretches, and is merged and split anew after
 * each, as at a tick with no reading. Only its outer nodes can leave a well of the drift, so one
 * split would miss most of what does. */
#define PREDICT_STRETCHES 64

/* Sets a group's motion, and takes off the weight of what cannot move. */
LANE_INLINE void predict_motion(gaussian_sum_work *w, size_t n, lane *group, double dt, bool lone,
                                motion out)
{
    const reference_system *sys = w->eq->sys;
    const equation *e = &w->eq->motion;
    const lane *mean = group + 1;
    if (!sys->steps && e->count) {
        signal_move(w, n, group, dt, lone, out);
    } else if (!sys->steps) {
        lane *step = w->segment;
        transition_over(n, sys, w->coefficients, lane_of(dt), step, w->scratch);
        for (size_t i = 0; i < n * n; i++)
            out.Phi[i] = step[i];
        for (size_t i = 0; i < n; i++)
            out.mean[i] = ud_dot_onto(step[n * n + i], n, step + i * n, mean);
        for (size_t i = 0; i < packed_size(n); i++) {
            out.noise[i] = step[n * n + n + i];
            out.curve[i] = (lane){0};
        }
    } else {
        group[0] *= sigma_linearise(w, n, e, mean, mean + n, NULL, lone);
        for (size_t i = 0; i < n * n; i++)
            out.Phi[i] = w->coefficients[sys->F + i];
        for (size_t i = 0; i < n; i++)
            out.mean[i] = sigma_expected(w, n, e, i, mean);
        for (size_t i = 0; i < packed_size(n); i++)
            out.curve[i] = w->curve[i];
        lane_mask bad = ud_pack(n, w->coefficients + sys->G, out.noise);
        if (!w->eq->constant_motion || e->count > e->means)
            bad |= ud_factor(n, out.noise, w->scratch, true);
        if (lane_any(bad & (group[0] > 0)))
            w->fault->cause = "steps.Q is not symmetric and positive semi-definite here";
    }
}

/* After the lone law's step: the most variance that its curve adds to a state, over the rest. It is
 * infinite where part of the law has no step. */
LANE_INLINE double predict_bend(gaussian_sum_work *w, size_t n, const lane *group, motion by)
{
    const lane *ud = group + 1 + n;
    double most = group[0][0] < 1 ? INFINITY : 0;
    for (size_t i = 0; i < n; i++) {
        lane *f = w->scratch, linear = by.noise[packed_at(i, i)];
        ud_project(n, ud, by.Phi + i * n, f);
        for (size_t j = 0; j < n; j++)
            linear += f[j] * f[j] * ud[packed_at(j, j)];
        double bend = by.curve[packed_at(i, i)][0] / linear[0];
        most = bend > most ? bend : most;
    }
    return most;
}

/* Moves the law: as nodes if the noise reads it or the motion bends it, and otherwise whole. A step
 * shows its bend once it is taken, while a signal's is judged beforehand, as that is cheaper.
 * Returns the weight that could move. With `stretch` it may stop early, and leaves the rest in
 * *gap. */
LANE_INLINE double predict_nodes(gaussian_sum_work *w, size_t n, bool stretch, double *gap)
{
    const equation *e = &w->eq->motion;
    mixture *nodes = &w->nodes;
    bool steps = w->eq->sys->steps;
    mixture_set(nodes, n, w->law->law);
    double share = e->noise_split ? e->share : 0, dt = *gap, rate = 0;
    if (!steps && !e->noise_split && e->split.count)
        share = sigma_share(e, signal_survey(w, n, nodes->groups, dt, &rate));
    if (stretch && share > 0 && rate * dt > 2 * SIGNAL_REACH)
        dt = fmin(SIGNAL_REACH / rate, dt - 2 * SIGNAL_REACH / rate);
    *gap -= dt;
    for (;;) {
        if (share > 0) {
            for (size_t i = 0; i < system_law_size(n); i++)
                w->held[i] = lane_of(w->law->law[i]);
            mixture_split(n, w->held, 1, &e->split, share, nodes->groups, w->scratch);
            nodes->count = e->split.count;
        }
        lane alive = {0};
        for (size_t g = 0; g < groups_for(nodes->count); g++) {
            lane *group = nodes->groups + g * group_size(n);
            predict_motion(w, n, group, dt, nodes->count == 1,
                           motion_at(n, w->motions + g * motion_size(n)));
            alive += group[0];
        }
        if (share > 0 || !steps || !e->split.count)
            return lane_sum(alive);
        share = sigma_share(e, predict_bend(w, n, nodes->groups, motion_at(n, w->motions)));
        if (share == 0)
            return lane_sum(alive);
    }
}

/* The nodes' mean Phi. */
static void predict_mean_slope(const gaussian_sum_work *w, size_t n, double *Phi)
{
    for (size_t i = 0; i < n * n; i++) {
        lane sum = {0};
        for (size_t g = 0; g < groups_for(w->nodes.count); g++)
            sum += w->nodes.groups[g * group_size(n)] * w->motions[g * motion_size(n) + n + i];
        Phi[i] = lane_sum(sum);
    }
}

LANE_INLINE void predict_law(gaussian_sum_work *w, size_t n, const lane *node, motion by,
                             lane weight, lane scale, lane *to)
{
    to[0] = weight;
    for (size_t i = 0; i < system_law_size(n); i++)
        to[1 + i] = i < n ? by.mean[i] : node[1 + i];
    motion_spread(n, by, scale, to + 1 + n, w->scratch);
}

/* From the law to the current mixture, over the whole gap or a stretch of it. Returns the rest. */
LANE_INLINE double predict_stretch(gaussian_sum_work *w, size_t n, double gap, size_t taken)
{
    const equations *eq = w->eq;
    /* The tails' one draw holds for the whole gap. */
    bool stretch = taken < PREDICT_STRETCHES && eq->move_tails.count == 1 && !w->fault->cut_short;
    double alive = predict_nodes(w, n, stretch, &gap);
    if (!(alive > 0) && !w->fault->cause)
        *w->fault = (gaussian_sum_fault){eq->motion.terms->cause, .in_state = true};
    if (w->fault->cause)
        return 0;

    const tails *scales = &eq->move_tails;
    size_t size = group_size(n), each = scales->count > 1 ? TAILS_COUNT / LANES : 1;
    w->current.count = w->nodes.count * scales->count;
    for (size_t g = 0; g < groups_for(w->nodes.count); g++)
        w->nodes.groups[g * size] *= 1 / alive;
    for (size_t g = 0; g < groups_for(w->current.count); g++) {
        lane *node = w->nodes.groups + g * size, *by = w->motions + g * motion_size(n);
        lane weight = lane_of(1), scale = lane_of(1);
        if (scales->count > 1) {
            node = w->held;
            by = node + size;
            broadcast(w->nodes.groups, size, g / each, node);
            broadcast(w->motions, motion_size(n), g / each, by);
            weight = ((const lane *)scales->weight)[g % each];
            scale = ((const lane *)scales->scale)[g % each];
        }
        predict_law(w, n, node, motion_at(n, by), weight * node[0], scale,
                    w->current.groups + g * size);
    }
    if (w->law->rank) {
        predict_mean_slope(w, n, (double *)w->scratch);
        belief_map_diffuse(w->law, (double *)w->scratch);
    }
    return gap;
}
