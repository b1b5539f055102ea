/* Runs a block's ticks again with each adapted parameter nudged, to see how the scores depend on
 * it.
 *
 * A shadow is a seat in a block of the reference filter's, so shadows run side by side in its
 * lanes, and any reference will do. They meet no gate. */
#pragma once

#include "core/model/compiled.h"

/* The shadows that nudge one variable. Each array has an entry for each of the engine's seats. */
typedef struct {
    _Alignas(64) double value[FILTER_BLOCK]; /* of the variable */
    double loglik[FILTER_BLOCK];             /* NaN if it has none */
    double nis[FILTER_BLOCK];                /* only if no variable is nudged */
    double
        *data[FILTER_BLOCK]; /* a stream's up to held_since: the law before the tick, then after */
    size_t slot;             /* the variable, or FORMULA_NO_SLOT */
    seat_set seats;          /* that have a shadow; running takes out those that are refused */
} shadow_set;

typedef struct shadow_runner shadow_runner;

shadow_runner *shadows_new(const filterd_model *model, arena *pool);
void shadows_free(shadow_runner *runner);

/* Before the block is committed. `rank` is that of a block of one before its tick, and y[k] has
 * seat k's readings that count. */
void shadows_run(shadow_runner *runner, const filter_block *block, size_t rank, double *const *y,
                 shadow_set *sets, size_t count);
