/* The values of the variables that formulas read. */

#include <math.h>

#include "core/engine/work.h"
#include "core/path/feature.h"

static double time_slot(const filterd_model *model, size_t slot, int64_t t, int64_t origin)
{
    return slot == SLOT_CLOCK ? (double)t / 1e9
                              : (double)((uint64_t)t - (uint64_t)origin) / model->unit;
}

void variables_load(filterd_engine *engine, const filterd_stream *stream)
{
    for (size_t i = 0; i < engine->model->path.size; i++)
        engine->variables[SLOT_PATH + i] = stream->data[i];
    for (size_t slot = SLOT_T; slot <= SLOT_CLOCK; slot++)
        engine->variables[slot] =
            time_slot(engine->model, slot, stream->head.filtered_at, stream->head.origin);
}

void stream_recall_givens(filterd_stream *stream)
{
    const filterd_model *model = stream->model;
    for (size_t i = 0; i < model->given_count; i++) {
        size_t slot = model->givens[i];
        stream->data[model->stream.last + model->info.width + i] =
            slot < SLOT_PATH ? time_slot(model, slot, stream->head.filtered_at, stream->head.origin)
                             : stream->data[slot - SLOT_PATH];
    }
}

/* Entry i of the path of a stream that is not running yet. Where there is no previous tick, or it
 * lacked a value, this one stands in. */
static double path_or_stand_in(const filterd_engine *engine, size_t i)
{
    const filterd_model *model = engine->model;
    double kept = engine->block.data[0][i];
    if (i >= model->path.own || !(engine->block.starts || isnan(kept)))
        return kept;
    if (i >= model->path.features) {
        const model_feature *feature = &model->features[i - model->path.features];
        return feature_start(feature->kind,
                             path_or_stand_in(engine, model->path.last + feature->source));
    }
    double brought =
        i < model->path.last ? engine->ticks->values[i] : engine->block.y[0][i - model->path.last];
    return isnan(brought) ? kept : brought;
}

void variables_load_column(const filter_block *block, size_t slot, bool now, double *column)
{
    const filterd_engine *engine = (const filterd_engine *)block;
    const filterd_model *model = engine->model;
    const filterd_tick *ticks = engine->ticks;
    if (slot == SLOT_DT) {
        memcpy(column, block->dt, block->count * sizeof *column);
    } else if (slot < SLOT_PATH) {
        for (size_t k = 0; k < block->count; k++) {
            const stream_head *head = &ticks[k].stream->head;
            column[k] = time_slot(model, slot, now ? ticks[k].t : head->filtered_at,
                                  block->starts ? ticks[k].t : head->origin);
        }
    } else if (slot >= model->rounding_slot) {
        for (size_t k = 0; k < block->count; k++)
            column[k] = rounding_covariance(engine, k, slot - model->rounding_slot);
    } else {
        size_t i = slot - SLOT_PATH;
        for (size_t k = 0; k < block->count; k++)
            column[k] = block->data[k][i];
        if (block->starts || ticks->stream->head.phase != PHASE_RUNNING)
            column[0] = path_or_stand_in(engine, i);
        for (size_t k = 0; now && i < model->info.fields && k < block->count; k++)
            if (!isnan(ticks[k].values[i]))
                column[k] = ticks[k].values[i];
    }
}
