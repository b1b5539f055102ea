/* The scratch that the parts of the kernel share. Sizes are in lanes, for n states. */
#pragma once

#include "core/nonlinear/drift.h"
#include "core/nonlinear/kernel_table.h"
#include "core/nonlinear/mixture.h"

/* How the laws of one group move: X' = mean + Phi (X - their mean) + N(0, noise + curve), where the
 * noise is the model's, and `curve` is what Phi leaves of the motion unexplained. Both are packed.
 */
typedef struct {
    lane *mean, *Phi, *noise, *curve;
} motion;

LANE_INLINE size_t motion_size(size_t n)
{
    return n + n * n + 2 * packed_size(n);
}

LANE_INLINE motion motion_at(size_t n, lane *data)
{
    return (motion){data, data + n, data + n + n * n, data + n + n * n + packed_size(n)};
}

/* A group's prediction of a reading, with densities and tails times exp(nearest / 2). */
typedef struct {
    lane innovation;
    lane nearest; /* the least squared innovation over its variance, among the tails' normals */
    lane density; /* times sqrt(2 pi); 0 where the reading is impossible */
    lane tail;    /* the probability beyond the reading, on its side */
} evidence;

struct gaussian_sum_work {
    equations *eq;
    belief *law;
    gaussian_sum_fault *fault;

    double *earlier; /* the law before the tick */
    double gap;
    size_t stretches; /* in which that was crossed; 0 if the law did not move */

    mixture nodes;    /* the law before the last of them, perhaps split */
    lane *motions;    /* per group of nodes */
    mixture current;  /* per node, its moved law: once, or once for each of the tails' scales */
    mixture children; /* of the current laws, where a reading splits them */
    evidence *evidence;

    /* The last linearisation: the system's coefficients with the terms' means and slopes added, and
     * the packed covariance of what those leave unexplained. */
    lane *coefficients, *curve;
    lane *values; /* per term and sigma point */
    lane *root;   /* of the covariance that placed the points: lower triangular, by rows */

    /* For a `signal` with terms. */
    drift *drift;
    sigma_rule all_states;
    reference_system local; /* the shape of a linearised signal */
    lane *segment;

    belief one; /* a single lane, while the law is diffuse */
    lane *held; /* a group or a motion, in every lane */
    lane *scratch;
};
