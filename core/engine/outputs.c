/* Formulas of the estimate: `outputs` and `alarms`. */

#include <math.h>

#include "core/engine/work.h"

/* A formula of something nil is nil, even where a comparison would hide that. */
static double value_or_nil(const filterd_engine *engine, const formula *f, bool spilled)
{
    const filterd_model *model = engine->model;
    spilled = spilled && formula_reads(f, model->mean_slot, model->info.states);
    for (size_t k = 0; k < f->slot_count; k++) {
        /* The reference knows better: a sum of states may be determined before they are. */
        bool left_to_it = spilled && f->slots[k] - model->mean_slot < model->info.states;
        if (!left_to_it && isnan(engine->variables[f->slots[k]]))
            return NAN;
    }
    double value =
        spilled ? engine_methods(engine, FILTERD_REFERENCE)
                      ->evaluate(engine->work[FILTERD_REFERENCE], f->program, engine->variables)
                : formula_value(f, engine->variables);
    return isfinite(value) ? value : NAN;
}

void outputs_evaluate(filterd_engine *engine, filterd_estimate *out, bool spilled)
{
    const filterd_model_info *info = &engine->model->info;
    /* The variational model's states are its own, and not those that `state` names. */
    const filterd_engine_layout *at =
        &info->layout.engine[info->has_reference ? FILTERD_REFERENCE : FILTERD_FILTERFORMER];
    /* Where the Filterformer has not run, as before it is trained, the reference stands in. */
    const filterd_engine_layout *learned =
        out->engines >> FILTERD_FILTERFORMER & 1 ? &info->layout.engine[FILTERD_FILTERFORMER] : at;
    for (size_t i = 0; i < info->states; i++) {
        engine->variables[engine->model->mean_slot + i] =
            i < at->states ? out->values[at->mean + i] : NAN;
        engine->variables[engine->model->learned_slot + i] =
            i < learned->states ? out->values[learned->mean + i] : NAN;
    }
    for (size_t i = 0; i < info->outputs; i++)
        out->values[info->layout.out + i] =
            value_or_nil(engine, &engine->model->outputs[i], spilled);
}

uint64_t outputs_alarms(filterd_engine *engine, const filterd_estimate *out, bool spilled,
                        uint64_t before)
{
    const filterd_model_info *info = &engine->model->info;
    size_t nis =
        info->layout.engine[info->has_reference ? FILTERD_REFERENCE : FILTERD_VARIATIONAL].nis;
    engine->variables[SLOT_NIS] = nis ? out->values[nis] : NAN;
    uint64_t on = 0;
    for (size_t i = 0; i < info->alarms; i++) {
        double value = value_or_nil(engine, &engine->model->alarms[i], spilled);
        on |= (isnan(value) ? before >> i & 1 : value != 0) << i;
    }
    return on;
}
