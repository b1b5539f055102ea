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

/* Whether `when`, which holds now, has done so for the alarm's delay. *since is 0 while it does
 * not hold, and else one more than the time from the stream's start at which it began to. */
static bool has_lasted(const filterd_stream *stream, int64_t delay, stream_time *since)
{
    uint64_t now = (uint64_t)stream->head.filtered_at - (uint64_t)stream->head.origin + 1;
    if (!*since)
        *since = (int64_t)now;
    return now - (uint64_t)*since >= (uint64_t)delay;
}

/* A formula that is nil changes nothing. While `until` holds, `when` counts as false. */
static bool is_on(const filterd_engine *engine, const filterd_stream *stream,
                  const model_alarm *alarm, bool was_on, stream_time *since)
{
    double when = value_or_nil(engine, &alarm->when, stream->head.spilled);
    bool ends = when == 0;
    if (alarm->has_until)
        ends = fabs(value_or_nil(engine, &alarm->until, stream->head.spilled)) > 0;
    if (ends || when == 0)
        *since = 0;
    else if (!was_on && !isnan(when))
        return !alarm->delay || has_lasted(stream, alarm->delay, since);
    return was_on && !ends;
}

uint64_t outputs_alarms(filterd_engine *engine, filterd_stream *stream, const filterd_estimate *out,
                        uint64_t before)
{
    const filterd_model *model = engine->model;
    const filterd_model_info *info = &model->info;
    stream_time *held = (stream_time *)(stream->data + model->stream.held_since);
    size_t nis =
        info->layout.engine[info->has_reference ? FILTERD_REFERENCE : FILTERD_VARIATIONAL].nis;
    engine->variables[SLOT_NIS] = nis ? out->values[nis] : NAN;
    uint64_t on = 0;
    for (size_t i = 0; i < info->alarms; i++) {
        stream_time since = model->timed_alarms ? held[i] : 0;
        on |= (uint64_t)is_on(engine, stream, &model->alarms[i], before >> i & 1, &since) << i;
        if (model->timed_alarms && !(out->flags & FILTERD_FLAG_LATE))
            held[i] = since;
    }
    return on;
}
