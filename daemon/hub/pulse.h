/* How a stream has done lately, for people watching. It is not saved, and feeds no estimate. */
#pragma once

#include <math.h>

#include "core/base/duration.h"
#include "core/model/model.h"

#define PULSE_WINDOW (3 * DURATION_SECOND) /* a rate covers one or two of these, or two ticks */
#define PULSE_TICKS 32                     /* that an average remembers: nis is then good to 20% */

/* Starts as {0}. */
typedef struct {
    int64_t older, newer;              /* the daemon's clock at two past ticks */
    uint32_t since_older, since_newer; /* ticks that arrived later than those */
    float nis, w2;                     /* nis is per channel read */
    uint8_t nis_count, w2_count;       /* up to PULSE_TICKS; 0 if there is no average */
} pulse;

static inline void pulse_average(float *mean, uint8_t *count, double value)
{
    if (!(value < 1e30)) /* nil, or too much for a float to recover from */
        return;
    *count += *count < PULSE_TICKS;
    *mean += ((float)value - *mean) / (float)*count;
}

/* For each accepted tick. */
static inline void pulse_add(pulse *self, int64_t now, const filterd_model_info *info,
                             const filterd_estimate *estimate)
{
    if (now - self->newer >= PULSE_WINDOW) {
        self->older = self->newer ? self->newer : now;
        self->since_older = self->newer ? self->since_newer + 1 : 0;
        self->newer = now;
        self->since_newer = 0;
    } else {
        self->since_older++;
        self->since_newer++;
    }

    const filterd_engine_layout *engine = info->layout.engine;
    if (engine[FILTERD_FILTERFORMER].w2)
        pulse_average(&self->w2, &self->w2_count,
                      estimate->values[engine[FILTERD_FILTERFORMER].w2]);
    engine += info->has_reference ? FILTERD_REFERENCE : FILTERD_VARIATIONAL;
    if (!engine->nis)
        return;
    size_t read = 0;
    for (size_t j = 0; j < info->channels; j++)
        read += !isnan(estimate->values[engine->innovation + j]);
    if (read > 0)
        pulse_average(&self->nis, &self->nis_count, estimate->values[engine->nis] / (double)read);
}

/* Ticks a second, given when the last one was seen. It fades once the next tick is overdue. */
static inline double pulse_rate(const pulse *self, int64_t seen, int64_t now)
{
    if (self->since_older == 0)
        return NAN;
    double ticks = self->since_older, active = (double)(seen - self->older);
    double span = fmax(active, (double)(now - self->older) - active / ticks);
    if (now - seen > 2 * PULSE_WINDOW && (double)(now - seen) > 10 * active / ticks)
        return 0;
    return span > 0 ? ticks * DURATION_SECOND / span : NAN;
}

static inline double pulse_nis(const pulse *self)
{
    return self->nis_count ? self->nis : NAN;
}

static inline double pulse_w2(const pulse *self)
{
    return self->w2_count ? self->w2 : NAN;
}
