/* Maximum likelihood for the parameters that a model marks `fit: true`. */
#pragma once

#include "core/base/arena.h"
#include "core/fit/rounding.h"

typedef struct {
    const double *start; /* a value for each parameter; NULL takes the spec's */
    bool near;           /* the start has the right orders of magnitude */
    bool again;          /* the result is of an earlier fit to the same data, whose bounds hold */
    double rough; /* if not 0: nats to which it is enough to get, with few digits and no errors */

    /* Added to the log-likelihood during the search; may be NULL. */
    double (*log_prior)(const void *prior, const double *values);
    const void *prior;
    const char *task; /* names the fit in reports of progress; with NULL it makes none */
} fit_options;

typedef struct {
    double se;     /* NaN if fixed, at a bound, or not determined */
    double spread; /* about how far the value alone can move for a loss of half a nat */
    bool held;     /* at the least noise that the readings' rounding allows */
} fit_param;

typedef struct {
    double *values; /* of every parameter; fitted ones are rounded for print */
    fit_param *params;
    size_t size, *index; /* the parameters that are fitted */
    double *covariance;  /* of their estimates: size x size, with NaN where there is no se */
    rounding_bounds bounds;
    double loglik, start_loglik;
    size_t scored, outliers; /* ticks in the likelihood; those of them that the gate drops from */
    bool converged;
    filterd_error note; /* why a parameter is held; or empty */
} fit_result;

/* With room for the spec's parameters. */
fit_result fit_result_new(const filterd_spec *spec, arena *pool);

/* Fits one set of values to all the series together. Fails, with the cause, where the likelihood
 * has no maximum. An error may have a line of the model. */
bool fit_model(const likelihood *data, const fit_options *options, fit_result *out,
               filterd_error *error);

/* To that many significant digits. */
double fit_round(double value, int digits);
