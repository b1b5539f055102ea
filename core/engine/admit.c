/* Decides what a tick means for its stream, and seats it. */

#include <assert.h>
#include <math.h>

#include "core/engine/work.h"

static inline void empty_seats(filterd_engine *engine, const filterd_tick *ticks,
                               filterd_estimate *out)
{
    filter_block *block = &engine->block;
    engine->ticks = engine->given = ticks;
    block->out = out;
    block->count = block->rank = 0;
    block->refused = block->restarts = block->deferred = 0;
    block->starts = block->careful = block->complete = false;
    block->quiet = engine->mode == RUN_REPLAY_QUIET;
    block->spill = NULL;
}

/* The stream's age and dt at t, with the flags of a tick there. Neither is set with `reset`. */
static inline uint32_t admit_gap(const filterd_stream *stream, int64_t t, int64_t *age, double *dt)
{
    const filterd_model *model = stream->model;
    uint64_t gap = (uint64_t)t - (uint64_t)stream->head.filtered_at;
    uint32_t flags = 0;
    if (__builtin_expect(gap > model->longest_gap, false)) {
        gap = model->longest_gap;
        flags = FILTERD_FLAG_GAP;
    }
    if (gap > (uint64_t)(INT64_MAX - stream->head.age)) /* the stream's clock ends at 292 years */
        return FILTERD_FLAG_RESET;
    *age = stream->head.age + (int64_t)gap;
    *dt = (double)(int64_t)gap / model->unit;
    return flags;
}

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
    admit_refuse(&engine->block.out[k], status, cause);
    engine->block.refused |= (seat_set)1 << k;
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
            engine->block.y[k][i] = isnan(tick->values[i]) ? NAN : tick->values[i];
    }
    const char *cause = model->plain_channels ? NULL
                                              : admit_channels(engine, tick->stream, tick->values,
                                                               engine->block.y[k]);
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
    if (model->info.spec->drop_same_time && is_repeat(tick, engine->block.y[k])) {
        refuse(engine, k, FILTERD_REFUSED_SAME_TIME,
               "its channels were already read at this time, and the model says `same_time: drop`");
        return;
    }
    for (size_t j = 0; model->system.path && j < model->info.channels; j++)
        if (!isnan(engine->block.y[k][j]) &&
            stream_read_at(tick->stream)[j] == engine->block.age[k]) {
            filter_drop(&engine->block, k, j);
            engine->block.out[k].flags |= FILTERD_FLAG_SAME_TIME;
        }
}

static inline void take_seat(filterd_engine *engine, size_t k, filterd_stream *stream,
                             filterd_estimate *out, uint32_t flags)
{
    assert(stream->model == engine->model);
    out->status = FILTERD_ACCEPTED;
    out->flags = stream->model->flags | stream->head.owed_flags | flags;
    engine->block.data[k] = stream->data;
    engine->block.y[k] = engine->block.values[k] = out->values;
}

/* Makes each value outside its field's `range` a missing one, in the first `count` seats. */
static void screen(filterd_engine *engine, size_t count)
{
    const filterd_range *ranges = engine->model->ranges;
    const size_t fields = engine->model->info.fields;
    if (!ranges)
        return;
    engine->ticks = memcpy(engine->screened, engine->given, count * sizeof *engine->given);
    for (size_t k = 0; k < count; k++) {
        double *values = engine->screened_values + k * fields;
        for (size_t i = 0; i < fields; i++) {
            double value = engine->given[k].values[i];
            bool outside = value < ranges[i].low || value > ranges[i].high;
            values[i] = outside ? NAN : value;
            engine->block.out[k].flags |= outside ? FILTERD_FLAG_OUT_OF_RANGE : 0;
        }
        engine->screened[k].values = values;
    }
}

/* The usual reading of values: each channel is a field. False unless all are finite. */
static bool read_complete(filterd_engine *engine)
{
    if (!engine->model->plain_channels)
        return false;
    const filterd_tick *ticks = engine->ticks;
    for (size_t j = 0; j < engine->model->info.channels; j++)
        for (size_t k = 0; k < engine->block.count; k++) {
            double value = engine->block.values[k][j] = ticks[k].values[j];
            if (!isfinite(value))
                return false;
        }
    return true;
}

static void reserve_lags(filterd_engine *engine)
{
    for (size_t i = 0; i < engine->model->lags; i++)
        for (size_t k = 0; k < engine->block.count; k++)
            if (!(engine->block.refused >> k & 1) &&
                !lag_reserve(&engine->ticks[k].stream->lags[i]))
                refuse(engine, k, FILTERD_REFUSED_MEMORY,
                       "there is no memory for the stream's path");
}

void admit_block(filterd_engine *engine, const filterd_tick *ticks, size_t count,
                 filterd_estimate *out)
{
    empty_seats(engine, ticks, out);
    const uint64_t block = ++engine->blocks;
    size_t k = 0, most = count < engine->capacity ? count : engine->capacity;
    seat_set same_time = 0;
    for (; k < most; k++) {
        filterd_stream *stream = ticks[k].stream;
        const stream_head *head = &stream->head;
        if (k + ADMIT_AHEAD < count)
            stream_prefetch(ticks[k + ADMIT_AHEAD].stream);
        /* Another engine's count may match by chance, which only ends a block early. */
        if (stream->block == block || head->phase != PHASE_RUNNING || head->rank || head->spilled ||
            ticks[k].t < head->newest)
            break;
        uint32_t flags = admit_gap(stream, ticks[k].t, &engine->block.age[k], &engine->block.dt[k]);
        if (flags & FILTERD_FLAG_RESET)
            break;
        if (ticks[k].t == head->filtered_at)
            same_time |= (seat_set)1 << k;
        stream->block = block;
        take_seat(engine, k, stream, &out[k], flags);
    }
    engine->block.count = k;
    screen(engine, k);

    engine->block.complete = read_complete(engine);
    for (k = 0; !engine->block.complete && k < engine->block.count; k++)
        read_values(engine, k);
    for (same_time &= ~engine->block.refused; same_time; same_time &= same_time - 1)
        handle_same_time(engine, (size_t)__builtin_ctz(same_time));
    reserve_lags(engine);
}

/* Completes seat 0. Returns the flags of its gap. */
static uint32_t seat_alone(filterd_engine *engine, const filterd_tick *tick, admit_kind kind)
{
    const filterd_stream *stream = tick->stream;
    filter_block *block = &engine->block;
    bool starts = kind == ADMIT_RESTART || stream->head.phase == PHASE_NEW;
    uint32_t flags = starts ? 0 : admit_gap(stream, tick->t, block->age, block->dt);
    block->count = 1;
    block->starts = starts || flags & FILTERD_FLAG_RESET;
    if (block->starts) {
        block->age[0] = 0;
        block->dt[0] = 0;
    } else {
        block->rank = stream->head.rank;
        block->spill = stream->spill;
    }
    block->careful = kind == ADMIT_CAREFUL || block->starts || block->rank || block->spill;
    return flags;
}

bool admit_alone(filterd_engine *engine, const filterd_tick *tick, filterd_estimate *out,
                 admit_kind kind)
{
    const stream_head *head = &tick->stream->head;
    empty_seats(engine, tick, out);
    take_seat(engine, 0, tick->stream, out, kind == ADMIT_RESTART ? FILTERD_FLAG_RESET : 0);
    screen(engine, 1);
    if (!read_values(engine, 0))
        return false;
    if (head->phase != PHASE_RUNNING && must_wait(engine->ticks, out->values))
        return true;
    out->flags |= seat_alone(engine, tick, kind);
    if (!engine->block.starts && tick->t == head->filtered_at)
        handle_same_time(engine, 0);
    reserve_lags(engine);
    return false;
}

const char *admit_preview(filterd_engine *engine, const filterd_tick *tick, filterd_estimate *out)
{
    empty_seats(engine, tick, out);
    take_seat(engine, 0, tick->stream, out, 0);
    if (seat_alone(engine, tick, ADMIT_CAREFUL) & FILTERD_FLAG_RESET)
        return "that is more than 292 years after the stream's start";
    return admit_channels(engine, tick->stream, tick->values, out->values);
}
