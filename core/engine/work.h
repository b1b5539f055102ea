/* The inside of an engine, for core alone.
 *
 * A block of consecutive ticks, each of another stream, is admitted to seats (admit.c), filtered
 * together (block.c), and only then written to the streams (commit.c). So whatever refuses a tick,
 * nothing has changed. Each stage is a short loop over the seats, so the model's options are looked
 * at once a block. A tick that is late, or whose stream waits, starts or is diffuse, runs alone. */
#pragma once

#include "core/engine/history.h"
#include "core/engine/tap.h"
#include "core/reference/lanes.h"
#include "core/reference/prior.h"

typedef uint32_t seat_set; /* bit k is seat k */
_Static_assert(LANES_BLOCK <= 32, "a seat_set holds a block");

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
    size_t capacity;        /* of a block */
    uint64_t blocks;        /* so far */

    /* The block: seat k has ticks[k], and gives out[k]. */
    const filterd_tick *ticks;
    filterd_estimate *out;
    size_t seated;
    bool complete;              /* each channel is a field, and every reading is there and counts */
    seat_set refused, restarts; /* of the refused, those that a new start may cure */
    double *data[LANES_BLOCK];  /* the stream's */
    double *values[LANES_BLOCK]; /* the estimate's */
    double *y[LANES_BLOCK]; /* per channel: the readings that count. values, until one is dropped */
    int64_t age[LANES_BLOCK]; /* the stream's, after the tick */
    double *dt;
    double *own_y, *strikes; /* seats x channels; strikes are those after the tick */

    /* Only of a tick that runs alone. */
    bool starts;
    belief law; /* while it starts or is diffuse; otherwise only rank, which is 0 */

    double *variables;       /* that formulas read, for one tick */
    double *columns, *stack; /* the same for a block, and its results: rows of column_stride */
    size_t column_stride;
    double feature_work[3 * LANES_BLOCK];

    void *learned[FILTERD_ENGINES]; /* their work */
    bool has_learned;
    size_t unflushed;

    filterd_estimate *results; /* FILTERD_MAX_BATCH, and one more for replays */
    const filterd_tick *batch;
    engine_tap *tap;
    void *tap_context;

    prior_work *stationary;
    double *scratch; /* room for the coefficients, or a step and a result */
    double *nowhere; /* stands for the data and values of an empty or refused seat */
    double *widened; /* n: the variances that the latest shift added */
    double *forecasts[FILTERD_ENGINES];
    filterd_bytes undo, before_late;
};

/* An engine on a chosen kernel, so that tests can compare them. */
filterd_engine *engine_new_with(const filterd_model *model, const lanes_kernel *kernel);

/* --- admit.c --- */

/* Ticks ahead whose streams are fetched: a whole block would crowd the first cache. */
#define ADMIT_AHEAD 6

/* Seats as many of the ticks as can run together, which is none if the first must run alone. */
void admit_block(filterd_engine *engine, const filterd_tick *ticks, size_t count,
                 filterd_estimate *out);

/* Seats a tick that is not late, or deals with it at once if it waits. With restart it starts from
 * the prior. */
void admit_alone(filterd_engine *engine, const filterd_tick *tick, filterd_estimate *out,
                 bool restart);

/* Empties the seats, for these ticks and estimates. */
static inline void admit_clear(filterd_engine *engine, const filterd_tick *ticks,
                               filterd_estimate *out)
{
    engine->ticks = ticks;
    engine->out = out;
    engine->seated = engine->refused = engine->restarts = engine->law.rank = 0;
    engine->starts = engine->complete = false;
}

/* The channels of these values, into y. Returns the cause if one has no finite value. */
const char *admit_channels(filterd_engine *engine, const filterd_stream *stream,
                           const double *values, double *y);

/* Makes a reading count as missing, though the estimate still shows it. */
void admit_drop(filterd_engine *engine, size_t k, size_t channel);

/* The stream's age and dt at t, with the flags of a tick there. Neither is set with `reset`. */
static inline uint32_t admit_gap(const filterd_stream *stream, int64_t t, int64_t *age, double *dt)
{
    const filterd_model *model = stream->model;
    uint64_t gap = (uint64_t)t - (uint64_t)stream->head.filtered_at;
    uint32_t flags = 0;
    if (__builtin_expect(gap > model->longest_gap, false)) {
        gap = model->longest_gap;
        flags = FILTERD_FLAG_GAP;
    }
    if (gap > (uint64_t)(INT64_MAX - stream->head.age)) /* the stream's clock ends at 292 years */
        return FILTERD_FLAG_RESET;
    *age = stream->head.age + (int64_t)gap;
    *dt = (double)(int64_t)gap / model->unit;
    return flags;
}

static inline void admit_refuse(filterd_estimate *out, filterd_status status, const char *cause)
{
    out->status = status;
    out->cause = cause;
}

/* --- coefficients.c --- */

/* Puts the seated ticks' coefficients in their lanes, and the prior in the law of one that starts.
 * Fails those for which they cannot be had. */
void coefficients_evaluate(filterd_engine *engine);

/* The variables for formulas evaluated just after the stream's latest tick. */
void coefficients_load_variables(filterd_engine *engine, const filterd_stream *stream);

/* --- block.c --- */

/* Filters and commits the seated ticks. */
void block_run(filterd_engine *engine);

/* Admits and runs one tick that is not late. */
void block_run_alone(filterd_engine *engine, const filterd_tick *tick, filterd_estimate *out);

/* The seated ticks' laws before their readings, in the lanes. */
void block_predict(filterd_engine *engine);

/* Refuses seat k's tick for its numbers, unless it is refused already. If the stream's past may be
 * to blame it will start again instead, since every later tick would be refused too. */
void block_fail(filterd_engine *engine, size_t k, const char *cause, bool from_past);

/* --- gate.c --- */

/* Between innovate and update: drops seat k's outliers, or widens its law for a shift. Channels
 * with their bit in `diffuse` always pass. */
void gate_apply(filterd_engine *engine, size_t k, uint64_t diffuse);

/* --- commit.c --- */

/* Writes the ticks that were not refused to their streams and estimates. */
void commit_block(filterd_engine *engine);

/* Likewise the tick in seat 0, whose stream still waits for a value. */
void commit_waiting(filterd_engine *engine);

/* Completes the learned engines' part of every estimate so far. */
void commit_flush(filterd_engine *engine);

/* --- outputs.c --- */

/* The estimate's outputs, from the loaded variables and its mean. */
void outputs_evaluate(filterd_engine *engine, filterd_estimate *out);

/* After that, which alarms are on, given those that were. */
uint64_t outputs_alarms(filterd_engine *engine, const filterd_estimate *out, uint64_t before);

/* --- late.c --- */

/* Deals with a tick from before its stream's newest. */
void late_insert(filterd_engine *engine, const filterd_tick *tick, filterd_estimate *out);

/* Runs a kept tick again, on this stream, in the engine's present mode. */
void late_replay(filterd_engine *engine, filterd_stream *stream, const history_tick *kept,
                 filterd_estimate *out);

/* --- forecast.c --- */

/* Leaves in lane 0 the coefficients, step and predicted law that this tick would meet, and that law
 * in the engine's too. It changes no stream. Returns the cause of a failure. */
const char *forecast_preview(filterd_engine *engine, const filterd_tick *tick);
