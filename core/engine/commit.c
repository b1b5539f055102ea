/* Writes accepted ticks to their streams, and has each filter commit them. */

#include <math.h>
#include <stdlib.h>

#include "core/engine/work.h"

static void fill_nil(double *values, size_t from, size_t to)
{
    for (size_t i = from; i < to; i++)
        values[i] = NAN;
}

/* Comes before any change to the tick's stream. */
static void add_to_history(const filterd_engine *engine, const filterd_tick *tick)
{
    if (engine->model->info.history && engine->mode == RUN_LIVE)
        history_append(tick->stream, tick->t, tick->values);
}

static inline void count_tick(const filterd_tick *tick, filterd_estimate *out)
{
    /* Stores to one line, one after another, go two at a time. */
    stream_head *head = &tick->stream->head;
    const uint64_t seq = head->seq + 1, alarms = head->alarms;
    const int64_t t = tick->t;
    out->seq = seq;
    out->t = t;
    out->alarms = alarms;
    out->alarms_changed = 0;
    head->seq = seq;
    head->newest = t;
    head->owed_flags = 0;
}

static void keep_inputs(const filterd_engine *engine, size_t from, size_t to)
{
    for (size_t i = 0; i < engine->model->info.fields; i++)
        for (size_t k = from; k < to; k++)
            if (!isnan(engine->ticks[k].values[i]))
                engine->block.data[k][i] = engine->ticks[k].values[i];
}

void commit_waiting(filterd_engine *engine)
{
    const filterd_model *model = engine->model;
    const filterd_tick *tick = engine->ticks;
    filterd_estimate *out = engine->block.out;
    filterd_stream *stream = tick->stream;
    add_to_history(engine, engine->given);
    keep_inputs(engine, 0, 1);
    count_tick(tick, out);
    /* A law that waits to go on still counts moves from the values that it knew. */
    double *last = stream->data + model->path.last;
    for (size_t j = 0; j < model->info.channels; j++)
        if (!isnan(out->values[j]) && (stream->head.phase == PHASE_NEW || isnan(last[j])))
            last[j] = out->values[j];
    fill_nil(out->values, model->info.channels, model->info.layout.size);
    out->flags |= FILTERD_FLAG_WAITING;
    out->engines = 0;
}

static void restart_path(filterd_stream *stream, int64_t t)
{
    const filterd_model *model = stream->model;
    stream->head.origin = t;
    for (size_t j = 0; j < model->info.channels; j++)
        stream_read_at(stream)[j] = model->system.path ? 0 : -1;
    fill_nil(stream->data, model->path.features, model->path.own);
    memset(stream->data + model->stream.held_since, 0,
           (model->stream.starts - model->stream.held_since) * sizeof(double));
    for (size_t i = 0; i < model->lags; i++)
        lag_clear(&stream->lags[i]);
    memset(stream->data + model->stream.filters, 0,
           (model->stream.last - model->stream.filters) * sizeof(double));
}

/* Moves the streams on to their ticks. */
static void keep_ticks(const filterd_engine *engine, size_t from, size_t to)
{
    const filterd_model *model = engine->model;
    const size_t m = model->info.channels, last_at = model->path.last,
                 read_at = model->stream.read_at;
    const uint32_t engines = model->info.has_reference ? 1U << FILTERD_REFERENCE : 0;
    const bool complete = engine->block.complete;
    const filterd_tick *tick = engine->ticks + from;
    filterd_estimate *out = engine->block.out + from;
    if (!complete)
        keep_inputs(engine, from, to);
    for (size_t k = from; k < to; k++, tick++, out++) {
        stream_head *head = &tick->stream->head;
        double *inputs = tick->stream->data, *last = inputs + last_at;
        stream_time *read = (stream_time *)(inputs + read_at);
        const double *y = engine->block.y[k];
        const int64_t age = engine->block.age[k];
        out->engines = engines;
        count_tick(tick, out);
        head->filtered_at = head->newest;
        head->age = age;
        head->phase = PHASE_RUNNING;
        for (size_t j = 0; j < m; j++) {
            if (complete)
                inputs[j] = y[j];
            else if (isnan(y[j]))
                continue;
            last[j] = y[j];
            read[j] = age;
        }
    }
}

void commit_flush(filterd_engine *engine)
{
    for (size_t kind = 0; engine->unflushed && kind < FILTERD_ENGINES; kind++)
        if (engine->work[kind] && engine_methods(engine, kind)->flush)
            engine_methods(engine, kind)->flush(engine->work[kind]);
    engine->unflushed = 0;
}

/* Moves on the paths of seats that were all accepted. */
static void commit_paths(filterd_engine *engine, size_t from, size_t to)
{
    const filterd_model_info *info = &engine->model->info;
    for (size_t k = from; info->history && k < to; k++)
        add_to_history(engine, &engine->given[k]);
    if (engine->block.starts)
        restart_path(engine->ticks->stream, engine->ticks->t);
    if (info->features)
        features_advance(engine, from, to);
    keep_ticks(engine, from, to);
    size_t filled =
        info->has_reference ? info->layout.engine[FILTERD_REFERENCE].loglik + 1 : info->channels;
    for (size_t k = from; filled < info->layout.size && k < to; k++)
        fill_nil(engine->block.values[k], filled, info->layout.size);
}

/* The rank and the spill that a careful tick leaves. */
static void keep_rare_parts(filter_block *block, filterd_stream *stream)
{
    if (block->refused) {
        free(block->next_spill);
    } else {
        stream->head.rank = (uint16_t)block->rank;
        stream_set_spill(stream, block->next_spill);
        block->spill = stream->spill;
    }
    block->next_spill = NULL;
}

static void derive(filterd_engine *engine, filterd_stream *stream, filterd_estimate *out)
{
    variables_load(engine, stream);
    outputs_evaluate(engine, out, stream->head.spilled);
    out->alarms = outputs_alarms(engine, stream, out, stream->head.alarms);
    out->alarms_changed = out->alarms ^ stream->head.alarms;
    stream->head.alarms = out->alarms;
}

void commit_block(filterd_engine *engine)
{
    const filterd_model_info *info = &engine->model->info;
    filter_block *block = &engine->block;
    for (size_t from = 0, to; from < block->count; from = to + 1) {
        seat_set ahead = block->refused >> from;
        to = ahead ? from + (size_t)__builtin_ctz(ahead) : block->count;
        if (from < to)
            commit_paths(engine, from, to);
    }
    if (block->careful)
        keep_rare_parts(block, engine->ticks->stream);

    if (engine->unflushed + block->count > FILTERD_MAX_BATCH)
        commit_flush(engine);
    engine->unflushed += engine->defers ? block->count : 0;
    for (size_t kind = 0; kind < FILTERD_ENGINES; kind++) {
        if (engine->work[kind])
            engine_methods(engine, kind)->commit(engine->work[kind], block);
        if (kind == FILTERD_REFERENCE && engine->earlier_means)
            features_follow_states(engine);
        if (kind == FILTERD_REFERENCE && engine->learns)
            engine_adapter(engine)->learn(engine_adapter(engine), block);
    }

    bool taps = engine->tap && engine->mode == RUN_LIVE, derives = info->outputs || info->alarms;
    if (derives && engine->model->reads_learned)
        commit_flush(engine);
    for (size_t k = 0; (taps || derives) && k < block->count; k++) {
        if (block->refused >> k & 1)
            continue;
        if (taps) {
            learned_view view = learned_view_of(block, k);
            engine->tap(engine->tap_context, (size_t)(engine->given + k - engine->batch), &view,
                        &block->out[k]);
        }
        if (derives)
            derive(engine, engine->ticks[k].stream, &block->out[k]);
    }
}
