/* Draws from a model's equations, for one true state or for a cloud of particles. The draws are the
 * same on any processor. Each function works at the tick that the equations are bound to, on the
 * first `count` of their points. */
#pragma once

#include "core/nonlinear/equations.h"

typedef struct sampler sampler;

sampler *sampler_new(equations *eq, arena *pool);

/* Sets the points to draws of a law (the mean, then the packed factor). */
void sampler_start(sampler *s, rng *random, size_t count, const double *law);

/* Moves them over the gap. A point at which the motion has no value becomes NaN. Returns the cause
 * of a failure. */
const char *sampler_move(sampler *s, rng *random, size_t count, double dt);

/* The channels at the first point: without noise if `random` is NULL. Returns the cause of a
 * failure.
 */
const char *sampler_read(sampler *s, rng *random, double *y);

/* Adds to each point's entry the log-density of the readings that are not NaN. Where they have
 * none, the entry becomes NaN. */
void sampler_weigh(sampler *s, size_t count, const double *y, double *log_weights);
