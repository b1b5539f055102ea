/* The one engine call: a batch of ticks for one model in, an estimate for each out.
 *
 * The engine does all that a model file asks for, but for what needs a clock or a sender:
 * `expire`, the `silent` alarm, ids and max_ahead are the caller's. */
#pragma once

#include "core/engine/stream.h"
#include "core/model/pace.h"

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

/* The alarms that the stream's latest estimate puts on under its present model, a bit for each.
 * After a migration they may differ from those that are on. It changes nothing. */
uint64_t filterd_engine_alarms(filterd_engine *engine, const filterd_stream *stream);

/* About how many nanoseconds a usual tick costs, as judged from the model's size. */
double filterd_model_tick_ns(const filterd_model *model);

/* From now on a tick that the pace has no time for is put off, and so are its stream's later ones,
 * until this is called again. With NULL, as at first, there is time for all. */
void filterd_engine_set_pace(filterd_engine *engine, filterd_pace *pace, void *context);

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
