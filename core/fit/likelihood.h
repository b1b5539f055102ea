/* The log-likelihood of recorded streams under a model, as a function of its parameters. */
#pragma once

#include "core/base/error.h"
#include "core/fit/series.h"
#include "core/model/estimate.h"
#include "core/model/spec.h"

typedef struct likelihood likelihood;

/* Borrows the spec and the series. Streams keep their own values of parameters that are not fitted.
 * The model's gate is off, since a fit could otherwise gain by gating whatever it predicts badly.
 */
likelihood *likelihood_new(const filterd_spec *spec, const filterd_series *series, size_t count);
void likelihood_free(likelihood *data);

typedef struct {
    double loglik;
    size_t scored; /* ticks that have a loglik */
} likelihood_sum;

/* Sees each tick's result, refusals included. */
typedef void likelihood_visitor(void *context, const filterd_series *series, size_t tick,
                                const filterd_layout *layout, const filterd_estimate *estimate);

/* params has a value for each of the spec's; visit may be NULL. Fails if they make no model. */
bool likelihood_at(likelihood *data, const double *params, likelihood_visitor *visit, void *context,
                   likelihood_sum *out, filterd_error *error);

/* From now on leaves out the ticks at which the model's gate sees an outlier under these
 * parameters, and returns their number. *changed says whether they are others than before. */
size_t likelihood_drop_outliers(likelihood *data, const double *params, bool *changed);
