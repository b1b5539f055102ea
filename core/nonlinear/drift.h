/* Moves the points of a set of equations along dX = (c(X) + F X) dt, by Runge-Kutta steps. Where a
 * term has no value, such as the root of an empty tank's level, it adds nothing to the drift. */
#pragma once

#include "core/base/cpu.h"
#include "core/nonlinear/equations.h"

typedef struct drift drift;

/* All but `flow` give the same bits on any processor. */
typedef struct {
    drift *(*work_new)(equations *eq, arena *pool);

    /* One step of the classical method, for the first `count` points. False if it had to be
     * taken in parts. */
    bool (*step)(drift *d, size_t count, double h);

    /* Moves them by `span`, in Dormand-Prince steps. Those keep each state's error below
     * `tolerance` times its spread over the points plus its entry in `scale`. `rate` suggests the
     * first step. Each try takes one from *budget. False if that runs out. A point that runs away
     * to infinity becomes NaN. */
    bool (*flow)(drift *d, size_t count, double span, double rate, double tolerance,
                 const double *scale, size_t *budget);

    /* How fast the drift and the noise turn, per unit of time, within `reach` of the points in each
     * state. It does not depend on the states' units. */
    double (*rate)(drift *d, size_t count, const double *reach);
} drift_kernel;

CPU_DECLARE(drift_kernel, drift_kernel);
