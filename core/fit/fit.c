#include "core/fit/fit.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/fit/maximise.h"

#define TOLERANCE 1e-5 /* nats: under a hundredth of a standard error */
#define ROUGH_TOLERANCE 0.05
#define DIGITS 6
#define ROUGH_DIGITS 3
#define GATE_ROUNDS 5 /* of fitting and gating in turn; two usually settle it */

typedef struct {
    const fit_options *options;
    likelihood *data;
    fit_result *out;
    size_t size, index[MAXIMISE_MAX_SIZE]; /* the fitted parameters */
    double min[MAXIMISE_MAX_SIZE], max[MAXIMISE_MAX_SIZE];
    double best;
} fit_state;

double fit_round(double value, int digits)
{
    char text[32];
    snprintf(text, sizeof text, "%.*e", digits - 1, value);
    return strtod(text, NULL);
}

static double loglik_of(void *context, const double *x)
{
    fit_state *fit = context;
    likelihood_sum sum;
    for (size_t i = 0; i < fit->size; i++)
        fit->out->values[fit->index[i]] = x[i];
    /* Values under which ticks are refused, or known exactly, must not gain by leaving them out. */
    bool possible = likelihood_at(fit->data, fit->out->values, NULL, NULL, &sum, NULL) &&
                    sum.scored >= fit->out->scored && isfinite(sum.loglik);
    double value = possible ? sum.loglik : -INFINITY;
    fit->best = fmax(fit->best, value);
    fit->out->evaluations++;
    if (fit->options->progress)
        fit->options->progress(fit->options->context, fit->out->evaluations, fit->best);
    return value;
}

static bool list_fitted(fit_state *fit, const filterd_spec *spec, filterd_error *error)
{
    for (size_t i = 0; i < spec->param_count; i++) {
        const filterd_param *param = &spec->params[i];
        fit->out->values[i] = fit->options->start ? fit->options->start[i] : param->value;
        fit->out->se[i] = NAN;
        if (!param->fit || param->min == param->max)
            continue;
        if (fit->size == MAXIMISE_MAX_SIZE)
            return filterd_fail(error, param->name.line, "at most %d parameters can be fitted",
                                MAXIMISE_MAX_SIZE);
        fit->min[fit->size] = param->min;
        fit->max[fit->size] = param->max;
        fit->index[fit->size++] = i;
    }
    return fit->size || filterd_fail(error, 0,
                                     "no parameter is marked for fitting; write it as "
                                     "`name: {value: 1, fit: true, min: 0}`");
}

/* Sets the result's loglik and count of ticks from its values. */
static bool score(fit_state *fit, filterd_error *error)
{
    likelihood_sum sum;
    if (!likelihood_at(fit->data, fit->out->values, NULL, NULL, &sum, error))
        return false;
    fit->out->scored = sum.scored;
    fit->best = fit->out->loglik = sum.loglik;
    if (sum.scored <= fit->size)
        return filterd_fail(error, 0,
                            "only %zu ticks have a likelihood at the starting values, which is too "
                            "few to fit %zu parameters; `filterctl run` shows each tick's",
                            sum.scored, fit->size);
    return isfinite(sum.loglik) ||
           filterd_fail(error, 0, "the likelihood is 0 at the starting values; try larger noises");
}

/* As few digits as keep each value within a hundredth of its spread. */
static void round_values(fit_state *fit, double *x, const double *spread)
{
    double rounded[MAXIMISE_MAX_SIZE];
    for (size_t i = 0; i < fit->size; i++) {
        int digits = fit->options->rough ? ROUGH_DIGITS : DIGITS;
        double allowed = spread[i] / (fit->options->rough ? 10 : 100);
        while (digits < DBL_DECIMAL_DIG && fabs(fit_round(x[i], digits) - x[i]) > allowed)
            digits++;
        rounded[i] = fmin(fmax(fit_round(x[i], digits), fit->min[i]), fit->max[i]);
    }
    if (!isfinite(loglik_of(fit, rounded)))
        loglik_of(fit, x);
}

static bool fit_once(fit_state *fit, filterd_error *error)
{
    bool rough = fit->options->rough;
    double x[MAXIMISE_MAX_SIZE], spread[MAXIMISE_MAX_SIZE], se[MAXIMISE_MAX_SIZE];
    for (size_t i = 0; i < fit->size; i++)
        x[i] = fit->out->values[fit->index[i]];
    maximise_problem problem = {fit->size, fit->min, fit->max,
                                loglik_of, fit,      rough ? ROUGH_TOLERANCE : TOLERANCE};
    fit->out->converged = maximise(&problem, x, spread, rough ? NULL : se);
    for (size_t i = 0; !rough && i < fit->size; i++)
        fit->out->se[fit->index[i]] = se[i];
    round_values(fit, x, spread);
    return score(fit, error);
}

bool fit_model(const filterd_spec *spec, const filterd_series *series, size_t count,
               const fit_options *options, fit_result *out, filterd_error *error)
{
    memset(out, 0, sizeof *out);
    fit_state fit = {.options = options, .out = out, .data = likelihood_new(spec, series, count)};
    bool ok = list_fitted(&fit, spec, error) && score(&fit, error);
    out->start_loglik = out->loglik;
    ok = ok && fit_once(&fit, error);
    for (int round = 0; ok && spec->gate.line && round < GATE_ROUNDS; round++) {
        bool changed;
        out->outliers = likelihood_drop_outliers(fit.data, out->values, &changed);
        if (!changed)
            break;
        ok = score(&fit, error) && fit_once(&fit, error);
    }
    likelihood_free(fit.data);
    return ok;
}
