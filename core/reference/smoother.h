/* The backward pass. Each tick's filtered law is conditioned on the next state, as if that were a
 * reading of it, so singular steps and diffuse starts need no case of their own. */
#pragma once

#include "core/linalg/belief.h"

typedef struct smoother smoother;

smoother *smoother_new(size_t n, arena *pool);

/* Starts at a last tick, whose filtered law is the smoothed one. */
void smoother_begin(smoother *s, const belief *filtered);

/* Goes one tick back, to `filtered`, which it overwrites. The step led from there to the tick that
 * it is at now, where `moved` (n) was then taken off Z. */
void smoother_back(smoother *s, belief *filtered, const double *step, const double *moved);

/* The law of Z's first `count` entries, with NaN where not determined. */
void smoother_report(const smoother *s, size_t count, double *mean, double *cov);
