/* Evaluates the coefficients that vary, each at the moment that its section reads. */

#include <math.h>

#include "core/engine/work.h"
#include "core/path/feature.h"

static double time_slot(const filterd_model *model, size_t slot, int64_t t, int64_t origin)
{
    return slot == SLOT_CLOCK ? (double)t / 1e9
                              : (double)((uint64_t)t - (uint64_t)origin) / model->unit;
}

void coefficients_load_variables(filterd_engine *engine, const filterd_stream *stream)
{
    for (size_t i = 0; i < engine->model->path.size; i++)
        engine->variables[SLOT_PATH + i] = stream->data[i];
    for (size_t slot = SLOT_T; slot <= SLOT_CLOCK; slot++)
        engine->variables[slot] =
            time_slot(engine->model, slot, stream->head.filtered_at, stream->head.origin);
}

/* Entry i of the path of a stream that is not running yet. Where there is no previous tick, or it
 * lacked a value, this one stands in. */
static double path_or_stand_in(const filterd_engine *engine, size_t i)
{
    const filterd_model *model = engine->model;
    double kept = engine->data[0][i];
    if (i >= model->path.own || !(engine->starts || isnan(kept)))
        return kept;
    if (i >= model->path.features) {
        const model_feature *feature = &model->features[i - model->path.features];
        return feature_start(feature->kind,
                             path_or_stand_in(engine, model->path.last + feature->channel));
    }
    double brought =
        i < model->path.last ? engine->ticks->values[i] : engine->y[0][i - model->path.last];
    return isnan(brought) ? kept : brought;
}

/* One variable for every seat, as it was at the previous tick or, for times and inputs, is `now`.
 */
static void load_column(filterd_engine *engine, size_t slot, bool now)
{
    const filterd_model *model = engine->model;
    const filterd_tick *ticks = engine->ticks;
    double *column = engine->columns + slot * engine->column_stride;
    if (slot == SLOT_DT) {
        memcpy(column, engine->dt, engine->seated * sizeof *column);
    } else if (slot < SLOT_PATH) {
        for (size_t k = 0; k < engine->seated; k++) {
            const stream_head *head = &ticks[k].stream->head;
            column[k] = time_slot(model, slot, now ? ticks[k].t : head->filtered_at,
                                  engine->starts ? ticks[k].t : head->origin);
        }
    } else {
        size_t i = slot - SLOT_PATH;
        for (size_t k = 0; k < engine->seated; k++)
            column[k] = engine->data[k][i];
        if (engine->starts || ticks->stream->head.phase != PHASE_RUNNING)
            column[0] = path_or_stand_in(engine, i);
        for (size_t k = 0; now && i < model->info.fields && k < engine->seated; k++)
            if (!isnan(ticks[k].values[i]))
                column[k] = ticks[k].values[i];
    }
}

static void run_stage(filterd_engine *engine, model_stage_kind kind, bool now)
{
    const model_stage *stage = &engine->model->stages[kind];
    const reference_lanes *lanes = engine->lanes;
    size_t stride = engine->column_stride;
    for (size_t i = 0; i < stage->slot_count; i++)
        load_column(engine, stage->slots[i], now);
    for (size_t i = 0; i < stage->formula_count; i++) {
        double *values = engine->stack + i * stride;
        program_run(stage->formulas[i].program, engine->columns, stride, engine->seated, values);
        for (size_t k = 0; k < engine->seated; k++)
            if (!isfinite(values[k])) {
                block_fail(engine, k, stage->formulas[i].cause, !now || stage->reads_past);
                values[k] = 0; /* an infinite F would be halved for a long time */
            }
    }
    for (size_t i = 0; i < stage->entry_count; i++) {
        const double *values = engine->stack + stage->entries[i].formula * stride;
        double *entry = lanes->coefficients + stage->entries[i].coefficient * lanes->width;
        for (size_t k = 0; k < engine->seated; k++)
            entry[lanes->place[k]] = values[k];
    }
}

static void set_prior(filterd_engine *engine)
{
    const filterd_model *model = engine->model;
    const reference_system *sys = &model->system;
    belief *law = &engine->law;
    if (model->constant_prior) {
        law->rank = model->prior.rank;
        memcpy(law->law, model->prior.law, system_law_size(sys->n) * sizeof(double));
        memcpy(law->A, model->prior.A, law->rank * sys->n * sizeof(double));
        return;
    }
    run_stage(engine,
              !engine->stationary ? STAGE_PRIOR
              : sys->steps        ? STAGE_STEP
                                  : STAGE_BEFORE,
              true);
    double *value = engine->scratch;
    lanes_read(engine->lanes, engine->lanes->coefficients, 0, sys->size, value);
    if (engine->stationary && !prior_stationary(engine->stationary, value, law))
        block_fail(engine, 0, "prior: the signal is not stable here, so it has no stationary law",
                   false);
    if (!engine->stationary &&
        !belief_set(law, sys->states, value + sys->prior_mean, value + sys->prior_cov))
        block_fail(engine, 0, "prior.cov is not symmetric and positive semi-definite here", false);
}

void coefficients_evaluate(filterd_engine *engine)
{
    const model_stage *stages = engine->model->stages;
    if (engine->starts)
        set_prior(engine);
    else if (stages[STAGE_BEFORE].formula_count)
        run_stage(engine, STAGE_BEFORE, false);
    else if (stages[STAGE_STEP].formula_count) /* a model has `signal` or `steps` */
        run_stage(engine, STAGE_STEP, true);
    if (stages[STAGE_READ].formula_count)
        run_stage(engine, STAGE_READ, true);
}
