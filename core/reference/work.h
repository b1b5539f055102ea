/* The inside of the exact filter.
 *
 * A usual tick is filtered in doubles, beside others in SIMD lanes (reference.c, kernel.c). The
 * lanes notice when that will not do, and such a tick is filtered again by itself, in as many bits
 * as it needs (careful.c). So are starts, diffuse laws, forecasts and smoothing. */
#pragma once

#include "core/model/stage.h"
#include "core/reference/lanes.h"
#include "core/reference/readings.h"

typedef struct {
    filter base;
    const lanes_kernel *kernel;
} reference_filter;

typedef struct {
    const filterd_model *model;
    const reference_system *sys;
    arena *pool;
    stage_work stages;
    reference_lanes *lanes;
    double *nowhere; /* stands for the data of a refused seat */

    /* Of a tick by itself. */
    double *coefficients;
    double *y; /* per channel: the readings that count, or with `path` their moves; NaN if none */
    belief prior;
    stepper stepper;
    wide_pool numbers;
    wide_law law;    /* in those numbers: the latest that was filtered, forecast or smoothed */
    double *rounded; /* that law in doubles, and then its A */
    double *result;  /* lanes_result_size */
    double *strikes; /* per channel */
    double *widened; /* n: the variances that a shift added */
    filterd_bytes saved;
} reference_work;

/* Has the model's streams filtered by this kernel, so that tests can compare them. Only before the
 * model has an engine. */
void reference_use_kernel(filterd_model *model, const lanes_kernel *kernel);

/* Finds the coefficients of a block of one, and its step or at a start its prior. False if it is
 * refused. */
bool careful_prepare(reference_work *work, filter_block *block);

/* The methods of filter.h that lie outside reference.c. */
void careful_update(reference_work *work, filter_block *block);
void careful_commit(const reference_work *work, filter_block *block);
const char *careful_forecast(void *scratch, filter_block *block, filter_forecast out);
const char *draw_tick(void *scratch, filter_block *block, rng *random, double *state, double *y);
void smoother_note(void *scratch, const filter_block *block, filterd_bytes *notes);
void smoother_run(void *scratch, const filter_run *run);
