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
static void keep_tick(const filterd_engine *engine, const filterd_tick *tick)
{
    if (engine->model->info.history && engine->mode == RUN_LIVE)
        history_append(tick->stream, tick->t, tick->values);
}

static inline void count_tick(const filterd_tick *tick, filterd_estimate *out)
{
    stream_head *head = &tick->stream->head;
    out->seq = ++head->seq;
    out->t = head->newest = tick->t;
    out->alarms = head->alarms;
    out->alarms_changed = 0;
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
    keep_tick(engine, tick);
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
    int64_t by = llround(fmin(scale * (double)model->info.spec->time_unit, 0x1p62));
    if (!isnan(y))
        lag_push(line, engine->age[k], y, by, model->tick_limit);
    bool thinned = false;
    if (line->end > line->first)
        *value = lag_read(line, engine->age[k] - by, &thinned);
    if (thinned)
        engine->out[k].flags |= FILTERD_FLAG_THINNED;
}

/* Before the channels' last values and times move on. */
static void advance_feature(filterd_engine *engine, size_t i, size_t from, size_t to)
{
    const filterd_model *model = engine->model;
    const model_feature *feature = &model->features[i];
    double unit = (double)model->info.spec->time_unit;
    for (size_t k = from; k < to; k++) {
        double *data = engine->data[k], *value = data + model->path.features + i;
        for (size_t s = 0; s < feature->scale.slot_count; s++)
            engine->variables[feature->scale.slots[s]] = data[feature->scale.slots[s] - SLOT_PATH];
        double scale = formula_value(&feature->scale, engine->variables);
        double before = data[model->path.last + feature->channel];
        double y = engine->y[k][feature->channel];
        bool begins = isnan(*value);
        if (begins && isnan(y))
            y = before;
        if (feature->kind == FILTERD_FEATURE_LAG) {
            advance_lag(engine, k, feature, scale, y, value);
        } else if (begins && !isnan(y)) {
            *value = feature_start(feature->kind, y);
        } else if (!isnan(y)) {
            int64_t read_at = ((stream_time *)data)[model->stream.read_at + feature->channel];
            double dt = (double)(engine->age[k] - (read_at < 0 ? 0 : read_at)) / unit;
            *value = feature_next(feature->kind, *value, before, y, dt, scale);
        }
    }
}

static void keep_readings(const filterd_engine *engine, size_t from, size_t to)
{
    const filterd_model *model = engine->model;
    for (size_t j = 0; j < model->info.channels; j++) {
        size_t last = model->path.last + j, read_at = model->stream.read_at + j;
        for (size_t k = from; k < to; k++) {
            double y = engine->y[k][j], *data = engine->data[k];
            if (!isnan(y)) {
                data[last] = y;
                ((stream_time *)data)[read_at] = engine->age[k];
            }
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

static void show_to_learners(filterd_engine *engine, size_t k)
{
    const filterd_model *model = engine->model;
    double *data = engine->data[k];
    filterd_estimate *out = &engine->out[k];
    learned_view view = {.first = engine->starts,
                         .age = (double)engine->age[k] / (double)model->info.spec->time_unit,
                         .dt = engine->dt[k],
                         .t = engine->ticks[k].t,
                         .y = engine->y[k],
                         .last = data + model->path.last,
                         .inputs = data,
                         .features = data + model->path.features,
                         .own = data + model->path.own};
    if (engine->tap && engine->mode == RUN_LIVE)
        engine->tap(engine->tap_context, (size_t)(engine->ticks + k - engine->batch), &view, out);
    for (size_t kind = 0; kind < FILTERD_ENGINES; kind++)
        if (engine->learned[kind])
            model->learned[kind]->methods->step(engine->learned[kind],
                                                data + model->stream.learned[kind], &view,
                                                engine->mode == RUN_REPLAY_QUIET ? NULL : out);
    if (++engine->unflushed == FILTERD_MAX_BATCH)
        commit_flush(engine);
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
    for (size_t k = engine->seated; k < lanes->groups * lanes->width; k++)
        engine->data[k] = engine->values[k] = engine->nowhere;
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
    keep_inputs(engine, from, to);
    keep_readings(engine, from, to);
    uint32_t engines = engine->lanes ? 1U << FILTERD_REFERENCE : 0;
    for (size_t k = from; k < to; k++) {
        stream_head *head = &ticks[k].stream->head;
        count_tick(&ticks[k], &out[k]);
        out[k].engines = engines;
        head->filtered_at = head->newest;
        head->age = engine->age[k];
        head->phase = PHASE_RUNNING;
    }
    for (size_t k = from; engine->lanes && engine->lanes->wants_spread && k < to; k++)
        memcpy(engine->data[k] + model->stream.strikes, engine->strikes + k * m,
               m * sizeof(double));

    size_t filled = engine->lanes ? info->layout.engine[FILTERD_REFERENCE].loglik + 1 : m;
    for (size_t k = from; filled < info->layout.size && k < to; k++)
        fill_nil(engine->values[k], filled, info->layout.size);
    for (size_t k = from; (engine->has_learned || engine->tap) && k < to; k++)
        show_to_learners(engine, k);
    for (size_t k = from; (info->outputs || info->alarms) && k < to; k++)
        derive(engine, ticks[k].stream, &out[k]);
}

void commit_block(filterd_engine *engine)
{
    for (size_t k = 0; engine->model->info.history && k < engine->seated; k++)
        if (!(engine->refused >> k & 1))
            keep_tick(engine, &engine->ticks[k]);
    if (engine->lanes)
        empty_lanes(engine);
    for (size_t from = 0, to; from < engine->seated; from = to + 1) {
        seat_set ahead = engine->refused >> from;
        to = ahead ? from + (size_t)__builtin_ctz(ahead) : engine->seated;
        if (from < to)
            commit_seats(engine, from, to);
    }
}
