/* A short cut for the commonest work: a full set of lanes, of settled streams, under a model that
 * has only constant equations. It gives the bits of admit.c, group.c and commit.c, without their
 * questions; at anything unusual it leaves the ticks to them, untouched. */

#include <math.h>

#include "core/engine/work.h"

bool steady_suits(const filterd_engine *engine)
{
    const filterd_model *model = engine->model;
    const filterd_model_info *info = &model->info;
    return engine->lanes && model->plain_channels && !model->varying && !info->features &&
           !info->history && !info->outputs && !info->alarms && !engine->lanes->wants_spread &&
           !engine->has_learned && !engine->tap;
}

static bool is_settled(const filterd_tick *ticks, size_t k, uint64_t longest_gap)
{
    const stream_head *head = &ticks[k].stream->head;
    uint64_t gap = (uint64_t)ticks[k].t - (uint64_t)head->newest;
    bool settled = (head->phase == PHASE_RUNNING) & !head->rank & !head->owed_flags &
                   (ticks[k].t > head->newest) & (head->newest == head->filtered_at) &
                   (gap <= longest_gap) & (gap <= (uint64_t)(INT64_MAX - head->age));
    for (size_t other = 0; other < k; other++)
        settled &= ticks[other].stream != ticks[k].stream;
    return settled;
}

static bool fill_lanes(const filterd_engine *engine, const filterd_tick *ticks, double **laws)
{
    const filterd_model *model = engine->model;
    const filterd_spec *spec = model->info.spec;
    const size_t width = engine->width, m = model->info.channels, law = model->stream.law;
    const uint64_t longest_gap = spec->max_gap ? (uint64_t)spec->max_gap : INT64_MAX;
    const bool path = model->system.path;
    const double unit = (double)spec->time_unit;
    double *restrict y = engine->lanes->y, *restrict dt = engine->lanes->dt;
    bool complete = true;
    for (size_t k = 0; k < width; k++) {
        filterd_stream *stream = ticks[k].stream;
        if (!is_settled(ticks, k, longest_gap))
            return false;
        laws[k] = stream->data + law;
        dt[k] = (double)(ticks[k].t - stream->head.newest) / unit;
        for (size_t j = 0; j < m; j++) { /* the last channels follow the m inputs */
            double value = ticks[k].values[j];
            complete &= isfinite(value);
            y[j * width + k] = path ? value - stream->data[m + j] : value;
        }
    }
    return complete;
}

static void commit(const filterd_model *model, const filterd_tick *tick, filterd_estimate *out)
{
    filterd_stream *stream = tick->stream;
    stream_head *head = &stream->head;
    const size_t m = model->info.channels;
    const int64_t t = tick->t, age = head->age + (t - head->newest);
    double *restrict data = stream->data, *restrict last = data + model->stream.last;
    stream_time *read_at = (stream_time *)(data + model->stream.read_at);
    for (size_t j = 0; j < m; j++) {
        data[j] = data[m + j] = last[j] = out->values[j] = tick->values[j];
        read_at[j] = age;
    }
    head->age = age;
    head->newest = head->filtered_at = t;
    *out = (filterd_estimate){.seq = ++head->seq,
                              .t = t,
                              .flags = model->flags,
                              .engines = 1U << FILTERD_REFERENCE,
                              .values = out->values};
    stream->last = (stream_last){
        .t = t, .flags = model->flags, .engines = 1U << FILTERD_REFERENCE, .exists = true};
}

bool steady_run(filterd_engine *engine, const filterd_tick *ticks, filterd_estimate *out)
{
    const filterd_model *model = engine->model;
    reference_lanes *lanes = engine->lanes;
    const lanes_kernel *kernel = lanes->kernel;
    size_t width = engine->width, m = model->info.channels,
           law_size = system_law_size(model->system.n);
    double *laws[LANES_MAX_WIDTH] = {0}, *results[LANES_MAX_WIDTH], *lasts[LANES_MAX_WIDTH];
    if (!fill_lanes(engine, ticks, laws))
        return false;
    kernel->gather(law_size, (const double *const *)laws, lanes->law);
    kernel->predict(lanes);
    kernel->innovate(lanes);
    kernel->update(lanes);
    kernel->report(lanes);
    for (size_t k = 0; k < width; k++) {
        if (lanes->faults[k] != 0)
            return false;
        results[k] = out[k].values + m;
        lasts[k] = ticks[k].stream->data + model->stream.last + m;
    }
    for (size_t k = 0; k < width; k++)
        commit(model, &ticks[k], &out[k]);
    kernel->scatter(law_size, lanes->law, laws);
    kernel->scatter(lanes_result_size(&model->system), lanes->result, results);
    kernel->scatter(lanes_result_size(&model->system), lanes->result, lasts);
    return true;
}
