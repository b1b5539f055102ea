/* Evaluates the coefficients that vary, each at the moment that its section reads. */

#include <math.h>

#include "core/engine/work.h"
#include "core/path/feature.h"

static void set_times(filterd_engine *engine, int64_t t, int64_t origin)
{
    double unit = (double)engine->model->info.spec->time_unit;
    engine->variables[SLOT_T] = (double)((uint64_t)t - (uint64_t)origin) / unit;
    engine->variables[SLOT_CLOCK] = (double)t / 1e9;
}

void coefficients_load_variables(filterd_engine *engine, const filterd_stream *stream)
{
    for (size_t i = 0; i < engine->model->path.size; i++)
        engine->variables[SLOT_PATH + i] = stream->data[i];
    set_times(engine, stream->head.filtered_at, stream->head.origin);
}

/* Where there is no previous tick, or it lacked a value, this one stands in. */
static void fill_in_from_tick(filterd_engine *engine, const engine_seat *seat)
{
    const filterd_model *model = engine->model;
    double *path = engine->variables + SLOT_PATH, *last = path + model->path.last;
    for (size_t i = 0; i < model->path.features; i++) {
        double brought =
            i < model->path.last ? seat->tick->values[i] : seat->y[i - model->path.last];
        if (!isnan(brought) && (seat->starts || isnan(path[i])))
            path[i] = brought;
    }
    for (size_t i = 0; i < model->info.features; i++)
        if (seat->starts || isnan(path[model->path.features + i]))
            path[model->path.features + i] =
                feature_start(model->features[i].kind, last[model->features[i].channel]);
}

static const char *run_stage(filterd_engine *engine, model_stage_kind kind, size_t k)
{
    const model_stage *stage = &engine->model->stages[kind];
    for (size_t i = 0; i < stage->formula_count; i++) {
        engine->stage_values[i] = formula_value(&engine->stages[kind][i]);
        if (!isfinite(engine->stage_values[i]))
            return stage->formulas[i].cause;
    }
    for (size_t i = 0; i < stage->entry_count; i++)
        engine->lanes->coefficients[stage->entries[i].coefficient * engine->width + k] =
            engine->stage_values[stage->entries[i].formula];
    return NULL;
}

static const char *set_prior(filterd_engine *engine, size_t k)
{
    const filterd_model *model = engine->model;
    const reference_system *sys = &model->system;
    belief *law = &engine->seats[k].law;
    if (model->constant_prior) {
        law->rank = model->prior.rank;
        memcpy(law->law, model->prior.law, system_law_size(sys->n) * sizeof(double));
        memcpy(law->A, model->prior.A, law->rank * sys->n * sizeof(double));
        return NULL;
    }
    const char *cause = run_stage(
        engine, engine->stationary ? (sys->steps ? STAGE_STEP : STAGE_BEFORE) : STAGE_PRIOR, k);
    if (cause)
        return cause;
    double *value = engine->scratch;
    lanes_read(engine->lanes, engine->lanes->coefficients, k, sys->size, value);
    if (engine->stationary)
        return prior_stationary(engine->stationary, value, law)
                   ? NULL
                   : "prior: the signal is not stable here, so it has no stationary law";
    return belief_set(law, sys->states, value + sys->prior_mean, value + sys->prior_cov)
               ? NULL
               : "prior.cov is not symmetric and positive semi-definite here";
}

const char *coefficients_evaluate(filterd_engine *engine, size_t k, bool *from_past)
{
    const filterd_model *model = engine->model;
    const engine_seat *seat = &engine->seats[k];
    const filterd_stream *stream = seat->tick->stream;
    coefficients_load_variables(engine, stream);
    if (seat->starts || stream->head.phase != PHASE_RUNNING)
        fill_in_from_tick(engine, seat);

    *from_past = true;
    const char *cause = seat->starts ? NULL : run_stage(engine, STAGE_BEFORE, k);
    if (cause || !(seat->starts || model->stages[STAGE_STEP].formula_count ||
                   model->stages[STAGE_READ].formula_count))
        return cause;

    for (size_t i = 0; i < model->info.fields; i++)
        if (!isnan(seat->tick->values[i]))
            engine->variables[SLOT_PATH + i] = seat->tick->values[i];
    set_times(engine, seat->tick->t, seat->starts ? seat->tick->t : stream->head.origin);
    engine->variables[SLOT_DT] = seat->dt;
    *from_past = model->stages[STAGE_STEP].reads_past;
    cause = seat->starts ? set_prior(engine, k) : run_stage(engine, STAGE_STEP, k);
    if (cause)
        return cause;
    *from_past = model->stages[STAGE_READ].reads_past;
    return run_stage(engine, STAGE_READ, k);
}
