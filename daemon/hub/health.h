/* Running figures that show people how a stream or a model is doing. None of them is saved. */
#pragma once

#include <math.h>

#include "core/base/duration.h"
#include "core/model/model.h"

typedef struct {
    double sum;
    uint64_t count;
    double recent; /* a moving average over some hundred ticks; NaN before the first */
} health_mean;

typedef struct {
    health_mean nis[FILTERD_ENGINES]; /* counted by channels predicted, so that 1 is right */
    health_mean w2;
} model_health;

typedef struct {
    float nis, w2; /* moving averages, nis per channel; NaN before the first */
    float gated;   /* the recent share of ticks with an outlier */
    float pace;    /* the usual seconds from `older` to `newer`; 0 until that is known */

    /* These counts stop at HEALTH_STREAM_SPAN. */
    uint8_t scored, compared; /* ticks in nis, and in w2 */
    uint8_t blank, refused;   /* the latest ticks in a row: without a reading, and refused */
    bool troubled; /* `gated`, `blank` or `refused` is above 0, so a sound tick has to be counted */

    /* For the rate: when two past ticks arrived, and how many have arrived after each. */
    int64_t older, newer;
    uint32_t since_older, since_newer;
} stream_health;

/* Ticks a second, given when the last one was seen. It fades once the next tick is overdue. */
double health_rate(const stream_health *self, int64_t seen, int64_t now);

/* Whether the last tick is much longer ago than is usual for the stream. */
bool health_is_overdue(const stream_health *self, int64_t age);

void health_count_refusal(stream_health *self);

/* Forgets how well the model fitted: for a new stream, a reset, or another version of the model. */
void health_forget_fit(stream_health *self);

/* The rest runs for every tick, and is inline for that. */

#define HEALTH_MODEL_SPAN 256 /* ticks, of the moving averages */
#define HEALTH_STREAM_SPAN 32
/* A rate covers one or two of these, or two ticks. */
#define HEALTH_RATE_WINDOW (3 * DURATION_SECOND)

/* The most that one tick adds. A single wild reading would otherwise dwarf a sum for good, and an
 * average for thousands of ticks. */
#define HEALTH_MOST_NIS 100 /* for each channel: a miss by ten deviations */
#define HEALTH_MOST_W2 100  /* in the reference's deviations: the root of its trace */

void health_add_w2(model_health *model, stream_health *stream, const filterd_layout *layout,
                   const filterd_estimate *estimate);

void health_begin_window(stream_health *self, int64_t now);
void health_count_readings(stream_health *self, size_t channels, const filterd_estimate *estimate);

/* A mean over the first ticks, which then forgets at a steady rate. */
static inline double health_blend(double average, double value, unsigned span, uint64_t count)
{
    if (__builtin_expect(count >= span && !isnan(average), true))
        return (1 - 1.0 / span) * average + 1.0 / span * value;
    return isnan(average) ? value : average + 1 / (double)count * (value - average);
}

/* Adds `count` items that each have this value. */
static inline void health_add_to_mean(health_mean *mean, double value, unsigned count)
{
    mean->sum += value * (double)count;
    mean->count += count;
    mean->recent = health_blend(mean->recent, value, HEALTH_MODEL_SPAN, mean->count);
}

static inline void health_add_nis(health_mean *mean, stream_health *own,
                                  const filterd_engine_layout *parts, size_t channels,
                                  const filterd_estimate *estimate)
{
    double nis = estimate->values[parts->nis];
    unsigned predicted = 1;
    if (channels > 1) {
        predicted = 0;
        for (size_t i = 0; i < channels; i++)
            predicted += !isnan(estimate->values[parts->innovation + i]);
        nis /= predicted ? (double)predicted : 1;
    }
    nis = nis < HEALTH_MOST_NIS ? nis : HEALTH_MOST_NIS;
    health_add_to_mean(mean, nis, predicted);
    if (own) {
        if (__builtin_expect(own->scored < HEALTH_STREAM_SPAN, false))
            own->scored++;
        own->nis = (float)health_blend(own->nis, nis, HEALTH_STREAM_SPAN, own->scored);
    }
}

static inline void health_count_arrival(stream_health *self, int64_t now)
{
    if (now - self->newer >= HEALTH_RATE_WINDOW) {
        health_begin_window(self, now);
    } else {
        self->since_older++;
        self->since_newer++;
    }
}

/* Counts an accepted tick that arrived at `now`. */
static inline void health_add(model_health *model, stream_health *stream,
                              const filterd_model_info *info, const filterd_estimate *estimate,
                              int64_t now)
{
    health_count_arrival(stream, now);
    if (stream->troubled || estimate->flags || isnan(estimate->values[0]))
        health_count_readings(stream, info->channels, estimate);
    stream_health *own = stream; /* the stream shows the nis of the first engine that has one */
#pragma GCC unroll 8
    for (size_t kind = 0; kind < FILTERD_ENGINES; kind++) {
        if (!(estimate->engines >> kind & 1))
            continue;
        const filterd_engine_layout *parts = &info->layout.engine[kind];
        if ((kind == FILTERD_REFERENCE || parts->nis) && !isnan(estimate->values[parts->nis])) {
            health_add_nis(&model->nis[kind], own, parts, info->channels, estimate);
            own = NULL;
        }
        if (kind != FILTERD_REFERENCE && parts->w2 && isfinite(estimate->values[parts->w2]))
            health_add_w2(model, stream, &info->layout, estimate);
    }
}
