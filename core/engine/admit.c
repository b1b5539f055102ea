/* Decides what a tick means for its stream, and seats it. */

#include <assert.h>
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
        y[j] = complete && fresh ? formula_value(channel, variables) : NAN;
        if (complete && fresh && !isfinite(y[j]))
            return channel->cause;
    }
    return NULL;
}

static bool refuse(filterd_engine *engine, size_t k, filterd_status status, const char *cause)
{
    admit_refuse(&engine->out[k], status, cause);
    engine->refused |= (seat_set)1 << k;
    return false;
}

/* The channels, into the estimate. False if the tick is refused. */
static bool read_values(filterd_engine *engine, size_t k)
{
    const filterd_model *model = engine->model;
    const filterd_tick *tick = &engine->ticks[k];
    for (size_t i = 0; i < model->info.fields; i++) {
        if (isinf(tick->values[i]))
            return refuse(engine, k, FILTERD_REFUSED_INFINITE, "a value is infinite");
        if (model->plain_channels) /* every NaN becomes the same, so that results have one form */
            engine->y[k][i] = isnan(tick->values[i]) ? NAN : tick->values[i];
    }
    const char *cause = model->plain_channels
                            ? NULL
                            : admit_channels(engine, tick->stream, tick->values, engine->y[k]);
    return !cause || refuse(engine, k, FILTERD_REFUSED_FORMULA, cause);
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

void admit_drop(filterd_engine *engine, size_t k, size_t channel)
{
    size_t m = engine->model->info.channels;
    if (engine->y[k] == engine->values[k])
        engine->y[k] = memcpy(engine->own_y + k * m, engine->y[k], m * sizeof(double));
    engine->y[k][channel] = NAN;
    engine->complete = false;
}

/* Whether the tick brings a channel, and nothing that the stream has not had at this time. */
static bool is_repeat(const filterd_tick *tick, const double *y)
{
    const filterd_stream *stream = tick->stream;
    const filterd_model_info *info = &stream->model->info;
    bool brings = false;
    for (size_t j = 0; j < info->channels; j++) {
        if (!isnan(y[j]) && stream_read_at(stream)[j] != stream->head.age)
            return false;
        brings |= !isnan(y[j]);
    }
    for (size_t i = 0; i < info->fields; i++) {
        double value = tick->values[i];
        if (!info->observes_field[i] && !isnan(value) && value != stream->data[i])
            return false;
    }
    return brings;
}

/* For a tick at the time of the previous one. */
static void handle_same_time(filterd_engine *engine, size_t k)
{
    const filterd_model *model = engine->model;
    const filterd_tick *tick = &engine->ticks[k];
    if (model->info.spec->drop_same_time && is_repeat(tick, engine->y[k])) {
        refuse(engine, k, FILTERD_REFUSED_SAME_TIME,
               "its channels were already read at this time, and the model says `same_time: drop`");
        return;
    }
    for (size_t j = 0; model->system.path && j < model->info.channels; j++)
        if (!isnan(engine->y[k][j]) && stream_read_at(tick->stream)[j] == engine->age[k]) {
            admit_drop(engine, k, j);
            engine->out[k].flags |= FILTERD_FLAG_SAME_TIME;
        }
}

static inline void take_seat(filterd_engine *engine, size_t k, filterd_stream *stream,
                             filterd_estimate *out, uint32_t flags)
{
    assert(stream->model == engine->model);
    out->status = FILTERD_ACCEPTED;
    out->flags = stream->model->flags | stream->head.owed_flags | flags;
    engine->data[k] = stream->data;
    engine->y[k] = engine->values[k] = out->values;
}

/* The usual reading of values: each channel is a field. False unless all are finite. */
static bool read_complete(filterd_engine *engine)
{
    if (!engine->model->plain_channels)
        return false;
    const filterd_tick *ticks = engine->ticks;
    for (size_t j = 0; j < engine->model->info.channels; j++)
        for (size_t k = 0; k < engine->seated; k++) {
            double value = engine->values[k][j] = ticks[k].values[j];
            if (!isfinite(value))
                return false;
        }
    return true;
}

static void reserve_lags(filterd_engine *engine)
{
    for (size_t i = 0; i < engine->model->lags; i++)
        for (size_t k = 0; k < engine->seated; k++)
            if (!(engine->refused >> k & 1) && !lag_reserve(&engine->ticks[k].stream->lags[i]))
                refuse(engine, k, FILTERD_REFUSED_MEMORY,
                       "there is no memory for the stream's path");
}

void admit_block(filterd_engine *engine, const filterd_tick *ticks, size_t count,
                 filterd_estimate *out)
{
    admit_clear(engine, ticks, out);
    const uint64_t block = ++engine->blocks;
    size_t k = 0, most = count < engine->capacity ? count : engine->capacity;
    seat_set same_time = 0;
    for (; k < most; k++) {
        filterd_stream *stream = ticks[k].stream;
        const stream_head *head = &stream->head;
        if (k + ADMIT_AHEAD < count)
            stream_prefetch(ticks[k + ADMIT_AHEAD].stream);
        /* Another engine's count may match by chance, which only ends a block early. */
        if (stream->block == block || head->phase != PHASE_RUNNING || head->rank ||
            ticks[k].t < head->newest)
            break;
        uint32_t flags = admit_gap(stream, ticks[k].t, &engine->age[k], &engine->dt[k]);
        if (flags & FILTERD_FLAG_RESET)
            break;
        if (ticks[k].t == head->filtered_at)
            same_time |= (seat_set)1 << k;
        stream->block = block;
        take_seat(engine, k, stream, &out[k], flags);
    }
    engine->seated = k;

    engine->complete = read_complete(engine);
    for (k = 0; !engine->complete && k < engine->seated; k++)
        read_values(engine, k);
    for (same_time &= ~engine->refused; same_time; same_time &= same_time - 1)
        handle_same_time(engine, (size_t)__builtin_ctz(same_time));
    reserve_lags(engine);
}

void admit_alone(filterd_engine *engine, const filterd_tick *tick, filterd_estimate *out,
                 bool restart)
{
    const stream_head *head = &tick->stream->head;
    admit_clear(engine, tick, out);
    take_seat(engine, 0, tick->stream, out, restart ? FILTERD_FLAG_RESET : 0);
    if (!read_values(engine, 0))
        return;
    if (head->phase != PHASE_RUNNING && must_wait(tick, out->values)) {
        commit_waiting(engine);
        return;
    }

    engine->seated = 1;
    engine->starts = restart || head->phase == PHASE_NEW;
    uint32_t flags = engine->starts ? 0 : admit_gap(tick->stream, tick->t, engine->age, engine->dt);
    out->flags |= flags;
    if (engine->starts || flags & FILTERD_FLAG_RESET) {
        engine->starts = true;
        engine->age[0] = 0;
        engine->dt[0] = 0;
    } else {
        engine->law.rank = head->rank;
        if (tick->t == head->filtered_at)
            handle_same_time(engine, 0);
    }
    reserve_lags(engine);
}
