/* Writes an accepted tick to its stream, and hands it to the learned engines. */

#include <math.h>

#include "core/engine/work.h"
#include "core/path/feature.h"

static void fill_nil(double *values, size_t from, size_t to)
{
    for (size_t i = from; i < to; i++)
        values[i] = NAN;
}

static inline void count_tick(const filterd_tick *tick, filterd_estimate *out)
{
    filterd_stream *stream = tick->stream;
    for (size_t i = 0; i < stream->model->info.fields; i++)
        if (!isnan(tick->values[i]))
            stream->data[i] = tick->values[i];
    out->seq = ++stream->head.seq;
    out->t = stream->head.newest = tick->t;
    out->alarms = stream->head.alarms;
    out->alarms_changed = 0;
    stream->head.owed_flags = 0;
}

void commit_waiting(filterd_engine *engine, const filterd_tick *tick, filterd_estimate *out)
{
    const filterd_model *model = engine->model;
    filterd_stream *stream = tick->stream;
    commit_begin(engine, tick);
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

static void restart_path(filterd_stream *stream, const engine_seat *seat)
{
    const filterd_model *model = stream->model;
    stream->head.origin = seat->tick->t;
    for (size_t j = 0; j < model->info.channels; j++)
        stream_read_at(stream)[j] = model->system.path ? 0 : -1;
    fill_nil(stream->data, model->path.features, model->path.own);
    for (size_t i = 0; i < model->lags; i++)
        lag_clear(&stream->lags[i]);
    memset(stream->data + model->stream.learned[0], 0,
           (model->stream.last - model->stream.learned[0]) * sizeof(double));
}

static void advance_lag(const engine_seat *seat, const model_feature *feature, double scale,
                        double y, double *value)
{
    filterd_stream *stream = seat->tick->stream;
    lag_line *line = &stream->lags[feature->line];
    int64_t by = llround(fmin(scale * (double)stream->model->info.spec->time_unit, 0x1p62));
    if (!isnan(y))
        lag_push(line, seat->age, y, by, stream->model->tick_limit);
    bool thinned = false;
    if (line->end > line->first)
        *value = lag_read(line, seat->age - by, &thinned);
    if (thinned)
        seat->out->flags |= FILTERD_FLAG_THINNED;
}

/* Before the channels' last values and times move on. */
static void advance_features(filterd_engine *engine, const engine_seat *seat)
{
    const filterd_model *model = engine->model;
    filterd_stream *stream = seat->tick->stream;
    for (size_t i = model->path.own; i < model->path.size; i++)
        engine->variables[SLOT_PATH + i] = stream->data[i];
    for (size_t i = 0; i < model->info.features; i++) {
        const model_feature *feature = &model->features[i];
        double *value = stream->data + model->path.features + i;
        double before = stream->data[model->path.last + feature->channel];
        double y = seat->y[feature->channel], scale = formula_value(&engine->scales[i]);
        bool begins = isnan(*value);
        if (begins && isnan(y))
            y = before;
        if (feature->kind == FILTERD_FEATURE_LAG) {
            advance_lag(seat, feature, scale, y, value);
        } else if (begins && !isnan(y)) {
            *value = feature_start(feature->kind, y);
        } else if (!isnan(y)) {
            int64_t read_at = stream_read_at(stream)[feature->channel];
            double dt = (double)(seat->age - (read_at < 0 ? 0 : read_at)) /
                        (double)model->info.spec->time_unit;
            *value = feature_next(feature->kind, *value, before, y, dt, scale);
        }
    }
}

static void keep_diffuse_part(const engine_seat *seat)
{
    filterd_stream *stream = seat->tick->stream;
    const filterd_model *model = stream->model;
    const filterd_engine_layout *at = &model->info.layout.engine[FILTERD_REFERENCE];
    const belief *law = &seat->law;
    stream->head.rank = (uint16_t)law->rank;
    if (model->diffuse_prior) {
        memset(stream->data + model->stream.diffuse, 0, law->n * law->n * sizeof(double));
        memcpy(stream->data + model->stream.diffuse, law->A, law->rank * law->n * sizeof(double));
    }
    belief_hide_diffuse(law, at->states, seat->out->values + at->mean, seat->out->values + at->cov);
    if (law->rank)
        seat->out->flags |= FILTERD_FLAG_DIFFUSE;
}

void commit_flush(filterd_engine *engine)
{
    for (size_t kind = 0; engine->unflushed && kind < FILTERD_ENGINES; kind++)
        if (engine->learned[kind])
            engine->model->learned[kind]->methods->flush(engine->learned[kind]);
    engine->unflushed = 0;
}

static void show_to_learners(filterd_engine *engine, const engine_seat *seat)
{
    const filterd_model *model = engine->model;
    filterd_stream *stream = seat->tick->stream;
    learned_view view = {.first = seat->starts,
                         .age = (double)seat->age / (double)model->info.spec->time_unit,
                         .dt = seat->dt,
                         .t = seat->tick->t,
                         .y = seat->y,
                         .last = stream->data + model->path.last,
                         .inputs = stream->data,
                         .features = stream->data + model->path.features,
                         .own = stream->data + model->path.own};
    if (engine->tap && engine->mode == RUN_LIVE)
        engine->tap(engine->tap_context, (size_t)(seat->tick - engine->batch), &view, seat->out);
    for (size_t kind = 0; kind < FILTERD_ENGINES; kind++)
        if (engine->learned[kind])
            model->learned[kind]->methods->step(
                engine->learned[kind], stream->data + model->stream.learned[kind], &view,
                engine->mode == RUN_REPLAY_QUIET ? NULL : seat->out);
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

void commit_filtered(filterd_engine *engine, const engine_seat *seat)
{
    const filterd_model *model = engine->model;
    const filterd_model_info *info = &model->info;
    filterd_stream *stream = seat->tick->stream;
    filterd_estimate *out = seat->out;
    count_tick(seat->tick, out);
    if (seat->starts)
        restart_path(stream, seat);
    if (info->features)
        advance_features(engine, seat);
    for (size_t j = 0; j < info->channels; j++)
        if (!isnan(seat->y[j])) {
            stream->data[model->path.last + j] = seat->y[j];
            stream_read_at(stream)[j] = seat->age;
        }
    stream->head.filtered_at = seat->tick->t;
    stream->head.age = seat->age;
    stream->head.phase = PHASE_RUNNING;

    size_t filled = info->channels;
    out->engines = 0;
    if (engine->lanes) {
        out->engines = 1U << FILTERD_REFERENCE;
        filled = info->layout.engine[FILTERD_REFERENCE].loglik + 1;
        if (stream->head.rank || seat->starts)
            keep_diffuse_part(seat);
        if (engine->lanes->wants_spread)
            memcpy(stream->data + model->stream.strikes, seat->strikes,
                   info->channels * sizeof(double));
    }
    fill_nil(out->values, filled, info->layout.size);
    if (engine->has_learned || engine->tap)
        show_to_learners(engine, seat);
    if (info->outputs || info->alarms)
        derive(engine, stream, out);
}
