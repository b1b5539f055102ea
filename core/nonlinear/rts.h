/* The Rauch-Tung-Striebel backward pass over linear steps. Each tick's filtered law is conditioned
 * on the next state, as if that were a reading of it, so singular steps and diffuse starts need no
 * case of their own. */
#pragma once

#include "core/linalg/belief.h"

typedef struct rts_smoother rts_smoother;

rts_smoother *rts_new(size_t n, arena *pool);

/* Starts at a last tick, whose filtered law is the smoothed one. */
void rts_begin(rts_smoother *s, const belief *filtered);

/* Goes one tick back, to `filtered`, which it overwrites. The step (Phi, d, Q) led from there to
 * the tick that it is at now. */
void rts_back(rts_smoother *s, belief *filtered, const double *step);

/* The law at that tick, with NaN where not determined. */
void rts_report(const rts_smoother *s, double *mean, double *cov);
