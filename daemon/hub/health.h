/* Running figures that show people how a stream or a model is doing. None of them is saved. */
#pragma once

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

    /* For the rate: when two past ticks arrived, and how many have arrived after each. */
    int64_t older, newer;
    uint32_t since_older, since_newer;
} stream_health;

/* Counts an accepted tick that arrived at `now`. */
void health_add(model_health *model, stream_health *stream, const filterd_model_info *info,
                const filterd_estimate *estimate, int64_t now);

/* Ticks a second, given when the last one was seen. It fades once the next tick is overdue. */
double health_rate(const stream_health *self, int64_t seen, int64_t now);
