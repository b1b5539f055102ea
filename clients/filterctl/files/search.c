#include "clients/filterctl/files/search.h"

#include <math.h>
#include <stdlib.h>

#include "core/base/duration.h"
#include "core/base/memory.h"
#include "core/fit/fit.h"
#include "proto/model/spec_yaml.h"

#define TRAINING_SHARE 0.7
#define READINGS_BUDGET 24000 /* over all columns, which keeps the search to seconds */
#define LEAST_BUDGET 2000     /* of one column */
#define NATS_A_PARAMETER 2.0  /* that a larger model must gain, or the gain may be luck */
#define GAPS_A_UNIT 10        /* a time unit may be this many mean gaps long */

typedef struct {
    const search_plan *plan;
    search_report *report;
    filterd_series all, training;
    double *residuals; /* of the latest trial, per reading */
    double held_out;
    size_t scored;
    fit_result fit;
} column_search;

static double span_of(const filterd_series *series)
{
    int64_t first = series->t[0], last = first;
    for (size_t i = 0; i < series->count; i++)
        last = series->t[i] > last ? series->t[i] : last;
    return (double)((uint64_t)last - (uint64_t)first);
}

search_plan search_plan_for(const filterd_series *series, size_t columns, bool linear)
{
    static const char *const units[] = {"1ns", "1us", "1ms", "1s", "1min", "1h", "1d"};
    double gap = span_of(series) / (double)series->count;
    size_t share = READINGS_BUDGET / columns;
    search_plan plan = {units[0], 1, share > LEAST_BUDGET ? share : LEAST_BUDGET,
                        FILTERD_MAX_STATES / columns, linear};
    int64_t unit;
    for (size_t i = 0; i < COUNT_OF(units); i++)
        if (duration_parse(units[i], 0, &unit) && (double)unit <= GAPS_A_UNIT * gap) {
            plan.time_unit = units[i];
            plan.unit = unit;
        }
    return plan;
}

/* The column's latest readings that `run` would take, as a series of their own. */
static filterd_series take_readings(const filterd_series *series, size_t column, size_t most,
                                    arena *pool)
{
    filterd_series out = {.width = 1,
                          .t = arena_alloc(pool, series->count, sizeof *out.t),
                          .values = arena_alloc(pool, series->count, sizeof *out.values)};
    int64_t newest = INT64_MIN;
    for (size_t i = 0; i < series->count; i++) {
        double value = series->values[i * series->width + column];
        newest = series->t[i] > newest ? series->t[i] : newest;
        if (series->t[i] == newest && isfinite(value)) {
            out.t[out.count] = newest;
            out.values[out.count++] = value;
        }
    }
    size_t skipped = out.count > most ? out.count - most : 0;
    out.t += skipped;
    out.values += skipped;
    out.count -= skipped;
    return out;
}

/* Starting values and bounds for every kind of model, from the sizes of the readings' steps. */
static bool guess(const column_search *search, draft_field *field, filterd_error *error)
{
    const double *y = search->all.values;
    size_t count = search->all.count;
    if (count < SEARCH_LEAST_READINGS)
        return filterd_fail(error, 0, "it has %zu readings, and choosing a model takes %d", count,
                            SEARCH_LEAST_READINGS);
    double n = (double)count, mean = 0, variance = 0, steps = 0, resolution = INFINITY;
    for (size_t i = 0; i < count; i++)
        mean += y[i] / n;
    for (size_t i = 0; i < count; i++) {
        double step = i ? fabs(y[i] - y[i - 1]) : 0;
        variance += (y[i] - mean) * (y[i] - mean) / n;
        steps += step * step / n;
        resolution = step ? fmin(resolution, step) : resolution;
    }
    double gap = span_of(&search->all) / (double)search->plan->unit / (n - 1);
    if (isinf(resolution))
        return filterd_fail(error, 0, "it is constant, always %.15g", y[0]);
    if (!gap)
        return filterd_fail(error, 0, "all its readings have the same time");
    if (!isnormal(steps) || !isnormal(variance))
        return filterd_fail(error, 0, "its values are too large or too small to square");

    /* Without this floor, runs of equal readings would have an unbounded likelihood. */
    field->least[DRAFT_NOISE] = fit_round(resolution / sqrt(12), 2);
    field->least[DRAFT_MEMORY] = field->least[DRAFT_WINDOW] = fit_round(gap / 100, 1);
    field->variance = variance;
    double *value = field->values, drift = sqrt(steps / gap / 2);
    value[DRAFT_NOISE] = fmax(sqrt(steps) / 2, 2 * field->least[DRAFT_NOISE]);
    value[DRAFT_DRIFT] = drift;
    value[DRAFT_BEND] = drift / gap / 30;
    value[DRAFT_MEAN] = mean;
    value[DRAFT_MEMORY] = fmax(2 * gap * variance / steps, gap);
    value[DRAFT_GAIN] = 0.4;
    value[DRAFT_WINDOW] = 3 * gap;
    value[DRAFT_CHANGE] = drift / 30;
    return true;
}

static void score_tick(void *context, const filterd_series *series, size_t tick,
                       const filterd_layout *layout, const filterd_estimate *estimate)
{
    (void)series;
    column_search *search = context;
    const filterd_engine_layout *at = &layout->engine[FILTERD_REFERENCE];
    search->residuals[tick] = NAN;
    if (estimate->status != FILTERD_ACCEPTED || isnan(estimate->values[at->loglik]))
        return;
    search->residuals[tick] =
        copysign(sqrt(estimate->values[at->nis]), estimate->values[at->innovation]);
    if (tick >= search->training.count) {
        search->held_out += estimate->values[at->loglik];
        search->scored++;
    }
}

/* Fits the field's values to the series. Returns the loglik of the held-out readings. */
static double fit_field(column_search *search, draft_field *field, const filterd_series *series)
{
    filterd_bytes text = {0};
    draft_write(&(draft){search->plan->time_unit, 1, field}, &text);
    filterd_spec *spec = filterd_spec_read(text.data, text.size, NULL);
    filterd_bytes_free(&text);
    search->held_out = 0;
    search->scored = 0;
    if (spec && fit_model(spec, series, 1, &(fit_options){.rough = true}, &search->fit, NULL)) {
        for (size_t param = 0, i = 0; param < DRAFT_PARAMS; param++)
            if (draft_uses(field, (draft_param)param))
                field->values[param] = search->fit.values[i++];
        likelihood *data = likelihood_new(spec, &search->all, 1);
        likelihood_at(data, search->fit.values, score_tick, search, &(likelihood_sum){0}, NULL);
        likelihood_free(data);
    }
    filterd_spec_release(spec);
    return search->scored == search->report->held_out ? search->held_out : -INFINITY;
}

static double merit(const search_report *report, size_t trial)
{
    const draft_field *field = &report->trials[trial].field;
    size_t size = draft_states(field) - 1;
    for (draft_param param = 0; param < DRAFT_PARAMS; param++)
        size += draft_uses(field, param);
    return report->trials[trial].loglik - NATS_A_PARAMETER * (double)size;
}

static void try_field(column_search *search, draft_field field)
{
    search_report *report = search->report;
    if (draft_states(&field) > search->plan->most_states)
        return;
    size_t trial = report->count++;
    report->trials[trial].loglik = fit_field(search, &field, &search->training);
    report->trials[trial].field = field;
    if (merit(report, trial) > merit(report, report->chosen))
        report->chosen = trial;
}

static draft_field with_season(const column_search *search, draft_field field, season cycle)
{
    field.cycle = cycle;
    field.values[DRAFT_PERIOD] = cycle.period / (double)search->plan->unit;
    field.least[DRAFT_PERIOD] = fit_round(field.values[DRAFT_PERIOD] / 2, 1);
    /* Drop the highest harmonics until it fits beside a trend. */
    for (unsigned k = SEASON_MAX_HARMONIC;
         k > 1 && draft_states(&field) >= search->plan->most_states;)
        field.cycle.harmonics &= ~(1U << --k);
    return field;
}

/* Seasons are tried on a plain level, and the best, if it helps there, on the other kinds. */
static void try_all(column_search *search, draft_field field)
{
    const search_report *report = search->report;
    season cycles[SEASON_MAX_FOUND];
    try_field(search, field);
    size_t found =
        isfinite(report->trials[0].loglik)
            ? season_find(search->all.t, search->residuals, search->training.count, cycles)
            : 0;
    for (field.kind = DRAFT_TREND; field.kind < DRAFT_KINDS; field.kind++)
        if (field.kind != DRAFT_VOLATILITY || !search->plan->linear)
            try_field(search, field);

    size_t best = report->count;
    field.kind = DRAFT_LEVEL;
    for (size_t i = 0; i < found; i++)
        try_field(search, with_season(search, field, cycles[i]));
    for (size_t i = best; i < report->count; i++)
        best = merit(report, i) > merit(report, best) ? i : best;
    if (best == report->count || merit(report, best) <= merit(report, 0))
        return;
    field = with_season(search, field, report->trials[best].field.cycle);
    field.values[DRAFT_PERIOD] = report->trials[best].field.values[DRAFT_PERIOD];
    for (field.kind = DRAFT_TREND; field.kind <= DRAFT_REVERTING; field.kind++)
        try_field(search, field);
}

bool search_column(const filterd_series *series, size_t column, const search_plan *plan,
                   draft_field *field, search_report *report, filterd_error *error)
{
    arena *pool = arena_new();
    column_search search = {.plan = plan, .report = report};
    search.all = search.training = take_readings(series, column, plan->most_readings, pool);
    search.training.count = (size_t)(TRAINING_SHARE * (double)search.all.count);
    search.residuals = arena_alloc(pool, search.all.count, sizeof *search.residuals);
    *report = (search_report){.readings = search.all.count,
                              .held_out = search.all.count - search.training.count};
    bool ok = guess(&search, field, error);
    if (ok) {
        try_all(&search, *field);
        ok = isfinite(report->trials[report->chosen].loglik) ||
             filterd_fail(error, 0, "none of the models could be fitted to it");
    }
    if (ok) {
        *field = report->trials[report->chosen].field;
        fit_field(&search, field, &search.all);
    }
    arena_free(pool);
    return ok;
}

bool search_linear_model(const filterd_series *series, const char *const *names,
                         filterd_bytes *yaml, filterd_error *error)
{
    arena *pool = arena_new();
    search_plan plan = search_plan_for(series, series->width, true);
    search_report report;
    draft model = {plan.time_unit, series->width,
                   arena_alloc(pool, series->width, sizeof(draft_field))};
    const char **fields = arena_alloc(pool, series->width, sizeof *fields);
    draft_name_fields(names, series->width, pool, fields);
    bool ok = true;
    for (size_t i = 0; ok && i < series->width; i++) {
        model.fields[i].name = fields[i];
        ok = search_column(series, i, &plan, &model.fields[i], &report, error) ||
             filterd_fail(error, 0, "%s: %s", names[i], error->message);
    }
    if (ok)
        draft_write(&model, yaml);
    arena_free(pool);
    return ok;
}
