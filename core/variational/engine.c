#include "core/variational/engine.h"

#include <math.h>
#include <stdlib.h>
#include <xxhash.h>

#include "core/base/duration.h"
#include "core/base/memory.h"
#include "core/variational/gaps.h"
#include "core/variational/smoother.h"
#include "core/variational/weights.h"

#define WARMING_TICKS 16 /* in which a filter that joins a running stream forgets its prior */
#define FAMILIAR 1.0     /* deviations past the training range that a reading may lie unflagged */

typedef struct {
    filter base;
    variational_model *model;
    variational_filter *filter;
} engine;

/* A stream's state is the filter's, and then a count of the ticks that are still `warming`. */
typedef struct {
    const variational_filter *filter;
    filterd_engine_layout layout;
    size_t filter_size, state_at;
    double seconds;              /* in the model's time unit */
    filterd_estimate *estimates; /* while smoothing */
} workspace;

static void engine_free(filter *base)
{
    free(((engine *)base)->filter);
    free(((engine *)base)->model);
    free(base);
}

static void *work_new(const filter *base, const filterd_model *model)
{
    const filterd_model_info *info = filterd_model_describe(model);
    const engine *self = (const engine *)base;
    workspace *work = memory_new(1, sizeof *work);
    *work = (workspace){.filter = self->filter,
                        .layout = info->layout.engine[FILTERD_VARIATIONAL],
                        .filter_size = variational_state_size(self->model),
                        .state_at = base->state_at,
                        .seconds = (double)info->spec->time_unit / DURATION_SECOND};
    return work;
}

static variational_result locate_result(const filterd_engine_layout *layout, double *values)
{
    return (variational_result){.mean = values + layout->mean,
                                .cov = values + layout->cov,
                                .denoised_mean = values + layout->denoised_mean,
                                .denoised_cov = values + layout->denoised_cov,
                                .innovation = values + layout->innovation,
                                .nis = values + layout->nis,
                                .loglik = values + layout->loglik};
}

static bool unfamiliar(const variational_model *model, const double *y)
{
    const variational_units *units = &model->units;
    for (size_t k = 0; k < model->shape.channels; k++) {
        double value = (y[k] - units->centre[k]) / units->scale[k];
        if (value < units->low[k] - FAMILIAR || value > units->high[k] + FAMILIAR)
            return true;
    }
    return false;
}

static void step(const workspace *work, double *state, const learned_view *view,
                 filterd_estimate *out)
{
    double *warming = state + work->filter_size;
    if (view->first)
        *warming = 0;
    else if (!variational_state_started(state))
        *warming = WARMING_TICKS;
    else if (*warming > 0)
        --*warming;

    variational_result result = {0};
    if (out) {
        result = locate_result(&work->layout, out->values);
        out->engines |= 1U << FILTERD_VARIATIONAL;
        out->flags |= *warming > 0 ? FILTERD_FLAG_WARMING : 0;
        out->flags |= unfamiliar(work->filter->model, view->y) ? FILTERD_FLAG_UNFAMILIAR : 0;
    }
    variational_filter_step(work->filter, state, view->first ? INFINITY : view->dt * work->seconds,
                            view->y, &result);
}

static void commit(void *scratch, filter_block *block)
{
    const workspace *work = scratch;
    for (size_t k = 0; k < block->count; k++)
        if (!(block->refused >> k & 1)) {
            learned_view view = learned_view_of(block, k);
            step(work, block->data[k] + work->state_at, &view,
                 block->quiet ? NULL : &block->out[k]);
        }
}

/* A step multiplies by the network's Jacobian, and factors a covariance. */
static double gap_ns(void *scratch, double dt)
{
    const workspace *work = scratch;
    const variational_model *model = work->filter->model;
    double d = (double)model->shape.states, width = (double)model->shape.hidden + d;
    double steps = (double)variational_split(dt * work->seconds / model->units.gap).count;
    return 2 * d * d * width * (steps + (double)model->shape.channels);
}

static const char *forecast(void *scratch, filter_block *block, filter_forecast out)
{
    const workspace *work = scratch;
    variational_filter_forecast(work->filter, block->data[0] + work->state_at,
                                block->dt[0] * work->seconds, out.mean, out.cov, out.y_mean,
                                out.y_cov);
    return NULL;
}

static void note(void *scratch, const filter_block *block, filterd_bytes *notes)
{
    const workspace *work = scratch;
    filterd_bytes_append(notes, block->data[0] + work->state_at,
                         work->filter_size * sizeof(double));
}

static variational_result smoothed_result(void *scratch, size_t index)
{
    const workspace *work = scratch;
    return locate_result(&work->layout, work->estimates[index].values);
}

static void smooth(void *scratch, const filter_run *run)
{
    workspace *work = scratch;
    work->estimates = run->estimates;
    variational_smooth(work->filter, run->count, run->notes[0], work->filter_size, smoothed_result,
                       work);
}

static const filter_methods methods = {.free = engine_free,
                                       .work_new = work_new,
                                       .work_free = free,
                                       .commit = commit,
                                       .gap_ns = gap_ns,
                                       .note = note,
                                       .forecast = forecast,
                                       .smooth = smooth};

bool variational_load(const tensors *weights, const filterd_model_info *info, filter **out,
                      filterd_error *error)
{
    *out = NULL;
    variational_model *model = variational_weights_read(weights, VARIATIONAL_SERVED, error);
    if (!model)
        return false;
    if (!variational_weights_match(weights, info)) {
        free(model);
        return true;
    }
    engine *self = memory_new(1, sizeof *self);
    self->model = model;
    self->filter = variational_filter_new(model);
    self->base = (filter){
        .methods = &methods,
        .states = model->shape.states,
        .state_bytes = (variational_state_size(model) + 1) * sizeof(double),
        /* Other weights mean other latent coordinates, so no state carries over to them. */
        .state_layout = XXH3_64bits_withSeed(model->weights, model->count * sizeof(double),
                                             XXH3_64bits(&model->units, sizeof model->units)),
        /* It learned from data, so no change to the model's equations makes it stale. */
        .system_hash = info->system_hash};
    *out = &self->base;
    return true;
}
