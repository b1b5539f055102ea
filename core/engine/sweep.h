/* The log-likelihood of the same ticks on several streams, as when they try several values of a
 * model's parameters. It costs far less than their estimates. */
#pragma once

#include "core/engine/engine.h"

#define SWEEP_MAX_TICKS 1024

typedef struct {
    size_t count, width;
    const int64_t *t;
    const double *values; /* count x width, the fields first */
} sweep_ticks;

/* Per stream. */
typedef struct {
    double loglik;
    size_t scored; /* ticks that have one */
} sweep_sum;

/* Valid until the engine's next call. */
typedef struct {
    size_t count;         /* of the ticks that were run, which were all accepted without a flag */
    const double *y;      /* count x channels */
    const double *loglik; /* count: the first stream's, or NaN */
} sweep_result;

/* How many streams a sweep takes. 0 if the model's coefficients change from tick to tick, or
 * anything else makes it look back at earlier ticks. */
size_t engine_sweep_capacity(const filterd_engine *engine);

/* Runs some of the first ticks, on streams that have had the same ticks so far, and adds to their
 * sums. It stops before a tick that is unusual in any of them, which filterd_engine_run must take.
 * Only the laws move on, so afterwards the streams' features, outputs and alarms mean nothing. */
sweep_result engine_sweep(filterd_engine *engine, filterd_stream *const *streams, size_t count,
                          sweep_ticks ticks, sweep_sum *sums);
