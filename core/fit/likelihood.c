#include "core/fit/likelihood.h"

#include <math.h>
#include <stdlib.h>

#include "core/base/arena.h"
#include "core/base/memory.h"
#include "core/engine/engine.h"

/* Streams that run side by side, so that they fill the engine's vector lanes. */
#define ABREAST 16

struct likelihood {
    filterd_spec *plain, *gated;
    const filterd_series *series;
    size_t count;
    bool **dropped; /* per series, per tick */
};

typedef struct {
    const likelihood *data;
    bool all_ticks; /* dropped ones too */
    likelihood_visitor *visit;
    void *context;
    likelihood_sum sum;

    const filterd_layout *layout;
    filterd_engine *engine;
    size_t count; /* of the batch */
    filterd_tick ticks[FILTERD_MAX_BATCH];
    struct {
        const filterd_series *series;
        size_t tick;
    } origins[FILTERD_MAX_BATCH];
} pass;

static void keep_unfitted_columns(filterd_spec *spec)
{
    filterd_param_table all = spec->own_params, *own = &spec->own_params;
    own->param = arena_alloc(spec->pool, all.columns, sizeof *own->param);
    own->values = arena_alloc(spec->pool, all.rows * all.columns, sizeof *own->values);
    own->columns = 0;
    for (size_t j = 0; j < all.columns; j++)
        if (!spec->params[all.param[j]].fit)
            own->param[own->columns++] = all.param[j];
    for (size_t i = 0, kept = 0; i < all.rows * all.columns; i++)
        if (!spec->params[all.param[i % all.columns]].fit)
            own->values[kept++] = all.values[i];
}

/* A spec that borrows from the original, without what has no bearing on the likelihood. */
static filterd_spec *bare_copy(const filterd_spec *original, bool gated)
{
    filterd_spec *spec = filterd_spec_new();
    arena *pool = spec->pool;
    *spec = *original;
    spec->pool = pool;
    spec->outputs = spec->alarms = (filterd_pairs){0};
    if (!gated)
        memset(&spec->gate, 0, sizeof spec->gate);
    keep_unfitted_columns(spec);
    return spec;
}

likelihood *likelihood_new(const filterd_spec *spec, const filterd_series *series, size_t count)
{
    likelihood *data = memory_new(1, sizeof *data);
    *data = (likelihood){bare_copy(spec, false), bare_copy(spec, true), series, count, NULL};
    data->dropped = arena_alloc(data->plain->pool, count, sizeof *data->dropped);
    for (size_t i = 0; i < count; i++)
        data->dropped[i] = arena_alloc(data->plain->pool, series[i].count, sizeof(bool));
    return data;
}

void likelihood_free(likelihood *data)
{
    filterd_spec_release(data->plain);
    filterd_spec_release(data->gated);
    free(data);
}

static void run_batch(pass *run)
{
    if (!run->count)
        return;
    const filterd_estimate *estimates = filterd_engine_run(run->engine, run->ticks, run->count);
    size_t loglik = run->layout->engine[FILTERD_REFERENCE].loglik;
    for (size_t i = 0; i < run->count; i++) {
        const filterd_estimate *estimate = &estimates[i];
        /* A late tick's estimate repeats the newest tick's prediction. */
        if (estimate->status == FILTERD_ACCEPTED && !(estimate->flags & FILTERD_FLAG_LATE) &&
            !isnan(estimate->values[loglik])) {
            run->sum.loglik += estimate->values[loglik];
            run->sum.scored++;
        }
        if (run->visit)
            run->visit(run->context, run->origins[i].series, run->origins[i].tick, run->layout,
                       estimate);
    }
    run->count = 0;
}

static bool run_abreast(pass *run, const filterd_model *model, size_t first, size_t count)
{
    const filterd_series *series = run->data->series + first;
    filterd_stream *streams[ABREAST];
    size_t longest = 0;
    bool ok = true;
    for (size_t k = 0; k < count; k++) {
        ok &= (streams[k] = filterd_stream_new(model, series[k].key)) != NULL;
        longest = series[k].count > longest ? series[k].count : longest;
    }
    for (size_t i = 0; ok && i < longest; i++)
        for (size_t k = 0; k < count; k++) {
            if (i >= series[k].count || (!run->all_ticks && run->data->dropped[first + k][i]))
                continue;
            run->origins[run->count].series = &series[k];
            run->origins[run->count].tick = i;
            run->ticks[run->count++] =
                (filterd_tick){streams[k], series[k].t[i], series[k].values + i * series[k].width};
            if (run->count == FILTERD_MAX_BATCH)
                run_batch(run);
        }
    run_batch(run);
    for (size_t k = 0; k < count; k++)
        filterd_stream_free(streams[k]);
    return ok;
}

static bool run_pass(pass *run, const filterd_spec *spec, const double *params,
                     filterd_error *error)
{
    filterd_model *model =
        filterd_model_new(spec, &(filterd_model_options){.params = params}, error);
    if (!model)
        return false;
    const filterd_model_info *info = filterd_model_describe(model);
    bool ok = info->has_reference ||
              filterd_fail(error, 0, "the model has no equations, and so no likelihood");
    run->layout = &info->layout;
    run->engine = filterd_engine_new(model);
    for (size_t first = 0; ok && first < run->data->count; first += ABREAST) {
        size_t left = run->data->count - first;
        ok = run_abreast(run, model, first, left < ABREAST ? left : ABREAST) ||
             filterd_fail(error, 0, "out of memory");
    }
    filterd_engine_free(run->engine);
    filterd_model_release(model);
    return ok;
}

bool likelihood_at(likelihood *data, const double *params, likelihood_visitor *visit, void *context,
                   likelihood_sum *out, filterd_error *error)
{
    pass run = {.data = data, .visit = visit, .context = context};
    bool ok = run_pass(&run, data->plain, params, error);
    *out = run.sum;
    return ok;
}

typedef struct {
    likelihood *data;
    size_t dropped;
    bool changed;
} outlier_marks;

static void mark_outlier(void *context, const filterd_series *series, size_t tick,
                         const filterd_layout *layout, const filterd_estimate *estimate)
{
    (void)layout;
    outlier_marks *marks = context;
    bool *dropped = &marks->data->dropped[series - marks->data->series][tick];
    bool outlier = estimate->status == FILTERD_ACCEPTED && estimate->flags & FILTERD_FLAG_OUTLIER;
    marks->changed |= *dropped != outlier;
    marks->dropped += outlier;
    *dropped = outlier;
}

size_t likelihood_drop_outliers(likelihood *data, const double *params, bool *changed)
{
    outlier_marks marks = {.data = data};
    pass run = {.data = data, .all_ticks = true, .visit = mark_outlier, .context = &marks};
    if (data->gated->gate.line)
        run_pass(&run, data->gated, params, NULL);
    *changed = marks.changed;
    return marks.dropped;
}
