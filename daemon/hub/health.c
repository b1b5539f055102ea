#include "daemon/hub/health.h"

#include <math.h>

#include "core/base/duration.h"

#define MODEL_SPAN 256 /* ticks, of the moving averages */
#define STREAM_SPAN 32
#define RATE_WINDOW (3 * DURATION_SECOND) /* a rate covers one or two of these, or two ticks */

/* The most that one tick adds. A single wild reading would otherwise dwarf a sum for good, and an
 * average for thousands of ticks. */
#define MOST_NIS 100 /* for each channel: a miss by ten deviations */
#define MOST_W2 100  /* in deviations of the reference: the root of its covariance's trace */

/* A mean over the first ticks, which then forgets at a steady rate. */
static inline double blend(double average, double value, unsigned span, uint64_t count)
{
    if (__builtin_expect(count >= span && !isnan(average), true))
        return (1 - 1.0 / span) * average + 1.0 / span * value;
    return isnan(average) ? value : average + 1 / (double)count * (value - average);
}

/* Adds `count` items that each have this value. */
static inline void add_to_mean(health_mean *mean, double value, unsigned count)
{
    mean->sum += value * (double)count;
    mean->count += count;
    mean->recent = blend(mean->recent, value, MODEL_SPAN, mean->count);
}

static inline void add_nis(health_mean *mean, float *own, const filterd_engine_layout *parts,
                           size_t channels, const filterd_estimate *estimate)
{
    double nis = estimate->values[parts->nis];
    unsigned predicted = 1;
    if (channels > 1) {
        predicted = 0;
        for (size_t i = 0; i < channels; i++)
            predicted += !isnan(estimate->values[parts->innovation + i]);
        nis /= predicted ? (double)predicted : 1;
    }
    nis = nis < MOST_NIS ? nis : MOST_NIS;
    add_to_mean(mean, nis, predicted);
    if (own)
        *own = (float)blend(*own, nis, STREAM_SPAN, estimate->seq);
}

__attribute__((noinline)) static void add_w2(model_health *model, stream_health *stream,
                                             const filterd_layout *layout,
                                             const filterd_estimate *estimate)
{
    const double *values = estimate->values;
    const filterd_engine_layout *reference = &layout->engine[FILTERD_REFERENCE];
    double w2 = values[layout->engine[FILTERD_FILTERFORMER].w2], trace = 0;
    for (size_t i = 0; i < reference->states; i++)
        trace += values[reference->cov + i * (reference->states + 1)];
    w2 = fmin(w2, MOST_W2 * sqrt(trace));
    add_to_mean(&model->w2, w2, 1);
    stream->w2 = (float)blend(stream->w2, w2, STREAM_SPAN, estimate->seq);
}

static void count_arrival(stream_health *self, int64_t now)
{
    if (now - self->newer >= RATE_WINDOW) {
        self->older = self->newer ? self->newer : now;
        self->since_older = self->newer ? self->since_newer + 1 : 0;
        self->newer = now;
        self->since_newer = 0;
    } else {
        self->since_older++;
        self->since_newer++;
    }
}

void health_add(model_health *model, stream_health *stream, const filterd_model_info *info,
                const filterd_estimate *estimate, int64_t now)
{
    count_arrival(stream, now);
    float *own = &stream->nis; /* the stream shows the nis of the first engine that has one */
    for (unsigned left = estimate->engines; left; left &= left - 1) {
        int kind = __builtin_ctz(left);
        const filterd_engine_layout *parts = &info->layout.engine[kind];
        if (parts->nis && !isnan(estimate->values[parts->nis])) {
            add_nis(&model->nis[kind], own, parts, info->channels, estimate);
            own = NULL;
        }
        if (parts->w2 && isfinite(estimate->values[parts->w2]))
            add_w2(model, stream, &info->layout, estimate);
    }
}

double health_rate(const stream_health *self, int64_t seen, int64_t now)
{
    if (self->since_older == 0)
        return NAN;
    double ticks = self->since_older, active = (double)(seen - self->older);
    double span = fmax(active, (double)(now - self->older) - active / ticks);
    if (now - seen > 2 * RATE_WINDOW && (double)(now - seen) > 10 * active / ticks)
        return 0;
    return span > 0 ? ticks * DURATION_SECOND / span : NAN;
}
