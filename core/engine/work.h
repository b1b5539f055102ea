/* The inside of an engine, for core alone.
 *
 * A tick is admitted to a lane (admit.c), filtered with its neighbours (group.c), and only then
 * written to its stream (commit.c). So whatever refuses it, nothing has changed. */
#pragma once

#include "core/engine/history.h"
#include "core/engine/tap.h"
#include "core/reference/lanes.h"
#include "core/reference/prior.h"

/* A tick in a lane. */
typedef struct {
    const filterd_tick *tick;
    filterd_estimate *out;
    int64_t age; /* the stream's, after it */
    double dt;
    bool starts;
    double *y; /* per channel: the readings that count. The estimate's, until one is dropped */
    double *own_y;
    double *strikes; /* per channel, after it */
    belief law;      /* while it starts or is diffuse; otherwise only rank, which is 0 */
} engine_seat;

typedef enum {
    RUN_LIVE,
    RUN_REPLAY,      /* no tap and no history */
    RUN_REPLAY_QUIET /* and no estimate is wanted */
} engine_mode;

struct filterd_engine {
    const filterd_model *model;
    arena *pool;
    engine_mode mode;

    reference_lanes *lanes; /* NULL without a reference */
    size_t width, seated;
    engine_seat seats[LANES_MAX_WIDTH];

    double *variables;    /* that formulas read */
    formula_bound *bound; /* every formula; the lists below point into it */
    size_t bound_count;
    formula_bound *channels, *scales, *outputs, *alarms, *stages[STAGES];
    double *stage_values;

    void *learned[FILTERD_ENGINES]; /* their work */
    bool has_learned;
    size_t unflushed;

    filterd_estimate *results; /* FILTERD_MAX_BATCH, and one more for replays */
    const filterd_tick *batch;
    engine_tap *tap;
    void *tap_context;

    prior_work *stationary;
    double *scratch; /* room for the coefficients, or a step and a result */
    double *widened; /* n: the variances that the latest shift added */
    double *forecasts[FILTERD_ENGINES];
    filterd_bytes undo, before_late;
};

/* An engine on a chosen kernel, so that tests can compare them. */
filterd_engine *engine_new_with(const filterd_model *model, const lanes_kernel *kernel);

/* --- admit.c --- */

/* Seats the tick, or deals with it at once if it waits or is refused. It must not be late, its
 * stream must have no seat, and one must be free. With restart it starts from the prior. */
void admit_tick(filterd_engine *engine, const filterd_tick *tick, filterd_estimate *out,
                bool restart);

/* The channels of these values, into y. Returns the cause if one has no finite value. */
const char *admit_channels(filterd_engine *engine, const filterd_stream *stream,
                           const double *values, double *y);

/* Makes a reading count as missing, though the estimate still shows it. */
void admit_drop(engine_seat *seat, size_t channel);

/* Sets the seat's age and dt for a tick at t, and returns its flags. */
uint32_t admit_gap(const filterd_stream *stream, int64_t t, engine_seat *seat);

static inline void admit_refuse(filterd_estimate *out, filterd_status status, const char *cause)
{
    out->status = status;
    out->cause = cause;
}

/* --- coefficients.c --- */

/* Puts the coefficients for seat k's tick in its lane, and its prior in its law if it starts.
 * Returns the cause of a failure, with whether the stream's past may be to blame. */
const char *coefficients_evaluate(filterd_engine *engine, size_t k, bool *from_past);

/* The variables for formulas evaluated just after the stream's latest tick. */
void coefficients_load_variables(filterd_engine *engine, const filterd_stream *stream);

/* --- group.c --- */

/* Filters and commits the seated ticks. */
void group_run(filterd_engine *engine);

/* Admits and runs one tick, with no other seated. */
void group_run_alone(filterd_engine *engine, const filterd_tick *tick, filterd_estimate *out);

/* The seated ticks' laws before their readings, in the lanes. */
void group_predict(filterd_engine *engine);

/* --- steady.c --- */

bool steady_suits(const filterd_engine *engine);

/* With no tick seated, runs and finishes `width` ticks; or returns false, having changed nothing.
 */
bool steady_run(filterd_engine *engine, const filterd_tick *ticks, filterd_estimate *out);

/* --- gate.c --- */

/* Between innovate and update: drops seat k's outliers, or widens its law for a shift. Channels
 * with their bit in `diffuse` always pass. */
void gate_apply(filterd_engine *engine, size_t k, uint64_t diffuse);

/* --- commit.c --- */

/* Comes before any change to the tick's stream. */
static inline void commit_begin(const filterd_engine *engine, const filterd_tick *tick)
{
    if (engine->model->info.history && engine->mode == RUN_LIVE)
        history_append(tick->stream, tick->t, tick->values);
}

/* Once the stream has the seat's law, and the estimate the reference's numbers. */
void commit_filtered(filterd_engine *engine, const engine_seat *seat);
void commit_waiting(filterd_engine *engine, const filterd_tick *tick, filterd_estimate *out);

/* Completes the learned engines' part of every estimate so far. */
void commit_flush(filterd_engine *engine);

/* --- outputs.c --- */

/* The estimate's outputs, from the loaded variables and its mean. */
void outputs_evaluate(filterd_engine *engine, filterd_estimate *out);

/* After that, which alarms are on, given those that were. */
uint64_t outputs_alarms(filterd_engine *engine, const filterd_estimate *out, uint64_t before);

/* --- late.c --- */

/* Deals with a tick from before its stream's newest, with no other seated. */
void late_insert(filterd_engine *engine, const filterd_tick *tick, filterd_estimate *out);

/* Runs a kept tick again, on this stream, in the engine's present mode. */
void late_replay(filterd_engine *engine, filterd_stream *stream, const history_tick *kept,
                 filterd_estimate *out);

/* --- forecast.c --- */

/* Leaves in lane 0 the coefficients, step and predicted law that this tick would meet, and that law
 * in the first seat too. It changes no stream. Returns the cause of a failure. */
const char *forecast_preview(filterd_engine *engine, const filterd_tick *tick);
