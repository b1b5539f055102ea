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

static void load_means(filterd_engine *engine, const filterd_estimate *out)
{
    const filterd_model_info *info = &engine->model->info;
    const filterd_engine_layout *at = states_in(info, out, false),
                                *learned = states_in(info, out, true);
    for (size_t i = 0; i < info->states; i++) {
        engine->variables[engine->model->mean_slot + i] =
            i < at->states ? out->values[at->mean + i] : NAN;
        engine->variables[engine->model->learned_slot + i] =
            i < learned->states ? out->values[learned->mean + i] : NAN;
    }
}

void outputs_evaluate(filterd_engine *engine, filterd_estimate *out, bool spilled)
{
    const filterd_model *model = engine->model;
    const filterd_model_info *info = &model->info;
    load_means(engine, out);
    for (size_t i = 0; i < info->outputs; i++)
        out->values[info->layout.out + i] = value_or_nil(engine, &model->outputs[i], spilled);
    for (size_t i = 0; i < model->given_count; i++)
        out->values[info->width + i] = engine->variables[model->givens[i]];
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
__attribute__((always_inline)) static inline bool is_on(const filterd_engine *engine,
                                                        const filterd_stream *stream,
                                                        const model_alarm *alarm, bool was_on,
                                                        bool spilled, stream_time *since)
{
    double when = value_or_nil(engine, &alarm->when, spilled);
    bool ends = when == 0;
    if (alarm->has_until)
        ends = fabs(value_or_nil(engine, &alarm->until, stream->head.spilled)) > 0;
    if (ends || when == 0)
        *since = 0;
    else if (!was_on && !isnan(when))
        return !alarm->delay || has_lasted(stream, alarm->delay, since);
    return was_on && !ends;
}

static void load_nis(filterd_engine *engine, const filterd_estimate *out)
{
    const filterd_model_info *info = &engine->model->info;
    size_t nis =
        info->layout.engine[info->has_reference ? FILTERD_REFERENCE : FILTERD_VARIATIONAL].nis;
    engine->variables[SLOT_NIS] = nis ? out->values[nis] : NAN;
}

static stream_time *held_since(const filterd_stream *stream)
{
    return (stream_time *)(stream->data + stream->model->stream.held_since);
}

uint64_t outputs_alarms(filterd_engine *engine, filterd_stream *stream, const filterd_estimate *out,
                        uint64_t before)
{
    const filterd_model *model = engine->model;
    const bool spilled = stream->head.spilled;
    stream_time *held = held_since(stream);
    load_nis(engine, out);
    uint64_t on = 0;
    for (size_t i = 0; i < model->info.alarms; i++) {
        stream_time since = model->timed_alarms ? held[i] : 0;
        on |= (uint64_t)is_on(engine, stream, &model->alarms[i], before >> i & 1, spilled, &since)
              << i;
        if (model->timed_alarms && !(out->flags & FILTERD_FLAG_LATE))
            held[i] = since;
    }
    return on;
}

uint64_t filterd_engine_alarms(filterd_engine *engine, const filterd_stream *stream)
{
    const filterd_model *model = engine->model;
    filterd_estimate last;
    if (stream->head.phase == PHASE_NEW || !filterd_stream_last(stream, &last))
        return stream->head.alarms;
    variables_load(engine, stream);
    load_means(engine, &last);
    load_nis(engine, &last);
    /* Only a tick brings a spilled law to where formulas can read it, and its doubles would lie. */
    for (size_t i = 0; stream->head.spilled && i < model->info.states; i++)
        engine->variables[model->mean_slot + i] = NAN;
    uint64_t on = 0;
    for (size_t i = 0; i < model->info.alarms; i++) {
        stream_time since = model->timed_alarms ? held_since(stream)[i] : 0;
        bool was_on = stream->head.alarms >> i & 1;
        on |= (uint64_t)is_on(engine, stream, &model->alarms[i], was_on, false, &since) << i;
    }
    return on;
}

uint64_t filterd_stream_alarms(const filterd_stream *stream)
{
    return stream->head.alarms;
}

void filterd_stream_turn_alarm(filterd_stream *stream, size_t alarm, bool on)
{
    const uint64_t bit = UINT64_C(1) << alarm;
    if (on == ((stream->head.alarms & bit) != 0))
        return;
    stream->head.alarms ^= bit;
    stream->last.alarms = stream->head.alarms;
    if (!on && stream->model->timed_alarms)
        held_since(stream)[alarm] = 0;
}
