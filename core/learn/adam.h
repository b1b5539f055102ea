/* Adam with a clipped gradient, decoupled weight decay and a cosine schedule. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    double rate;         /* at its peak */
    double beta1, beta2; /* memory of the gradient and of its square */
    double clip;         /* largest norm of a gradient */
    size_t warmup;       /* steps over which the rate first rises; may be 0 */
    size_t steps;        /* at which it has fallen to zero */
} adam_settings;

typedef struct adam adam;

adam *adam_new(size_t count, const adam_settings *settings);
void adam_free(adam *optimiser);

/* Each step shrinks these weights by the factor 1 - rate * decay. */
void adam_decay(adam *optimiser, size_t first, size_t count, double decay);

/* One step downhill. A gradient that is not finite moves only the schedule, and gives false. */
bool adam_step(adam *optimiser, double *weights, const double *gradient);

/* The share of the peak rate at a step, counted from 0. */
double adam_schedule(const adam_settings *settings, size_t step);
