#include "core/learn/forecasts.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/duration.h"
#include "core/base/memory.h"
#include "core/base/progress.h"
#include "core/engine/engine.h"
#include "core/learn/moments.h"
#include "core/learn/replay.h"

#define HOUR (3600 * DURATION_SECOND)
#define SEASONS 4
#define SEASON_SLACK 0.05 /* of a season, by which its reading may be too old */
#define NORMAL_95 1.959963984540054

typedef struct {
    running_moments size, square, covered;
} error_sums;

/* One stream's readings: count x channels, NaN where missing, refused or late. */
typedef struct {
    const filterd_series *series;
    size_t channels;
    double *y;
    int64_t *newest; /* per tick: the stream's time after it, which never falls */
} reading_table;

typedef struct {
    const filterd_model *model;
    filterd_engine *engine;
    size_t skip;
    int64_t horizon, seasons[SEASONS];
    /* From FORECAST_LAST_SEASON on, one for each of the seasons. */
    error_sums sums[FILTERD_MAX_CHANNELS][FORECAST_LAST_SEASON + SEASONS];
} backtest;

static void add_error(error_sums *sums, double error, double variance)
{
    moments_add(&sums->size, fabs(error));
    moments_add(&sums->square, error * error);
    if (!isnan(error + variance))
        moments_add(&sums->covered, fabs(error) <= NORMAL_95 * sqrt(variance));
}

static void keep_readings(void *context, size_t i, const filterd_estimate *estimate)
{
    reading_table *table = context;
    int64_t before = i ? table->newest[i - 1] : INT64_MIN, t = table->series->t[i];
    bool counts = estimate->status == FILTERD_ACCEPTED && t >= before;
    table->newest[i] = counts ? t : before;
    for (size_t j = 0; j < table->channels; j++)
        table->y[i * table->channels + j] = counts ? estimate->values[j] : NAN;
}

/* How many of the first `end` ticks are at least `age` older than tick `end`. */
static size_t ticks_older(const reading_table *table, size_t end, uint64_t age)
{
    size_t low = 0, high = end;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if ((uint64_t)table->newest[end] - (uint64_t)table->newest[middle] >= age)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void score_seasons(backtest *test, const reading_table *table, size_t i)
{
    for (size_t s = 0; s < SEASONS && test->seasons[s]; s++) {
        uint64_t season = (uint64_t)test->seasons[s];
        uint64_t age = ((uint64_t)test->horizon + season - 1) / season * season;
        size_t older = ticks_older(table, i, age);
        if (!older || (double)((uint64_t)table->newest[i] - (uint64_t)table->newest[older - 1] -
                               age) > SEASON_SLACK * (double)season)
            continue;
        for (size_t j = 0, m = table->channels; j < m; j++)
            add_error(&test->sums[j][FORECAST_LAST_SEASON + s],
                      table->y[i * m + j] - table->y[(older - 1) * m + j], NAN);
    }
}

/* A second stream follows the first a horizon behind, and forecasts each of its readings. */
static void score_stream(backtest *test, const reading_table *table)
{
    const filterd_series *series = table->series;
    filterd_stream *behind = filterd_stream_new(test->model, series->key);
    if (!behind)
        abort();
    size_t m = table->channels, ran = 0;
    double last[FILTERD_MAX_CHANNELS];
    for (size_t j = 0; j < m; j++)
        last[j] = NAN;
    for (size_t i = test->skip; i < series->count; i++) {
        PROGRESS("forecasting, %d%% of a stream", progress_percent(i, series->count));
        for (size_t older = ticks_older(table, i, (uint64_t)test->horizon); ran < older; ran++) {
            filterd_tick tick = {behind, series->t[ran], series->values + ran * series->width};
            filterd_engine_run(test->engine, &tick, 1);
            for (size_t j = 0; j < m; j++)
                last[j] = isnan(table->y[ran * m + j]) ? last[j] : table->y[ran * m + j];
        }
        filterd_forecast laws[FILTERD_ENGINES];
        int64_t ahead =
            (int64_t)((uint64_t)table->newest[i] - (uint64_t)filterd_stream_time(behind));
        if (!filterd_engine_forecast(test->engine, behind, ahead, laws, NULL))
            continue;
        for (size_t j = 0; j < m; j++) {
            double y = table->y[i * m + j];
            for (size_t kind = 0; kind < FILTERD_ENGINES; kind++)
                if (laws[kind].mean)
                    add_error(&test->sums[j][kind], y - laws[kind].y_mean[j],
                              laws[kind].y_cov[j * m + j]);
            add_error(&test->sums[j][FORECAST_LAST_VALUE], y - last[j], NAN);
        }
        score_seasons(test, table, i);
    }
    filterd_stream_free(behind);
}

static forecast_error summarise(const error_sums *sums)
{
    return (forecast_error){(size_t)sums->size.count, sums->size.mean, sqrt(sums->square.mean),
                            moments_mean(&sums->covered)};
}

void score_forecasts(const filterd_model *model, const filterd_series *series, size_t count,
                     size_t skip, int64_t horizon, int64_t season, forecast_score *out)
{
    static const int64_t calendar[SEASONS] = {HOUR, HOUR * 24, HOUR * 24 * 7, HOUR * 24 * 7 * 52};
    size_t m = filterd_model_describe(model)->channels;
    backtest test = {model, filterd_engine_new(model), skip, horizon, .seasons = {season}};
    if (!season)
        memcpy(test.seasons, calendar, sizeof calendar);
    for (const filterd_series *s = series; s < series + count; s++) {
        reading_table table = {s, m, memory_new(s->count * m, sizeof(double)),
                               memory_new(s->count, sizeof(int64_t))};
        learn_replay(test.engine, model, s,
                     &(replay_listener){.result = keep_readings, .context = &table});
        score_stream(&test, &table);
        free(table.y);
        free(table.newest);
    }
    filterd_engine_free(test.engine);

    *out = (forecast_score){.horizon = horizon};
    for (size_t j = 0; j < m; j++) {
        forecast_error *errors = out->errors[j], *best = &errors[FORECAST_LAST_SEASON];
        for (size_t k = 0; k < FORECAST_LAST_SEASON; k++)
            errors[k] = summarise(&test.sums[j][k]);
        /* A season of the calendar must reach at least half of the readings, to be compared. */
        for (size_t s = 0; s < SEASONS; s++) {
            forecast_error error = summarise(&test.sums[j][FORECAST_LAST_SEASON + s]);
            if (error.count && (season || 2 * error.count >= errors[FORECAST_LAST_VALUE].count) &&
                (!best->count || error.mae < best->mae)) {
                *best = error;
                out->season[j] = test.seasons[s];
            }
        }
    }
}
