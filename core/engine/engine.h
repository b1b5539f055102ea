/* The one engine call: a batch of ticks for one model in, an estimate for each out.
 *
 * The engine does all that a model file asks for, but for what needs a clock or a sender:
 * `expire`, the `silent` alarm, ids and max_ahead are the caller's. */
#pragma once

#include "core/engine/stream.h"

#define FILTERD_MAX_BATCH 256

/* Scratch for one model on one thread. */
typedef struct filterd_engine filterd_engine;

typedef struct {
    filterd_stream *stream; /* of the engine's model */
    int64_t t;              /* nanoseconds */
    const double *values;   /* one per field; NaN is missing */
} filterd_tick;

filterd_engine *filterd_engine_new(const filterd_model *model);
void filterd_engine_free(filterd_engine *engine);

/* Runs up to FILTERD_MAX_BATCH ticks, in order; a stream may have several, though neighbours from
 * different streams are fastest. Returns one result a tick, valid until the engine's next call.
 * How ticks are split into batches never changes a bit, but for a backlog: a stream's late ticks in
 * one batch, over 256 ticks behind, all get the law given them all. A refused tick changes nothing.
 */
const filterd_estimate *filterd_engine_run(filterd_engine *engine, const filterd_tick *ticks,
                                           size_t count);

/* The same, into the caller's results. Each one's `values` must point at room for the model's
 * layout, and is left pointing there. The engine does not touch them after it returns. */
void filterd_engine_run_into(filterd_engine *engine, const filterd_tick *ticks, size_t count,
                             filterd_estimate *results);

/* One engine's forecast, with n states and m channels. NaN where not yet determined. */
typedef struct {
    const double *mean, *cov;     /* of X: n; n x n. NULL if the engine gives no forecast */
    const double *y_mean, *y_cov; /* of a reading: m; m x m */
} filterd_forecast;

/* The laws `ahead` >= 0 nanoseconds after the stream's newest tick, valid until the engine's next
 * call. Fails, with the cause, if no engine can forecast. */
bool filterd_engine_forecast(filterd_engine *engine, const filterd_stream *stream, int64_t ahead,
                             filterd_forecast out[FILTERD_ENGINES], filterd_error *error);

/* The last `wanted` ticks in order of time, or as many as the stream keeps, each with the mean, cov
 * and outputs given all ticks so far. Innovations, nis and loglik stay the filter's, and the
 * Filterformer is left out. One block, for the caller to free(); NULL on failure. */
filterd_estimate *filterd_engine_smooth(filterd_engine *engine, const filterd_stream *stream,
                                        size_t wanted, size_t *count, filterd_error *error);
