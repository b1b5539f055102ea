/* Moves the streams' features on to their ticks. */

#include <math.h>

#include "core/engine/work.h"
#include "core/path/feature.h"

static void advance_lag(const filterd_engine *engine, size_t k, const model_feature *feature,
                        double scale, double y, double *value)
{
    const filterd_model *model = engine->model;
    lag_line *line = &engine->ticks[k].stream->lags[feature->line];
    int64_t by = llround(fmin(scale * model->unit, 0x1p62));
    if (!isnan(y))
        lag_push(line, engine->block.age[k], y, by, model->tick_limit);
    bool thinned = false;
    if (line->end > line->first)
        *value = lag_read(line, engine->block.age[k] - by, &thinned);
    if (thinned)
        engine->block.out[k].flags |= FILTERD_FLAG_THINNED;
}

/* A scale that reads the stream's own parameters. */
static double own_scale(filterd_engine *engine, const formula *scale, const double *data)
{
    for (size_t i = 0; i < scale->slot_count; i++)
        engine->variables[scale->slots[i]] = data[scale->slots[i] - SLOT_PATH];
    return formula_value(scale, engine->variables);
}

static void advance_innovations(filterd_engine *engine, size_t i, size_t from, size_t to)
{
    const filterd_model *model = engine->model;
    const model_feature *feature = &model->features[i];
    for (size_t k = from; k < to; k++) {
        double *data = engine->block.data[k], *value = data + model->path.features + i;
        double z = engine->block.z[k * model->info.channels + feature->source];
        if (isnan(*value))
            *value = feature_start(feature->kind, NAN);
        if (isfinite(z))
            *value = feature_after_innovation(feature->kind, *value, z,
                                              own_scale(engine, &feature->scale, data),
                                              model->info.spec->gate.sigmas);
    }
}

static void advance_feature(filterd_engine *engine, size_t i, size_t from, size_t to)
{
    const filterd_model *model = engine->model;
    const model_feature *feature = &model->features[i];
    const filterd_feature_kind kind = feature->kind;
    const size_t j = feature->source, at = model->path.features + i, last = model->path.last + j;
    double *dt = engine->feature_work, *scale = dt + FILTER_BLOCK, *decay = scale + FILTER_BLOCK;
    for (size_t k = from; k < to; k++) {
        int64_t read_at = ((stream_time *)engine->block.data[k])[model->stream.read_at + j];
        dt[k] = (double)(engine->block.age[k] - (read_at < 0 ? 0 : read_at)) / model->unit;
        scale[k] = feature->scale.code ? own_scale(engine, &feature->scale, engine->block.data[k])
                                       : feature->scale.value;
    }
    feature_decays(kind, to - from, dt + from, scale + from, decay + from);
    for (size_t k = from; k < to; k++) {
        double *value = engine->block.data[k] + at, before = engine->block.data[k][last],
               y = engine->block.y[k][j];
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

void features_advance(filterd_engine *engine, size_t from, size_t to)
{
    const filterd_model *model = engine->model;
    const filter_block *block = &engine->block;
    for (size_t i = 0; i < model->info.features; i++) {
        if (feature_of_innovations(model->features[i].kind))
            advance_innovations(engine, i, from, to);
        else if (!model->features[i].of_state)
            advance_feature(engine, i, from, to);
    }
    for (size_t k = from, n = model->info.states; engine->earlier_means && k < to; k++)
        memcpy(engine->earlier_means + k * n, block->data[k] + model->stream.law,
               n * sizeof(double));
}

void features_follow_states(filterd_engine *engine)
{
    const filterd_model *model = engine->model;
    const filter_block *block = &engine->block;
    const size_t n = model->info.states, shown = model->info.layout.engine[FILTERD_REFERENCE].mean;
    for (size_t i = 0; i < model->info.features; i++) {
        const model_feature *feature = &model->features[i];
        for (size_t k = 0; feature->of_state && k < block->count; k++) {
            if (block->refused >> k & 1 || isnan(block->values[k][shown + feature->source]))
                continue;
            /* The law's own mean, since the estimate's wraps if it is an angle. */
            double *data = block->data[k], *value = data + model->path.features + i, decay;
            double mean = data[model->stream.law + feature->source];
            double scale = own_scale(engine, &feature->scale, data);
            feature_decays(feature->kind, 1, &block->dt[k], &scale, &decay);
            *value = isnan(*value) ? feature_start(feature->kind, mean)
                                   : feature_next(feature->kind, *value,
                                                  engine->earlier_means[k * n + feature->source],
                                                  mean, block->dt[k], scale, decay);
        }
    }
}
