/* The inside of an engine, for core alone.
 *
 * A block of consecutive ticks, each of another stream, is admitted to seats (admit.c), filtered
 * together, and only then written to the streams (commit.c). So whatever refuses a tick, nothing
 * has changed. Each stage is a short loop over the seats, so the model's options are looked at once
 * a block. A tick that is late or `careful`, or whose stream waits or starts, runs alone. */
#pragma once

#include "core/engine/adapt.h"
#include "core/engine/adapter.h"
#include "core/engine/history.h"
#include "core/engine/serving.h"
#include "core/engine/tap.h"

typedef enum {
    RUN_LIVE,
    RUN_REPLAY,      /* no tap and no history */
    RUN_REPLAY_QUIET /* and no estimate is wanted */
} engine_mode;

/* A stream's late ticks in one batch, while their estimates wait for it to catch up. */
typedef struct {
    filterd_stream *stream, *copy;
    size_t position;    /* in the history: the copy has had the ticks before it */
    size_t first, last; /* in the batch */
} late_backlog;

struct filterd_engine {
    filter_block block;        /* first, so that block->load finds the engine */
    const filterd_tick *given; /* seat k's is given[k] */
    const filterd_tick *ticks; /* the same, without the values that are out of range */
    filterd_tick screened[FILTER_BLOCK];
    double *screened_values;
    double *no_values; /* a NaN for each field */

    const filterd_model *model;
    arena *pool;
    engine_mode mode;
    size_t capacity; /* of a block */
    uint64_t blocks; /* so far */

    void *work[FILTERD_ENGINES]; /* of each filter that the model has */
    bool defers;                 /* some filter completes its estimates only at a flush */
    size_t unflushed;
    shadow_runner *shadows; /* NULL unless the model adapts */
    adapter *adapters[2];   /* for a block of one, and of more */
    bool learns;            /* it has them, and does not hold the parameters */

    double *variables; /* that formulas read, for one tick */
    double feature_work[3 * FILTER_BLOCK];
    double *earlier_means; /* seats x states, if a feature follows a state */

    filterd_estimate *results; /* FILTERD_MAX_BATCH, and two more for replays */
    const filterd_tick *batch;
    filterd_estimate *batch_results;
    engine_tap *tap;
    void *tap_context;

    double reference_ns, learned_ns; /* about what a usual tick costs */
    bool may_be_dear;                /* a block of usual ticks may take a millisecond */
    uint64_t
        put_off; /* in `block`, marks the streams whose ticks are put off; 0 if there is none */

    double *w2_work;
    double *forecasts[FILTERD_ENGINES];
    double *sweep_room; /* NULL until the first sweep */
    size_t swept;       /* ticks, by the latest */
    size_t backlog_count;
    late_backlog backlogs[FILTERD_MAX_BATCH];
};

static inline const filter_methods *engine_methods(const filterd_engine *engine, size_t kind)
{
    return engine->model->filters[kind]->methods;
}

static inline adapter *engine_adapter(const filterd_engine *engine)
{
    return engine->adapters[engine->block.count > 1];
}

/* --- admit.c --- */

/* Ticks ahead whose streams are fetched: a whole block would crowd the first cache. */
#define ADMIT_AHEAD 6

/* Seats as many of the ticks as can run together, which is none if the first must run alone. */
void admit_block(filterd_engine *engine, const filterd_tick *ticks, size_t count,
                 filterd_estimate *out);

typedef enum {
    ADMIT_USUAL,
    ADMIT_CAREFUL,
    ADMIT_RESTART /* from the prior */
} admit_kind;

/* Seats a tick that is not late, unless it is refused or its stream still waits. Returns whether it
 * waits, in which case its channels are in the estimate. */
bool admit_alone(filterd_engine *engine, const filterd_tick *tick, filterd_estimate *out,
                 admit_kind kind);

/* Seats a tick that will not be committed, to forecast or draw it. The estimate needs room for the
 * channels. Returns the cause of a failure. */
const char *admit_preview(filterd_engine *engine, const filterd_tick *tick, filterd_estimate *out);

/* The channels of these values, into y. Returns the cause if one has no finite value. */
const char *admit_channels(filterd_engine *engine, const filterd_stream *stream,
                           const double *values, double *y);

static inline void admit_refuse(filterd_estimate *out, filterd_status status, const char *cause)
{
    out->status = status;
    out->cause = cause;
}

/* --- variables.c --- */

/* The engine's block->load. */
void variables_load_column(const filter_block *block, size_t slot, bool now, double *column);

/* The variables for formulas evaluated just after the stream's latest tick. */
void variables_load(filterd_engine *engine, const filterd_stream *stream);

/* --- rounding.c --- */

/* For seat k: that entry of the packed covariance which `resolution` adds to R. */
double rounding_covariance(const filterd_engine *engine, size_t k, size_t entry);

/* --- block.c --- */

/* Filters and commits the seated ticks. */
void block_run(filterd_engine *engine);

/* Admits and runs one tick that is not late. */
void block_run_alone(filterd_engine *engine, const filterd_tick *tick, filterd_estimate *out);

#define BYTE_NS 0.25 /* to move one */

/* Works out what ticks cost, and cuts the capacity if that is much. */
void block_weigh(filterd_engine *engine);

/* --- commit.c --- */

/* Writes the ticks that were not refused to their streams and estimates. */
void commit_block(filterd_engine *engine);

/* Likewise the tick in seat 0, whose stream still waits for a value. */
void commit_waiting(filterd_engine *engine);

/* Completes every estimate so far. */
void commit_flush(filterd_engine *engine);

/* --- features.c --- */

/* For seats that were all accepted, before their channels' last values and their laws move on. */
void features_advance(filterd_engine *engine, size_t from, size_t to);

/* The features of states, once the reference has committed. */
void features_follow_states(filterd_engine *engine);

/* --- outputs.c --- */

/* The estimate's outputs, from the loaded variables and its mean, or with `spilled` the reference's
 * own. */
void outputs_evaluate(filterd_engine *engine, filterd_estimate *out, bool spilled);

/* After that, which alarms are on, given those that were. The stream notes how long each `when`
 * has held, unless the estimate is a late tick's. */
uint64_t outputs_alarms(filterd_engine *engine, filterd_stream *stream, const filterd_estimate *out,
                        uint64_t before);

/* --- late.c --- */

/* Deals with a tick of the batch that is before its stream's newest. It may leave a backlog open.
 */
void late_insert(filterd_engine *engine, const filterd_tick *tick, filterd_estimate *out);

/* Closes the stream's backlog, if it has one. Only then may it take a tick that is not late. */
void late_catch_up(filterd_engine *engine, const filterd_stream *stream);

/* Runs a kept tick again, on this stream, in the engine's present mode. */
void late_replay(filterd_engine *engine, filterd_stream *stream, const history_tick *kept,
                 filterd_estimate *out);
