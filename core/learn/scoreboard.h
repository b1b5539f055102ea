/* Keeps the estimates of a run, and scores each engine beside a plain baseline. */
#pragma once

#include "core/fit/series.h"
#include "core/model/model.h"

#define SCORE_LAGS 5     /* of the innovations' autocorrelation */
#define SCORE_READINGS 8 /* that the linear baseline sees */

typedef struct {
    int64_t t;
    uint32_t flags;
    bool fault; /* the recording marks one here */
    uint64_t alarms;
    size_t stream;
} scored_tick;

/* A row is an estimate's values, a label for each state, and for each of the latest readings the
 * channels' values. What is unknown is NaN. */
typedef struct {
    const filterd_model_info *info;
    size_t count, capacity, streams, refused;
    size_t labels_at, readings_at, readings, width;
    scored_tick *ticks;
    double *rows;
} scoreboard;

scoreboard scoreboard_new(const filterd_model *model);
void scoreboard_free(scoreboard *board);

/* Runs a stream, and keeps all but its first `skip` ticks. A series that is wider than the model's
 * fields has labels after them, and after those may mark faults by any number but 0. False if
 * memory runs out. */
bool scoreboard_run(scoreboard *board, const filterd_model *model, const filterd_series *series,
                    size_t skip);

static inline const double *scoreboard_row(const scoreboard *board, size_t i)
{
    return board->rows + i * board->width;
}

/* In each part, `ticks` is 0 where it does not apply. */
typedef struct {
    struct {
        size_t ticks;
        double mean, p99, worst; /* W2 */
        double deviation;        /* the root of the mean trace of the reference's covariance */
    } distance;
    struct {
        size_t ticks;
        double rmse, loglik, coverage; /* of each state's own 95% interval */
    } labels;
    struct {
        size_t ticks;
        double loglik;
        double nis;                   /* for each predicted channel; 1 if calibrated */
        double coverage;              /* of the 95% region; NaN for the baseline, like the rest */
        double beyond_99, beyond_999; /* shares outside the 99% and the 99.9% region */
        double autocorrelation[FILTERD_MAX_CHANNELS][SCORE_LAGS];
    } readings;
} engine_score;

void score_engine(const scoreboard *board, filterd_engine_kind kind, engine_score *out);

/* For states: least squares on the latest readings, with one covariance for all ticks. For
 * readings: the one before, likewise. Both are fitted to the very ticks that are scored. */
void score_baseline(const scoreboard *board, engine_score *out);

/* Runs a bootstrap particle filter of the board's model over the streams that the board has seen,
 * and scores it on their true states. */
bool score_particles(const scoreboard *board, size_t particles, const filterd_series *series,
                     size_t count, size_t skip, engine_score *out, filterd_error *error);
