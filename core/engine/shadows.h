/* Runs a block's ticks again with each adapted parameter nudged, to see how the scores depend on
 * it.
 *
 * A shadow is a seat in a block of the reference filter's, so shadows run side by side in its
 * lanes, and any reference will do. They meet no gate. */
#pragma once

#include "core/model/compiled.h"

typedef struct {
    size_t seat;   /* of the stream, in the engine's block */
    size_t slot;   /* the variable that is nudged, or FORMULA_NO_SLOT */
    double value;  /* what it then is */
    double *y;     /* per channel: the readings that count */
    double *data;  /* a stream's up to stream.held_since: the law before the tick, then after */
    double loglik; /* NaN if it has none */
    double nis;
    bool filtered; /* the tick was not refused */
} shadow;

typedef struct shadow_runner shadow_runner;

shadow_runner *shadows_new(const filterd_model *model, arena *pool);
void shadows_free(shadow_runner *runner);

/* Before the block is committed. `rank` is that of a block of one before its tick. */
void shadows_run(shadow_runner *runner, const filter_block *block, size_t rank, shadow *shadows,
                 size_t count);
