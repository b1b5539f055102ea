/* The one linear step that stands for a tick's whole mixture, for the smoother. */
#pragma once

#include "core/nonlinear/predict.h"

/* A node's weight after the readings, and the mean scale of its noise. */
static double link_weight(const gaussian_sum_work *w, size_t n, size_t node, double *scale)
{
    const tails *scales = &w->eq->move_tails;
    double weight = 0, scaled = 0;
    for (size_t k = 0, c = node * scales->count; k < scales->count; k++, c++) {
        double part = w->current.groups[c / LANES * group_size(n)][c % LANES];
        weight += part;
        scaled += part * scales->scale[k];
    }
    *scale = scaled / weight;
    return weight;
}

/* One node's joint law of (X' - Phi X, X), with X' by its own motion. Taking off the mean Phi keeps
 * that slope along directions with no variance to regress on. */
static void link_node(gaussian_sum_work *w, size_t n, size_t node, const double *Phi, double scale,
                      lane *joint)
{
    lane *law = w->held + 1, *ud = joint + 2 * n, *map = w->scratch, *added = map + 4 * n * n;
    motion by = motion_at(n, w->held + group_size(n));
    broadcast(w->nodes.groups, group_size(n), node, w->held);
    broadcast(w->motions, motion_size(n), node, by.mean);
    memset(map, 0, (4 * n * n + packed_size(2 * n)) * sizeof *map);
    memset(ud, 0, packed_size(2 * n) * sizeof *ud);
    for (size_t i = 0; i < n; i++) {
        joint[i] = by.mean[i];
        joint[n + i] = law[i];
        map[(n + i) * 2 * n + n + i] = lane_of(1);
        for (size_t j = 0; j < n; j++) {
            joint[i] -= Phi[i * n + j] * law[j];
            map[i * 2 * n + n + j] = by.Phi[i * n + j] - Phi[i * n + j];
        }
        for (size_t j = 0; j <= i; j++) {
            ud[packed_at(n + j, n + i)] = law[n + packed_at(j, i)];
            added[packed_at(j, i)] = scale * by.noise[packed_at(j, i)] + by.curve[packed_at(j, i)];
        }
    }
    lane *factor = added + packed_size(2 * n);
    ud_factor(2 * n, added, factor, false);
    ud_propagate(2 * n, ud, map, factor, factor + packed_size(2 * n));
}

/* The nodes' joint laws are merged by their weights after the readings. In the factor of the result
 * the last n columns hold the earlier law and the regression on it, and the first n hold Q. */
static void link_nodes(gaussian_sum_work *w, double *earlier, double *step)
{
    size_t n = w->eq->sys->n, size = group_size(2 * n), count = w->nodes.count;
    double *Phi = step, *d = Phi + n * n, *Q = d + n;
    lane *joints = memory_new((groups_for(count) + 1) * size, sizeof(lane));
    lane *one = joints + groups_for(count) * size;
    predict_mean_slope(w, n, Phi);
    for (size_t c = 0; c < count; c++) {
        double scale, weight = link_weight(w, n, c, &scale);
        if (!(weight > 0))
            continue;
        one[0] = lane_of(weight);
        link_node(w, n, c, Phi, scale, one + 1);
        for (size_t i = 0; i < size; i++)
            joints[c / LANES * size + i][c % LANES] = one[i][0];
    }
    if (count > 1)
        mixture_merge(2 * n, joints, groups_for(count), one + 1, w->scratch);

    const lane *mean = one + 1, *ud = mean + 2 * n;
    for (size_t i = 0; i < n; i++) {
        double slope[FILTERD_MAX_STATES]; /* row i of U_12 U_22^-1 */
        earlier[i] = mean[n + i][0];
        d[i] = mean[i][0];
        for (size_t j = 0; j < n; j++) {
            slope[j] = ud[packed_at(i, n + j)][0];
            for (size_t k = 0; k < j; k++)
                slope[j] -= slope[k] * ud[packed_at(n + k, n + j)][0];
            Phi[i * n + j] += slope[j];
            d[i] -= slope[j] * mean[n + j][0];
        }
        for (size_t j = 0; j <= i; j++) {
            earlier[n + packed_at(j, i)] = ud[packed_at(n + j, n + i)][0];
            Q[packed_at(j, i)] = covariance_at(n, ud, j, i)[0];
        }
    }
    free(joints);
}

/* step <- next after step. */
static void link_chain(gaussian_sum_work *w, double *step, const double *next)
{
    size_t n = w->eq->sys->n, size = system_step_size(n);
    lane *whole = w->segment, *last = whole + size, *moved = w->held;
    for (size_t i = 0; i < size; i++) {
        whole[i] = lane_of(step[i]);
        last[i] = lane_of(next[i]);
    }
    transition_multiply(n, n, last, whole, moved);
    transition_multiply(n, 1, last, whole + n * n, moved + n * n);
    carry_covariance(n, last, whole + n * n + n, last + n * n + n, w->scratch);
    for (size_t i = 0; i < size; i++)
        step[i] = i < n * n ? moved[i][0] : i < n * n + n ? moved[i][0] + next[i] : whole[i][0];
}
