/* Draws a hidden signal and its ticks from a model, with coefficients held over each gap exactly
 * as the reference filter assumes. */
#pragma once

#include "core/model/model.h"

typedef struct simulator simulator;

/* The key, which may be NULL, picks own parameters. NULL for a model with no equations. */
simulator *simulator_new(const filterd_model *model, const char *key, uint64_t seed,
                         filterd_error *error);
void simulator_free(simulator *sim);

/* Before the first tick: as stream_set_own. A simulator's parameters never adapt. */
void simulator_set_own(simulator *sim, const double *own);

/* Draws the tick at time t, no earlier than the last: values (per field) and state (the true X).
 *
 * given, per field, may be NULL or hold NaN. It supplies the inputs; one that it never supplies is
 * its `defaults` value, or else wanders about 1. At the first tick its other fields set the level
 * at which a `path` or a diffuse state starts, which is otherwise that of fields equal to 100
 * behind an `observe` formula and 0 without one. Fields behind a formula are found by inverting it.
 *
 * Fails if a formula has no value or no inverse there, or the system overflows. */
bool simulator_next(simulator *sim, int64_t t, const double *given, double *values, double *state,
                    filterd_error *error);
