#include "core/engine/sweep.h"

#include <math.h>

#include "core/engine/work.h"

/* Ticks are made ready before the filter can say how many it takes. So a sweep is offered at most
 * twice what the one before it took, and this many more. */
#define LEAST_OFFERED 16

static bool reads_only_params(const filterd_model *model, const model_stage *stage)
{
    for (const size_t *slot = stage->slots; slot < stage->slots + stage->slot_count; slot++)
        if (*slot < SLOT_PATH + model->path.own || *slot >= model->rounding_slot)
            return false;
    return true;
}

size_t engine_sweep_capacity(const filterd_engine *engine)
{
    const filterd_model *model = engine->model;
    const filterd_model_info *info = &model->info;
    bool suits = info->has_reference && engine_methods(engine, FILTERD_REFERENCE)->sweep &&
                 !model->system.path && !info->adapted && !info->spec->late &&
                 !info->spec->drop_same_time;
    for (model_stage_kind kind = 0; kind < STAGES; kind++)
        suits &= kind == STAGE_PRIOR || reads_only_params(model, &model->stages[kind]);
    for (size_t i = 0; i < info->fields; i++)
        suits &= !model->held[i];
    for (size_t j = 0; j < info->channels; j++)
        suits &= !formula_reads(&model->channels[j], SLOT_PATH + model->path.own, info->own_count);
    return suits ? engine->capacity : 0;
}

static bool is_usual(const filterd_model *model, const double *values)
{
    const filterd_range *ranges = model->ranges;
    for (size_t i = 0; i < model->info.fields; i++)
        if (isinf(values[i]) ||
            (ranges && (values[i] < ranges[i].low || values[i] > ranges[i].high)))
            return false;
    return true;
}

/* Finds the gaps and the channels, up to the first tick that admission would refuse or flag. */
static size_t read_ticks(filterd_engine *engine, const filterd_stream *stream, sweep_ticks ticks,
                         double *dt, double *y)
{
    const filterd_model *model = engine->model;
    const size_t m = model->info.channels;
    const int64_t first = stream->head.filtered_at;
    const uint64_t time_left = (uint64_t)(INT64_MAX - stream->head.age);
    int64_t before = first;
    for (size_t i = 0; i < ticks.count; before = ticks.t[i++], y += m) {
        const double *values = ticks.values + i * ticks.width;
        uint64_t gap = (uint64_t)ticks.t[i] - (uint64_t)before;
        if (ticks.t[i] < before || gap > model->longest_gap ||
            (uint64_t)ticks.t[i] - (uint64_t)first > time_left || !is_usual(model, values))
            return i;
        dt[i] = (double)(int64_t)gap / model->unit;
        for (size_t j = 0; model->plain_channels && j < m; j++)
            y[j] = values[j];
        if (!model->plain_channels && admit_channels(engine, stream, values, y))
            return i;
    }
    return ticks.count;
}

/* False unless all the streams are ready for the tick together. */
static bool seat(filterd_engine *engine, filterd_stream *const *streams, size_t count,
                 sweep_ticks ticks, filterd_tick *seats)
{
    for (size_t k = 0; k < count; k++) {
        if (streams[k]->head.filtered_at != streams[0]->head.filtered_at ||
            streams[k]->head.age > streams[0]->head.age)
            return false;
        seats[k] = (filterd_tick){streams[k], ticks.t[0], ticks.values};
    }
    admit_block(engine, seats, count, engine->results);
    return engine->block.count == count && !engine->block.refused;
}

sweep_result engine_sweep(filterd_engine *engine, filterd_stream *const *streams, size_t count,
                          sweep_ticks ticks, sweep_sum *sums)
{
    filterd_tick seats[FILTER_BLOCK];
    if (!ticks.count || !seat(engine, streams, count, ticks, seats))
        return (sweep_result){0};
    if (!engine->sweep_room)
        engine->sweep_room = arena_alloc(
            engine->pool, SWEEP_MAX_TICKS * (2 + engine->model->info.channels), sizeof(double));
    double *dt = engine->sweep_room, *loglik = dt + SWEEP_MAX_TICKS, *y = loglik + SWEEP_MAX_TICKS;
    size_t offered = 2 * engine->swept + LEAST_OFFERED;
    offered = offered < SWEEP_MAX_TICKS ? offered : SWEEP_MAX_TICKS;
    ticks.count = ticks.count < offered ? ticks.count : offered;

    filter_sweep run = {
        .count = read_ticks(engine, streams[0], ticks, dt, y), .dt = dt, .y = y, .first = loglik};
    if (run.count)
        engine_methods(engine, FILTERD_REFERENCE)
            ->sweep(engine->work[FILTERD_REFERENCE], &engine->block, &run);
    engine->swept = run.done;
    for (size_t k = 0; run.done && k < count; k++) {
        stream_head *head = &streams[k]->head;
        int64_t t = ticks.t[run.done - 1];
        head->seq += run.done;
        head->age += (int64_t)((uint64_t)t - (uint64_t)head->filtered_at);
        head->newest = head->filtered_at = t;
        sums[k].loglik += run.loglik[k];
        sums[k].scored += (size_t)run.scored[k];
    }
    return (sweep_result){run.done, y, loglik};
}
