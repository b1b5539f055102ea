/* The Gaussian-sum filter: one tick, from one Gaussian law to the next.
 *
 * A step reads nothing but its arguments and the equations as they are bound, so it can be run
 * again with other variables. Its log-likelihood is continuous in them. */
#pragma once

#include "core/nonlinear/kernel_table.h"

typedef struct {
    const double *law; /* before the tick, as a belief has it, with `rank` columns A */
    const double *A;
    size_t rank;
    bool starts; /* the law is the prior, and does not move */
    double dt;
    const double *y; /* per channel, or NaN */
    bool no_nis;     /* it is not wanted */
    uint64_t shifts; /* bit j: widen the law until it expects channel j's reading */
} gaussian_sum_tick;

typedef struct {
    double *innovation; /* per channel; NaN if it is missing or cannot be predicted */
    double *surprise;   /* likewise its own nis, before any reading is taken. May be NULL */
    double nis, loglik; /* NaN if no channel was predicted, or one could not be */
    size_t count;       /* of the channels predicted */
    bool contradicts;   /* a reading that the law rules out was left aside */
} gaussian_sum_score;

/* Scratch for one thread. */
typedef struct {
    equations *eq;
    belief law; /* the latest step's result */
    gaussian_sum_fault fault;
    double *widened; /* per state: the variance that its shifts added */
    double *linear;  /* coefficients: see the kernel's `linearise` */
    const gaussian_sum_kernel *kernel;
    gaussian_sum_work *work;
} gaussian_sum;

gaussian_sum *gaussian_sum_new(equations *eq, arena *pool);

/* False on a fault. */
bool gaussian_sum_step(gaussian_sum *gs, const gaussian_sum_tick *tick, gaussian_sum_score *score);

/* The law that the tick meets, and the linear readings that stand for the model's there. */
bool gaussian_sum_forecast(gaussian_sum *gs, const gaussian_sum_tick *tick);
