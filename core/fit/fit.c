#include "core/fit/fit.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/memory.h"
#include "core/base/progress.h"
#include "core/fit/maximise.h"

#define TOLERANCE 1e-5 /* nats: under a hundredth of a standard error */
#define SAMPLE_TOLERANCE 0.05
#define DIGITS 6
#define ROUGH_DIGITS 3
#define LEAST_RESTARTS 2
#define MOST_RESTARTS 8
#define RESTART_BUDGET 5e4 /* a restart costs about ticks x parameters^2 of it */
#define FAR_GAIN 2.0       /* nats a tick that show a start to be in the wrong units */
#define STILL_RISING 0.5   /* nats in the last round, where the search has run out of rounds */
#define SAMPLE_TICKS ((size_t)4000) /* are searched first, where a recording has many more */
#define CHANCE_GAIN 3.0   /* nats a parameter that a sample's maximum may gain on true values */
#define SAMPLE_STREAMS 16 /* share them */

/* A variance has collapsed once a reading is predicted to this share of its step or, where it has
 * none, of its size. */
#define COLLAPSED_STEP 1e-6
#define COLLAPSED_SIZE 1e-12

/* Nats by which that reading must have grown sharper, or the model was written to be that exact. */
#define COLLAPSED_GAIN 7.0

/* What one run over the ticks shows. */
typedef struct {
    const double *steps; /* per channel */
    likelihood_sum sum;
    size_t outliers;
    double sharpest; /* the largest loglik, less that of a collapsed variance */
    int sharpest_line;
} survey;

typedef struct {
    const filterd_spec *spec;
    const fit_options *options;
    fit_result *out;
    likelihood_runner *runner;

    likelihood data; /* that is being searched */
    size_t scored;   /* of its ticks, at the start */
    double best;
    survey start; /* of all the ticks */
    char status[PROGRESS_SIZE];
} fit_state;

double fit_round(double value, int digits)
{
    char text[32];
    snprintf(text, sizeof text, "%.*e", digits - 1, value);
    return strtod(text, NULL);
}

fit_result fit_result_new(const filterd_spec *spec, arena *pool)
{
    fit_result out = {.values = arena_alloc(pool, spec->param_count, sizeof(double)),
                      .params = arena_alloc(pool, spec->param_count, sizeof(fit_param)),
                      .index = arena_alloc(pool, spec->param_count, sizeof(size_t))};
    for (size_t i = 0; i < spec->param_count; i++)
        if (spec->params[i].fit && spec->params[i].min != spec->params[i].max)
            out.index[out.size++] = i;
    out.bounds = rounding_bounds_new(spec, pool);
    out.covariance = arena_alloc(pool, out.size * out.size, sizeof(double));
    return out;
}

static void objective(void *context, const double *points, size_t count, double *out)
{
    fit_state *fit = context;
    const fit_options *options = fit->options;
    size_t width = fit->spec->param_count;
    double *sets = memory_new(count * width, sizeof *sets);
    likelihood_sum *sums = memory_new(count, sizeof *sums);
    for (size_t s = 0; s < count; s++) {
        memcpy(sets + s * width, fit->out->values, width * sizeof *sets);
        for (size_t i = 0; i < fit->out->size; i++)
            sets[s * width + fit->out->index[i]] = points[s * fit->out->size + i];
    }
    likelihood_at(fit->runner, &fit->data, sets, count, sums);
    for (size_t s = 0; s < count; s++) {
        out[s] = sums[s].loglik;
        out[s] += options->log_prior ? options->log_prior(options->prior, sets + s * width) : 0;
        /* Values under which ticks are refused, or known exactly, must not gain by losing them. */
        if (sums[s].scored < fit->scored || !isfinite(out[s]))
            out[s] = -INFINITY;
        fit->best = fmax(fit->best, out[s]);
    }
    free(sets);
    free(sums);
    if (options->task)
        snprintf(fit->status, sizeof fit->status, "%s, log-likelihood %.2f", options->task,
                 fit->best);
}

static void survey_tick(void *context, const filterd_series *series, size_t tick,
                        const filterd_model_info *info, const filterd_estimate *estimate)
{
    survey *seen = context;
    const double *y = estimate->values;
    if (estimate->status != FILTERD_ACCEPTED)
        return;
    double loglik = estimate->values[info->layout.engine[FILTERD_REFERENCE].loglik];
    if (isnan(loglik))
        return;
    seen->sum.loglik += loglik;
    seen->sum.scored++;
    seen->outliers += (estimate->flags & FILTERD_FLAG_OUTLIER) != 0;
    for (size_t j = 0; j < info->channels; j++)
        if (!isnan(y[j]))
            loglik += log(fmax(fmax(COLLAPSED_STEP * seen->steps[j], COLLAPSED_SIZE * fabs(y[j])),
                               cbrt(DBL_MIN)));
    if (loglik > seen->sharpest) {
        seen->sharpest = loglik;
        seen->sharpest_line = series->lines ? series->lines[tick] : 0;
    }
}

static bool take_survey(const fit_state *fit, const likelihood *data, const double *values,
                        survey *out, filterd_error *error)
{
    *out = (survey){.steps = fit->out->bounds.steps, .sharpest = -INFINITY};
    return likelihood_visit(fit->runner, data, values, survey_tick, out, error);
}

static bool has_collapsed(const fit_state *fit, const survey *seen)
{
    return seen->sharpest > 0 && seen->sharpest > fit->start.sharpest + COLLAPSED_GAIN;
}

static bool unbounded(void *context, const double *x)
{
    const fit_state *fit = context;
    double values[FILTERD_MAX_PARAMS];
    survey seen;
    memcpy(values, fit->out->values, fit->spec->param_count * sizeof *values);
    for (size_t i = 0; i < fit->out->size; i++)
        values[fit->out->index[i]] = x[i];
    return take_survey(fit, &fit->data, values, &seen, NULL) && has_collapsed(fit, &seen);
}

/* Finds the bounds, and puts the start within them. */
static void set_up(fit_state *fit, const likelihood *data)
{
    const filterd_spec *spec = fit->spec;
    rounding_bounds *bounds = &fit->out->bounds;
    double *values = fit->out->values;
    for (size_t i = 0; i < spec->param_count; i++) {
        values[i] = fit->options->start ? fit->options->start[i] : spec->params[i].value;
        fit->out->params[i] = (fit_param){.se = NAN};
    }
    if (!fit->options->again)
        rounding_narrow(data, values, bounds);
    /* A start outside a narrowed range moves well inside it, where the search has a scale. */
    for (size_t i = 0; i < spec->param_count; i++) {
        double min = bounds->min[i], max = bounds->max[i];
        if (values[i] < min || values[i] > max)
            values[i] =
                values[i] < min ? fmin(min + fabs(min), max) : fmax(max - fabs(max) / 2, min);
    }
}

/* As few digits as keep each value within a small part of its spread. */
static void round_values(fit_state *fit, const maximise_problem *problem, double *x,
                         const double *spread)
{
    double rounded[MAXIMISE_MAX_SIZE], loglik;
    for (size_t i = 0; i < fit->out->size; i++) {
        int digits = fit->options->rough ? ROUGH_DIGITS : DIGITS;
        double allowed = spread[i] / (fit->options->rough ? 10 : 100);
        while (digits < DBL_DECIMAL_DIG && fabs(fit_round(x[i], digits) - x[i]) > allowed)
            digits++;
        const filterd_param *param = &fit->spec->params[fit->out->index[i]];
        rounded[i] = fmin(fmax(fit_round(x[i], digits), param->min), param->max);
    }
    problem->loglik(fit, rounded, 1, &loglik);
    if (isfinite(loglik))
        memcpy(x, rounded, fit->out->size * sizeof *x);
}

/* Moves the result's values to the maximum, and returns what maximise does. */
static double search(fit_state *fit, const likelihood *data, size_t scored, maximise_scan scan,
                     double rough)
{
    fit_result *out = fit->out;
    double x[MAXIMISE_MAX_SIZE], min[MAXIMISE_MAX_SIZE], max[MAXIMISE_MAX_SIZE];
    double spread[MAXIMISE_MAX_SIZE];
    for (size_t i = 0; i < fit->out->size; i++) {
        x[i] = out->values[fit->out->index[i]];
        min[i] = fit->out->bounds.min[fit->out->index[i]];
        max[i] = fit->out->bounds.max[fit->out->index[i]];
    }
    fit->data = *data;
    fit->scored = scored;
    fit->best = -INFINITY;
    /* Short recordings are the likeliest to have several peaks, and the cheapest to search. */
    double affordable = RESTART_BUDGET / (double)(scored * out->size * out->size);
    int restarts = (int)fmin(fmax(affordable, LEAST_RESTARTS), MOST_RESTARTS);
    maximise_problem problem = {
        .size = fit->out->size,
        .min = min,
        .max = max,
        .loglik = objective,
        .unbounded = unbounded,
        .context = fit,
        .tolerance = rough ? rough : TOLERANCE,
        .scan = scan,
        .far_gain = FAR_GAIN * (double)scored,
        .restarts = scan == MAXIMISE_SCAN_ALL && !fit->options->log_prior ? restarts : 0,
        .jumps = fit->spec->gate.line != 0};
    double gain = maximise(&problem, x, spread, rough ? NULL : out->covariance);
    for (size_t i = 0; i < fit->out->size; i++) {
        const filterd_param *param = &fit->spec->params[fit->out->index[i]];
        /* One that adapts by factors could never leave 0, so it starts where it hardly matters. */
        if (param->adapt && param->min == 0 && x[i] == 0)
            x[i] = fit_round(spread[i] / 10, 1);
        out->params[fit->out->index[i]] = (fit_param){
            .se = rough ? NAN : sqrt(out->covariance[i * fit->out->size + i]),
            .spread = spread[i],
            .held = (x[i] == min[i] && x[i] > param->min) || (x[i] == max[i] && x[i] < param->max)};
    }
    round_values(fit, &problem, x, spread);
    for (size_t i = 0; i < fit->out->size; i++)
        out->values[fit->out->index[i]] = x[i];
    out->converged = !gain;
    return gain;
}

/* Searches the first ticks of a long recording, and keeps their maximum as the start if it suits
 * all the ticks better. Returns whether the start is then near the maximum. */
static bool start_from_sample(fit_state *fit, const likelihood *data)
{
    filterd_series first[SAMPLE_STREAMS];
    likelihood sample = {data->spec, first,
                         data->count < SAMPLE_STREAMS ? data->count : SAMPLE_STREAMS};
    for (size_t k = 0; k < sample.count; k++) {
        first[k] = data->series[k * data->count / sample.count];
        if (first[k].count > SAMPLE_TICKS / sample.count)
            first[k].count = SAMPLE_TICKS / sample.count;
    }
    double kept[FILTERD_MAX_PARAMS], *values = fit->out->values;
    likelihood_sum sum;
    likelihood_at(fit->runner, &sample, values, 1, &sum);
    if (sum.scored < SAMPLE_TICKS / 10)
        return false;
    memcpy(kept, values, fit->spec->param_count * sizeof *kept);
    search(fit, &sample, sum.scored, MAXIMISE_SCAN_ALL, SAMPLE_TOLERANCE);
    bool was_near = fit->best - sum.loglik < CHANCE_GAIN * (double)fit->out->size;
    likelihood_at(fit->runner, data, values, 1, &sum);
    if (sum.scored >= fit->start.sum.scored && sum.loglik >= fit->start.sum.loglik)
        return true;
    memcpy(values, kept, fit->spec->param_count * sizeof *kept);
    return was_near;
}

static bool fail_collapsed(const fit_state *fit, const survey *end, filterd_error *error)
{
    const filterd_spec *spec = fit->spec;
    for (size_t i = 0; i < spec->fields.count; i++) {
        const column_summary *field = &fit->out->bounds.fields[i];
        const char *name = spec->fields.items[i].text;
        if (field->constant && field->count > 1 && !field->variance)
            return filterd_fail(error, 0,
                                "the likelihood has no maximum: `%s` is always %.15g, so it grows "
                                "without end as the noises fall to 0",
                                name, field->mean);
        if (field->repeats && field->repeats == field->ties)
            return filterd_fail(error, 0,
                                "the likelihood has no maximum: `%s` repeats at equal times (%zu "
                                "rows), so it grows without end as the noise falls to 0. Give the "
                                "noise a `min` above 0, or the model `same_time: drop`",
                                name, field->repeats);
    }
    return filterd_fail(error, 0,
                        "the likelihood has no maximum: the model can predict readings exactly, as "
                        "on line %d of the recording, so it grows without end as a variance falls "
                        "to 0. Give the noises a `min` above 0",
                        end->sharpest_line);
}

static void explain_held(const fit_state *fit)
{
    filterd_error *note = &fit->out->note;
    *note = (filterd_error){0};
    for (size_t i = 0; i < fit->spec->param_count; i++) {
        if (!fit->out->params[i].held)
            continue;
        const column_summary *field = &fit->out->bounds.fields[fit->out->bounds.cause[i]];
        const char *name = fit->spec->fields.items[fit->out->bounds.cause[i]].text;
        filterd_error_set(note, 0,
                          "%s%s`%s` is held at the noise of rounding `%s` to steps of %.6g.",
                          note->message, *note->message ? " " : "", fit->spec->params[i].name.text,
                          name, field->step);
        if (field->repeats && field->repeats == field->ties)
            filterd_error_set(note, 0,
                              "%s `%s` repeats at equal times (%zu rows), so without that bound "
                              "the likelihood has no maximum.",
                              note->message, name, field->repeats);
    }
}

static bool fit_checked(fit_state *fit, const likelihood *data, filterd_error *error)
{
    const fit_options *options = fit->options;
    const likelihood_sum *start = &fit->start.sum;
    survey end;
    if (!fit->out->size)
        return filterd_fail(error, 0,
                            "no parameter is marked for fitting; write it as "
                            "`name: {value: 1, fit: true, min: 0}`");
    if (fit->out->size > MAXIMISE_MAX_SIZE)
        return filterd_fail(error, fit->spec->params[fit->out->index[MAXIMISE_MAX_SIZE]].name.line,
                            "at most %d parameters can be fitted", MAXIMISE_MAX_SIZE);
    set_up(fit, data);
    if (!take_survey(fit, data, fit->out->values, &fit->start, error))
        return false;
    if (start->scored <= fit->out->size)
        return filterd_fail(error, 0,
                            "only %zu ticks have a likelihood at the starting values, which is too "
                            "few to fit %zu parameters; `filterctl run` shows each tick's",
                            start->scored, fit->out->size);
    if (!isfinite(start->loglik))
        return filterd_fail(error, 0,
                            "the likelihood is 0 at the starting values; try larger noises");

    bool near = options->near || (start->scored > 2 * SAMPLE_TICKS && start_from_sample(fit, data));
    maximise_scan scan = !near            ? MAXIMISE_SCAN_ALL
                         : options->rough ? MAXIMISE_SCAN_NONE
                                          : MAXIMISE_SCAN_FLAT;
    double gain = search(fit, data, start->scored, scan, options->rough);
    if (!take_survey(fit, data, fit->out->values, &end, error))
        return false;
    if (isinf(gain) || has_collapsed(fit, &end))
        return fail_collapsed(fit, &end, error);
    if (gain > STILL_RISING)
        return filterd_fail(error, 0,
                            "the likelihood may have no maximum: at %.4f it was still rising. Give "
                            "the parameters a `min` and a `max`, or fit fewer",
                            end.sum.loglik);
    fit->out->start_loglik = start->loglik;
    fit->out->loglik = end.sum.loglik;
    fit->out->scored = end.sum.scored;
    fit->out->outliers = end.outliers;
    explain_held(fit);
    return true;
}

bool fit_model(const likelihood *data, const fit_options *options, fit_result *out,
               filterd_error *error)
{
    fit_state fit = {.spec = data->spec, .options = options, .out = out};
    fit.runner = likelihood_runner_new(data->spec, LIKELIHOOD_SCORES);
    if (options->task) {
        snprintf(fit.status, sizeof fit.status, "%s", options->task);
        likelihood_runner_report(fit.runner, fit.status);
    }
    bool ok = fit_checked(&fit, data, error);
    likelihood_runner_free(fit.runner);
    return ok;
}
