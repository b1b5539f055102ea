/* Writes accepted ticks to their streams, and hands them to the learned engines. */

#include <math.h>

#include "core/engine/work.h"
#include "core/path/feature.h"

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
                engine->data[k][i] = engine->ticks[k].values[i];
}

void commit_waiting(filterd_engine *engine)
{
    const filterd_model *model = engine->model;
    const filterd_tick *tick = engine->ticks;
    filterd_estimate *out = engine->out;
    filterd_stream *stream = tick->stream;
    add_to_history(engine, tick);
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
    for (size_t i = 0; i < model->lags; i++)
        lag_clear(&stream->lags[i]);
    memset(stream->data + model->stream.learned[0], 0,
           (model->stream.last - model->stream.learned[0]) * sizeof(double));
}

static void advance_lag(const filterd_engine *engine, size_t k, const model_feature *feature,
                        double scale, double y, double *value)
{
    const filterd_model *model = engine->model;
    lag_line *line = &engine->ticks[k].stream->lags[feature->line];
    int64_t by = llround(fmin(scale * model->unit, 0x1p62));
    if (!isnan(y))
        lag_push(line, engine->age[k], y, by, model->tick_limit);
    bool thinned = false;
    if (line->end > line->first)
        *value = lag_read(line, engine->age[k] - by, &thinned);
    if (thinned)
        engine->out[k].flags |= FILTERD_FLAG_THINNED;
}

/* A scale that reads the stream's own parameters. */
static double own_scale(filterd_engine *engine, const formula *scale, const double *data)
{
    for (size_t i = 0; i < scale->slot_count; i++)
        engine->variables[scale->slots[i]] = data[scale->slots[i] - SLOT_PATH];
    return formula_value(scale, engine->variables);
}

/* Before the channels' last values and times move on. */
static void advance_feature(filterd_engine *engine, size_t i, size_t from, size_t to)
{
    const filterd_model *model = engine->model;
    const model_feature *feature = &model->features[i];
    const filterd_feature_kind kind = feature->kind;
    const size_t j = feature->channel, at = model->path.features + i, last = model->path.last + j;
    double *dt = engine->feature_work, *scale = dt + LANES_BLOCK, *decay = scale + LANES_BLOCK;
    for (size_t k = from; k < to; k++) {
        int64_t read_at = ((stream_time *)engine->data[k])[model->stream.read_at + j];
        dt[k] = (double)(engine->age[k] - (read_at < 0 ? 0 : read_at)) / model->unit;
        scale[k] = feature->scale.code ? own_scale(engine, &feature->scale, engine->data[k])
                                       : feature->scale.value;
    }
    feature_decays(kind, to - from, dt + from, scale + from, decay + from);
    for (size_t k = from; k < to; k++) {
        double *value = engine->data[k] + at, before = engine->data[k][last], y = engine->y[k][j];
        bool begins = isnan(*value);
        if (begins && isnan(y))
            y = before;
        if (kind == FILTERD_FEATURE_LAG)
            advance_lag(engine, k, feature, scale[k], y, value);
        else if (!isnan(y))
            *value = begins ? feature_start(kind, y)
                            : feature_next(kind, *value, before, y, dt[k], scale[k], decay[k]);
    }
}

/* Moves the streams on to their ticks. */
static void keep_ticks(const filterd_engine *engine, size_t from, size_t to)
{
    const filterd_model *model = engine->model;
    const size_t m = model->info.channels, last_at = model->path.last,
                 read_at = model->stream.read_at;
    const uint32_t engines = engine->lanes ? 1U << FILTERD_REFERENCE : 0;
    const bool complete = engine->complete;
    const filterd_tick *tick = engine->ticks + from;
    filterd_estimate *out = engine->out + from;
    if (!complete)
        keep_inputs(engine, from, to);
    for (size_t k = from; k < to; k++, tick++, out++) {
        stream_head *head = &tick->stream->head;
        double *inputs = tick->stream->data, *last = inputs + last_at;
        stream_time *read = (stream_time *)(inputs + read_at);
        const double *y = engine->y[k];
        const int64_t age = engine->age[k];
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

static void keep_diffuse_part(const filterd_engine *engine)
{
    filterd_stream *stream = engine->ticks->stream;
    const filterd_model *model = engine->model;
    const filterd_engine_layout *at = &model->info.layout.engine[FILTERD_REFERENCE];
    const belief *law = &engine->law;
    filterd_estimate *out = engine->out;
    stream->head.rank = (uint16_t)law->rank;
    if (model->diffuse_prior) {
        memset(stream->data + model->stream.diffuse, 0, law->n * law->n * sizeof(double));
        memcpy(stream->data + model->stream.diffuse, law->A, law->rank * law->n * sizeof(double));
    }
    belief_hide_diffuse(law, at->states, out->values + at->mean, out->values + at->cov);
    if (law->rank)
        out->flags |= FILTERD_FLAG_DIFFUSE;
}

void commit_flush(filterd_engine *engine)
{
    for (size_t kind = 0; engine->unflushed && kind < FILTERD_ENGINES; kind++)
        if (engine->learned[kind])
            engine->model->learned[kind]->methods->flush(engine->learned[kind]);
    engine->unflushed = 0;
}

static void show_to_learners(filterd_engine *engine, size_t from, size_t to)
{
    const filterd_model *model = engine->model;
    if (engine->unflushed + (to - from) > FILTERD_MAX_BATCH)
        commit_flush(engine);
    engine->unflushed += to - from;
    learned_view views[LANES_BLOCK];
    for (size_t k = from; k < to; k++) {
        const double *data = engine->data[k];
        views[k] = (learned_view){.first = engine->starts,
                                  .age = (double)engine->age[k] / model->unit,
                                  .dt = engine->dt[k],
                                  .t = engine->ticks[k].t,
                                  .y = engine->y[k],
                                  .last = data + model->path.last,
                                  .inputs = data,
                                  .features = data + model->path.features,
                                  .own = data + model->path.own};
    }
    for (size_t k = from; engine->tap && engine->mode == RUN_LIVE && k < to; k++)
        engine->tap(engine->tap_context, (size_t)(engine->ticks + k - engine->batch), &views[k],
                    &engine->out[k]);
    for (size_t kind = 0; kind < FILTERD_ENGINES; kind++)
        for (size_t k = from; engine->learned[kind] && k < to; k++)
            model->learned[kind]->methods->step(
                engine->learned[kind], engine->data[k] + model->stream.learned[kind], &views[k],
                engine->mode == RUN_REPLAY_QUIET ? NULL : &engine->out[k]);
}

static void derive(filterd_engine *engine, filterd_stream *stream, filterd_estimate *out)
{
    if (!engine->lanes) /* the mean is a learned engine's */
        commit_flush(engine);
    coefficients_load_variables(engine, stream);
    outputs_evaluate(engine, out);
    out->alarms = outputs_alarms(engine, out, stream->head.alarms);
    out->alarms_changed = out->alarms ^ stream->head.alarms;
    stream->head.alarms = out->alarms;
}

/* The lanes' laws go to the streams, and their results to the estimates. */
static void empty_lanes(filterd_engine *engine)
{
    const filterd_model *model = engine->model;
    const reference_lanes *lanes = engine->lanes;
    for (seat_set left = engine->refused; left; left &= left - 1)
        engine->data[__builtin_ctz(left)] = engine->nowhere;
    lanes->kernel->scatter(lanes, system_law_size(model->system.n), lanes->law, engine->data,
                           model->stream.law);
    lanes->kernel->scatter(lanes, lanes_result_size(&model->system), lanes->result, engine->values,
                           model->info.channels);
    if (!engine->refused && (engine->starts || engine->ticks->stream->head.rank))
        keep_diffuse_part(engine);
}

static void commit_seats(filterd_engine *engine, size_t from, size_t to)
{
    const filterd_model *model = engine->model;
    const filterd_model_info *info = &model->info;
    const filterd_tick *ticks = engine->ticks;
    filterd_estimate *out = engine->out;
    size_t m = info->channels;
    if (engine->starts)
        restart_path(ticks->stream, ticks->t);
    for (size_t i = 0; i < info->features; i++)
        advance_feature(engine, i, from, to);
    keep_ticks(engine, from, to);
    for (size_t k = from; engine->lanes && engine->lanes->wants_spread && k < to; k++)
        memcpy(engine->data[k] + model->stream.strikes, engine->strikes + k * m,
               m * sizeof(double));

    size_t filled = engine->lanes ? info->layout.engine[FILTERD_REFERENCE].loglik + 1 : m;
    for (size_t k = from; filled < info->layout.size && k < to; k++)
        fill_nil(engine->values[k], filled, info->layout.size);
    if (engine->has_learned || engine->tap)
        show_to_learners(engine, from, to);
    for (size_t k = from; (info->outputs || info->alarms) && k < to; k++)
        derive(engine, ticks[k].stream, &out[k]);
}

void commit_block(filterd_engine *engine)
{
    for (size_t k = 0; engine->model->info.history && k < engine->seated; k++)
        if (!(engine->refused >> k & 1))
            add_to_history(engine, &engine->ticks[k]);
    if (engine->lanes)
        empty_lanes(engine);
    for (size_t from = 0, to; from < engine->seated; from = to + 1) {
        seat_set ahead = engine->refused >> from;
        to = ahead ? from + (size_t)__builtin_ctz(ahead) : engine->seated;
        if (from < to)
            commit_seats(engine, from, to);
    }
}
