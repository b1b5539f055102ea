#include "core/fit/choose.h"

#include <math.h>

#include "core/base/duration.h"
#include "core/base/memory.h"
#include "core/base/parallel.h"
#include "core/fit/column.h"

#define READINGS_BUDGET 24000 /* over all columns, which keeps the search to seconds */
#define LEAST_BUDGET 2000     /* of one column */
#define GATE_HARM 20.0        /* nats: about the cost of one dropped reading */
#define GAPS_A_UNIT 10        /* a time unit may be this many mean gaps long */

typedef struct {
    const choose_options *options;
    candidate_limits limits;
    size_t count;
    chosen_column *columns[FILTERD_MAX_CHANNELS]; /* those to model */
    filterd_series readings[FILTERD_MAX_CHANNELS];
} column_work;

static int64_t choose_time_unit(const filterd_series *series)
{
    const int64_t s = DURATION_SECOND, units[] = {1, 1000, 1000000, s, 60 * s, 3600 * s, 86400 * s};
    double gap = series_span(series) / (double)series->count;
    size_t i = COUNT_OF(units) - 1;
    while (i && (double)units[i] > GAPS_A_UNIT * gap)
        i--;
    return units[i];
}

static bool check_rows(model_choice *choice, filterd_error *error)
{
    const filterd_series *series = choice->series;
    int64_t newest = INT64_MIN;
    for (size_t i = 0; i < series->count; i++) {
        if (series->t[i] < newest && !choice->backwards++ && series->lines)
            choice->backwards_line = series->lines[i];
        newest = series->t[i] > newest ? series->t[i] : newest;
    }
    if (series->count < CANDIDATES_LEAST_READINGS)
        return filterd_fail(error, 0, "too few rows: there are %zu, and choosing a model takes %d",
                            series->count, CANDIDATES_LEAST_READINGS);
    return 3 * choice->backwards <= series->count ||
           filterd_fail(
               error, choice->backwards_line,
               "the time runs backwards here, and %zu of %zu rows are out of order. Sort "
               "them oldest first or, if the file holds several streams, give --key COLUMN",
               choice->backwards, series->count);
}

/* A column of both 0 and 1 and nothing else labels the rows, and is no measurement. */
static bool is_label(const filterd_series *series, size_t column)
{
    bool zero = false, one = false;
    for (size_t i = 0; i < series->count; i++) {
        double value = series->values[i * series->width + column];
        if (value != 0 && value != 1 && !isnan(value))
            return false;
        zero |= value == 0;
        one |= value == 1;
    }
    return zero && one;
}

/* The column's latest readings that the engine would take, as a series of their own. */
static filterd_series take_readings(const filterd_series *series, size_t column, size_t most,
                                    arena *pool)
{
    filterd_series out = {.width = 1,
                          .t = arena_alloc(pool, series->count, sizeof *out.t),
                          .values = arena_alloc(pool, series->count, sizeof *out.values),
                          .lines = arena_alloc(pool, series->count, sizeof *out.lines)};
    int64_t newest = INT64_MIN;
    for (size_t i = 0; i < series->count; i++) {
        double value = series->values[i * series->width + column];
        newest = series->t[i] > newest ? series->t[i] : newest;
        if (series->t[i] == newest && isfinite(value)) {
            out.t[out.count] = newest;
            out.lines[out.count] = series->lines ? series->lines[i] : 0;
            out.values[out.count++] = value;
        }
    }
    size_t skipped = out.count > most ? out.count - most : 0;
    out.t += skipped;
    out.values += skipped;
    out.lines += skipped;
    out.count -= skipped;
    return out;
}

static bool plan_columns(model_choice *choice, const char *const *headers, column_work *work,
                         filterd_error *error)
{
    const filterd_series *series = choice->series;
    const char **names = arena_alloc(choice->pool, series->width, sizeof *names);
    draft_name_fields(headers, series->width, choice->pool, names);
    for (size_t i = 0; i < series->width; i++) {
        chosen_column *column = &choice->columns[i];
        column->name = names[i];
        if (!work->options->every_column && is_label(series, i))
            filterd_error_set(&column->cause, 0, "it holds only 0 and 1; --fields takes it");
        else if (work->count++ < FILTERD_MAX_CHANNELS)
            work->columns[work->count - 1] = column;
    }
    if (work->count > FILTERD_MAX_CHANNELS)
        return filterd_fail(error, 0, "a model takes %d of these %zu columns; give --fields A,B",
                            FILTERD_MAX_CHANNELS, work->count);
    if (!work->count)
        return filterd_fail(error, 0, "no column is left to model: all hold only 0 and 1");
    size_t share = READINGS_BUDGET / work->count;
    for (size_t i = 0; i < work->count; i++)
        work->readings[i] =
            take_readings(series, (size_t)(work->columns[i] - choice->columns),
                          share > LEAST_BUDGET ? share : LEAST_BUDGET, choice->pool);
    work->limits = (candidate_limits){choose_time_unit(series), FILTERD_MAX_STATES / work->count,
                                      work->options->linear, work->options->for_many};
    return true;
}

static void choose_column(void *context, size_t i)
{
    column_work *work = context;
    chosen_column *column = work->columns[i];
    column->modelled = candidates_try(&work->readings[i], column->name, &work->limits,
                                      &column->candidates, &column->cause);
}

/* A gate acts on every channel, so one column's spikes must not cost another its real moves. Only
 * columns that would gain from a gate keep their count of spikes. */
static void choose_gate(const column_work *work)
{
    bool wanted = false, harms = false;
    for (size_t i = 0; i < work->count; i++) {
        candidate_list *list = &work->columns[i]->candidates;
        list->spikes = list->gate_gain > 0 ? list->spikes : 0;
        wanted |= list->spikes > 0;
        harms |= list->gate_gain < -GATE_HARM;
    }
    for (size_t i = 0; wanted && !harms && i < work->count; i++)
        work->columns[i]->candidates.field = work->columns[i]->candidates.gated;
}

/* What no stream can learn for itself must suit them all. */
static void suit_every_stream(draft_field *field, const filterd_series *series, size_t count,
                              size_t column)
{
    for (size_t k = 0; k < count; k++) {
        column_summary summary = column_summarise(&series[k], 1, column);
        if (summary.constant)
            continue;
        field->step = fmin(field->step, summary.step);
        field->variance = fmax(field->variance, summary.variance);
    }
}

bool choose_model(const filterd_series *series, size_t count, const char *const *headers,
                  const choose_options *options, model_choice *out, filterd_error *error)
{
    *out = (model_choice){.series = series, .pool = arena_new()};
    for (size_t i = 1; i < count; i++)
        out->series = series[i].count > out->series->count ? &series[i] : out->series;
    out->columns = arena_alloc(out->pool, series->width, sizeof *out->columns);
    column_work work = {.options = options};
    if (!check_rows(out, error) || !plan_columns(out, headers, &work, error))
        return false;
    parallel_for(work.count, choose_column, &work);

    choose_gate(&work);
    draft_field *fields = arena_alloc(out->pool, work.count, sizeof *fields);
    const chosen_column *failed = NULL;
    size_t modelled = 0;
    for (size_t i = 0; i < work.count; i++) {
        const chosen_column *column = work.columns[i];
        if (!column->modelled) {
            failed = failed ? failed : column;
            continue;
        }
        fields[modelled] = column->candidates.field;
        suit_every_stream(&fields[modelled++], series, options->for_many ? count : 0,
                          (size_t)(column - out->columns));
    }
    if (failed && (options->every_column || !modelled))
        return filterd_fail(error, 0, "cannot model %s: %s", failed->name, failed->cause.message);
    out->model = draft_build(fields, modelled, work.limits.time_unit);
    return true;
}

void choice_free(model_choice *choice)
{
    filterd_spec_release(choice->model.spec);
    arena_free(choice->pool);
}
