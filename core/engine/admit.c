/* Decides what a tick means for its stream, and seats it in a lane. */

#include <math.h>

#include "core/engine/work.h"

const char *admit_channels(filterd_engine *engine, const filterd_stream *stream,
                           const double *values, double *y)
{
    const filterd_model *model = engine->model;
    double *variables = engine->variables;
    for (size_t i = 0; i < model->info.fields; i++)
        variables[model->field_slot + i] =
            isnan(values[i]) && model->held[i] ? stream->data[i] : values[i];
    for (size_t i = model->path.own; i < model->path.size; i++)
        variables[SLOT_PATH + i] = stream->data[i];

    for (size_t j = 0; j < model->info.channels; j++) {
        const formula *channel = &model->channels[j];
        bool complete = true, fresh = false;
        for (size_t k = 0; k < channel->slot_count; k++) {
            size_t slot = channel->slots[k];
            complete &= !isnan(variables[slot]);
            fresh |= slot >= model->field_slot && !isnan(values[slot - model->field_slot]);
        }
        y[j] = complete && fresh ? formula_value(&engine->channels[j]) : NAN;
        if (complete && fresh && !isfinite(y[j]))
            return channel->cause;
    }
    return NULL;
}

static bool read_values(filterd_engine *engine, const filterd_tick *tick, filterd_estimate *out)
{
    const filterd_model *model = engine->model;
    for (size_t i = 0; i < model->info.fields; i++) {
        if (isinf(tick->values[i])) {
            admit_refuse(out, FILTERD_REFUSED_INFINITE, "a value is infinite");
            return false;
        }
        if (model->plain_channels) /* every NaN becomes the same one, so that results have one form
                                    */
            out->values[i] = isnan(tick->values[i]) ? NAN : tick->values[i];
    }
    const char *cause = model->plain_channels
                            ? NULL
                            : admit_channels(engine, tick->stream, tick->values, out->values);
    if (cause)
        admit_refuse(out, FILTERD_REFUSED_FORMULA, cause);
    return !cause;
}

static bool must_wait(const filterd_tick *tick, const double *y)
{
    const filterd_stream *stream = tick->stream;
    const filterd_model *model = stream->model;
    for (size_t i = 0; i < model->path.features; i++) {
        double brought = i < model->path.last ? tick->values[i] : y[i - model->path.last];
        if (model->needed[i] && isnan(stream->data[i]) && isnan(brought))
            return true;
    }
    return false;
}

uint32_t admit_gap(const filterd_stream *stream, int64_t t, engine_seat *seat)
{
    const filterd_spec *spec = stream->model->info.spec;
    uint64_t gap = (uint64_t)t - (uint64_t)stream->head.filtered_at;
    uint32_t flags = 0;
    if (spec->max_gap && gap > (uint64_t)spec->max_gap) {
        gap = (uint64_t)spec->max_gap;
        flags = FILTERD_FLAG_GAP;
    }
    if (gap > (uint64_t)(INT64_MAX - stream->head.age)) /* the stream's clock ends at 292 years */
        return FILTERD_FLAG_RESET;
    seat->age = stream->head.age + (int64_t)gap;
    seat->dt = (double)(int64_t)gap / (double)spec->time_unit;
    return flags;
}

void admit_drop(engine_seat *seat, size_t channel)
{
    if (seat->y != seat->own_y)
        seat->y =
            memcpy(seat->own_y, seat->y, seat->tick->stream->model->info.channels * sizeof(double));
    seat->y[channel] = NAN;
}

/* Whether the tick brings a channel, and nothing that the stream has not had at this time. */
static bool is_repeat(const engine_seat *seat)
{
    const filterd_stream *stream = seat->tick->stream;
    const filterd_model_info *info = &stream->model->info;
    bool brings = false;
    for (size_t j = 0; j < info->channels; j++) {
        if (!isnan(seat->y[j]) && stream_read_at(stream)[j] != seat->age)
            return false;
        brings |= !isnan(seat->y[j]);
    }
    for (size_t i = 0; i < info->fields; i++) {
        double value = seat->tick->values[i];
        if (!info->observes_field[i] && !isnan(value) && value != stream->data[i])
            return false;
    }
    return brings;
}

/* For a tick at the time of the previous one. False if it is refused. */
static bool handle_same_time(const filterd_model *model, engine_seat *seat)
{
    if (model->info.spec->drop_same_time && is_repeat(seat)) {
        admit_refuse(
            seat->out, FILTERD_REFUSED_SAME_TIME,
            "its channels were already read at this time, and the model says `same_time: drop`");
        return false;
    }
    for (size_t j = 0; model->system.path && j < model->info.channels; j++)
        if (!isnan(seat->y[j]) && stream_read_at(seat->tick->stream)[j] == seat->age) {
            admit_drop(seat, j);
            seat->out->flags |= FILTERD_FLAG_SAME_TIME;
        }
    return true;
}

static void start(engine_seat *seat)
{
    seat->starts = true;
    seat->age = 0;
    seat->dt = 0;
}

static void fill_lane(const filterd_engine *engine, size_t k)
{
    const filterd_model *model = engine->model;
    const engine_seat *seat = &engine->seats[k];
    const double *last = seat->tick->stream->data + model->path.last;
    double *y = engine->lanes->y + k;
    engine->lanes->dt[k] = seat->dt;
    /* With `path` the prior already knows the first values, and later ones count by their moves. */
    for (size_t j = 0; j < model->info.channels; j++)
        y[j * engine->width] = !model->system.path ? seat->y[j]
                               : seat->starts      ? NAN
                                                   : seat->y[j] - last[j];
}

static bool take_seat(filterd_engine *engine, engine_seat *seat)
{
    const filterd_model *model = engine->model;
    filterd_stream *stream = seat->tick->stream;
    for (size_t i = 0; i < model->lags; i++)
        if (!lag_reserve(&stream->lags[i])) {
            admit_refuse(seat->out, FILTERD_REFUSED_MEMORY,
                         "there is no memory for the stream's path");
            return false;
        }
    if (!engine->lanes)
        return true;
    if (seat->starts || model->varying) {
        bool from_past;
        const char *cause = coefficients_evaluate(engine, engine->seated, &from_past);
        /* Refusing would leave the past as it is, and so every later tick refused. */
        if (cause && from_past && !seat->starts) {
            admit_tick(engine, seat->tick, seat->out, true);
            return false;
        }
        if (cause) {
            admit_refuse(seat->out, FILTERD_REFUSED_FORMULA, cause);
            return false;
        }
    }
    if (!seat->starts)
        seat->law.rank = stream->head.rank;
    fill_lane(engine, engine->seated);
    return true;
}

void admit_tick(filterd_engine *engine, const filterd_tick *tick, filterd_estimate *out,
                bool restart)
{
    const filterd_model *model = engine->model;
    const filterd_stream *stream = tick->stream;
    out->status = FILTERD_ACCEPTED;
    if (!read_values(engine, tick, out))
        return;
    out->flags = model->flags | stream->head.owed_flags | (restart ? FILTERD_FLAG_RESET : 0);
    if (stream->head.phase != PHASE_RUNNING && must_wait(tick, out->values)) {
        commit_waiting(engine, tick, out);
        return;
    }

    engine_seat *seat = &engine->seats[engine->seated];
    seat->tick = tick;
    seat->out = out;
    seat->starts = false;
    seat->y = out->values;
    uint32_t flags =
        restart || stream->head.phase == PHASE_NEW ? 0 : admit_gap(stream, tick->t, seat);
    out->flags |= flags;
    if (restart || stream->head.phase == PHASE_NEW || flags & FILTERD_FLAG_RESET)
        start(seat);
    else if (seat->age == stream->head.age && !handle_same_time(model, seat))
        return;
    if (take_seat(engine, seat))
        engine->seated++;
}
