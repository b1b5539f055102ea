/* Student's t as a mixture of normal laws, t = z sqrt(scale) with 1 / scale a gamma variable. */
#pragma once

#include "core/base/rng.h"

#define TAILS_COUNT 8

typedef struct {
    _Alignas(64) double weight[TAILS_COUNT];
    double scale[TAILS_COUNT]; /* rising */
    size_t count;              /* 1 for a normal law */
    double freedom;            /* 0 for a normal law */
    double variance;           /* bounded, where the t has none */
} tails;

/* Starts from {0}. The mixture is a smooth function of the degrees of freedom. */
void tails_set(tails *t, double freedom);

/* A scale of the t itself, not of its mixture. */
double tails_draw_scale(const tails *t, rng *random);

/* The z^2 beyond which a normal law has the probability p in its two tails, given -2 log p. */
double tails_chi_square(double surprise);
