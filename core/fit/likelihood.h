/* The log-likelihood of recorded streams under a model, as a function of its parameters. */
#pragma once

#include "core/engine/sweep.h"
#include "core/fit/series.h"

/* A model and its data, all borrowed. A stream keeps its own values (NAME.params.csv) of the
 * parameters that are not marked for fitting. */
typedef struct {
    const filterd_spec *spec;
    const filterd_series *series;
    size_t count;
} likelihood;

/* Its loglik is -INFINITY if the values make no model. */
typedef sweep_sum likelihood_sum;

/* A spec, compiled once for all values of the parameters that are marked for fitting, and an engine
 * for it. The others keep the spec's values. It belongs to one thread at a time. */
typedef struct likelihood_runner likelihood_runner;

typedef enum {
    LIKELIHOOD_SCORES,   /* a visitor may read only the status, flags, channels and loglik */
    LIKELIHOOD_ESTIMATES /* it gets all, with outputs and alarms */
} likelihood_detail;

likelihood_runner *likelihood_runner_new(const filterd_spec *spec, likelihood_detail detail);
void likelihood_runner_free(likelihood_runner *runner);

/* Has it report its progress, after this text, which it borrows. */
void likelihood_runner_report(likelihood_runner *runner, const char *task);

/* `sets` is count x the spec's parameters. The sets run side by side in the engine's SIMD lanes, so
 * several cost little more than one. */
void likelihood_at(likelihood_runner *runner, const likelihood *data, const double *sets,
                   size_t count, likelihood_sum *out);

/* Sees each tick's result, refusals included. */
typedef void likelihood_visitor(void *context, const filterd_series *series, size_t tick,
                                const filterd_model_info *info, const filterd_estimate *estimate);

/* Runs one set of values, or with NULL the spec's own. Fails if they make no model. */
bool likelihood_visit(likelihood_runner *runner, const likelihood *data, const double *values,
                      likelihood_visitor *visit, void *context, filterd_error *error);

/* A spec that may be edited, and borrows all its parts from the original. The caller releases it.
 */
filterd_spec *likelihood_copy_spec(const filterd_spec *original);
