/* One step of Fisher's scoring, taken at each tick:
 *
 *     I = fading sum of g g'        step = (I + ridge)^-1 g
 *
 * g is the gradient of the tick's loglik, in the logarithm of each parameter that has `min: 0`.
 * Nothing here depends on the data's units. */
#pragma once

#include <math.h>

#include "core/model/compiled.h"

typedef struct {
    const double *gradient;
    double nis;
    size_t readings;
} scoring_tick;

/* How far a parameter may move at one tick, in its logarithm or itself. */
static inline double scoring_reach(const model_adapted *param, double value, double start)
{
    if (param->logarithmic)
        return 1;
    double size = fmax(fabs(value), fabs(start));
    return fmin(size > 0 ? size : 1, (param->max - param->min) / 4);
}

/* The ticks that a parameter remembers after so many lessons. At first that is a third of them, so
 * that a wrong start is soon forgotten. */
static inline double scoring_memory(const model_adapted *param, double lessons)
{
    double young = 2 + lessons * (1.0 / 3);
    return young < param->param->adapt ? young : param->param->adapt;
}

/* Moves the values, which lie in a stream's data, and what it has learned of them. */
void scoring_step(const filterd_model *model, double *data, scoring_tick tick);
