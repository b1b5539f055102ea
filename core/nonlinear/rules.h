/* Quadrature rules for a standard normal law, over some of the states. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "core/base/arena.h"

/* The widest SIMD vector of doubles. A split has a multiple of so many nodes. */
#define RULE_WIDTH 8

typedef struct {
    size_t count;
    size_t *index; /* rising */
} state_list;

/* Sigma points. The first is the centre, and each other one lies on an axis. */
typedef struct {
    state_list states;
    size_t count;
    struct sigma_point {
        size_t axis;
        double offset, weight;
    } * points;
} sigma_rule;

/* Nodes whose mean is 0 and whose covariance is I. Those that only pad it have no weight. */
typedef struct {
    state_list states;
    size_t count;
    double *weight; /* count */
    double *at;     /* states.count x count */
} split_rule;

/* Bit i of `states` is state i. With `fine`, a lone state gets five points and not three, so that
 * an odd function such as x^3 shows its curve. */
sigma_rule rule_of_points(uint64_t states, bool fine, arena *pool);

/* For a noise that reads the states: a product of Gauss-Hermite rules for up to three, and beyond
 * that the rows of a Hadamard matrix and their negatives. */
split_rule rule_for_noise(uint64_t states, arena *pool);

/* For a mean that curves in them: as many nodes as one SIMD vector holds, which is Gauss-Hermite's
 * rule for one state, the centre and the axes for two or three, and no rule for more. */
split_rule rule_for_curve(uint64_t states, arena *pool);
