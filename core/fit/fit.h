/* Maximum likelihood for the parameters that a model marks `fit: true`. */
#pragma once

#include "core/fit/likelihood.h"

typedef struct {
    const double *start; /* a value for each parameter; NULL takes the spec's */
    bool rough; /* to compare models: a looser tolerance, fewer digits and no standard errors */

    /* Called after each evaluation of the likelihood, with the best so far; may be NULL. */
    void (*progress)(void *context, size_t evaluations, double loglik);
    void *context;
} fit_options;

typedef struct {
    double values[FILTERD_MAX_PARAMS]; /* of every parameter; fitted ones are rounded for print */
    double se[FILTERD_MAX_PARAMS];     /* NaN if fixed, at a bound, or not determined */
    double loglik, start_loglik;
    size_t scored, outliers; /* ticks in the likelihood; ticks that the model's gate left out */
    size_t evaluations;
    bool converged;
} fit_result;

/* Fits one set of values to all the series together. An error may have a line of the model. */
bool fit_model(const filterd_spec *spec, const filterd_series *series, size_t count,
               const fit_options *options, fit_result *out, filterd_error *error);

/* To that many significant digits. */
double fit_round(double value, int digits);
