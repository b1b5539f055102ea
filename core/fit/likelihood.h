/* The log-likelihood of recorded streams under a model, as a function of its parameters. */
#pragma once

#include "core/fit/series.h"
#include "core/model/model.h"

/* A model and its data, all borrowed. A stream keeps its own values (NAME.params.csv) of the
 * parameters that are not marked for fitting. */
typedef struct {
    const filterd_spec *spec;
    const filterd_series *series;
    size_t count;
} likelihood;

typedef struct {
    double loglik; /* -INFINITY if the values make no model */
    size_t scored; /* ticks that have a loglik */
} likelihood_sum;

/* `sets` is count x the spec's parameters. The sets run side by side in the engine's SIMD lanes, so
 * several cost little more than one. */
void likelihood_at(const likelihood *data, const double *sets, size_t count, likelihood_sum *out);

/* Sees each tick's result, refusals included. */
typedef void likelihood_visitor(void *context, const filterd_series *series, size_t tick,
                                const filterd_model_info *info, const filterd_estimate *estimate);

/* Runs one set of values, or with NULL the spec's own, with its outputs and alarms. Fails if they
 * make no model. */
bool likelihood_visit(const likelihood *data, const double *values, likelihood_visitor *visit,
                      void *context, filterd_error *error);

/* A spec that may be edited, and borrows all its parts from the original. The caller releases it.
 */
filterd_spec *likelihood_copy_spec(const filterd_spec *original);
