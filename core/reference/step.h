/* One stream's step over a gap, Z' = Phi Z + d + N(0, Q), in doubles or in wide numbers. */
#pragma once

#include "core/linalg/wide.h"
#include "core/model/system.h"

typedef struct {
    const wide *Phi, *d, *Q; /* n x n, n, n x n */
    long growth;             /* log2 of the most that it multiplies a state by; at least 0 */
    long loss;               /* the bits that finding it cost */
    bool decays_exactly;     /* small entries of Phi are right to their last bits */
} wide_step;

/* Keeps the latest steps, which regular ticks meet again. */
typedef struct {
    const reference_system *sys;
    double *given;  /* dt and the coefficients c, F and G that they are for */
    double *step;   /* system_step_size */
    double *noise;  /* the factor of its Q */
    bool bad_noise; /* `steps` gave a Q that is no covariance */
    long doublings; /* of the series that it came from */
    double *work;
    /* The step in doubles and in MPFR's numbers. A pool of 0 bits holds none. */
    wide_pool pools[2];
    wide_step wide[2];
} stepper;

stepper stepper_new(const reference_system *sys, arena *pool);
void stepper_free(stepper *s);

/* Sets step and noise. The bits are the same on any processor. */
void stepper_find(stepper *s, const double *coefficients, double dt);

/* The step that was last found, in so many bits. It lasts until the next call of either. */
const wide_step *stepper_wide(stepper *s, long bits);

/* About how many products of wide numbers a prediction by that step takes, with finding it. */
double stepper_products(stepper *s, long bits);

/* Makes step that of 2^doublings such steps. */
void stepper_repeat(stepper *s, int doublings);
