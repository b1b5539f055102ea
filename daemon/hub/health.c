#include "daemon/hub/health.h"

#define NEGLIGIBLE_SHARE 0.01F
#define OVERDUE_PACES 3
#define UNKNOWN_PACE 20.0 /* seconds */

static uint8_t count_up(uint8_t count)
{
    return count + (count < HEALTH_STREAM_SPAN);
}

void health_count_refusal(stream_health *self)
{
    self->refused = count_up(self->refused);
    self->troubled = true;
}

void health_count_readings(stream_health *self, size_t channels, const filterd_estimate *estimate)
{
    size_t missing = 0;
    while (missing < channels && isnan(estimate->values[missing]))
        missing++;
    self->blank = missing == channels ? count_up(self->blank) : 0;
    self->refused = 0;
    float outlier = estimate->flags & FILTERD_FLAG_OUTLIER ? 1 : 0;
    self->gated += (outlier - self->gated) / HEALTH_STREAM_SPAN;
    self->gated = self->gated < NEGLIGIBLE_SHARE ? 0 : self->gated;
    self->troubled = self->blank || self->gated > 0;
}

void health_forget_fit(stream_health *self)
{
    self->nis = self->w2 = NAN;
    self->gated = 0;
    self->scored = self->compared = 0;
}

/* The pace rises quickly, so that an irregular feed is not called quiet at each pause, but by a
 * bounded factor, so that one outage does not hide the next. */
void health_begin_window(stream_health *self, int64_t now)
{
    if (self->newer) {
        float span = (float)(now - self->newer) / DURATION_SECOND, pace = self->pace;
        self->pace = span < pace ? pace + (span - pace) / 16 : pace ? fminf(span, 4 * pace) : span;
    }
    self->older = self->newer ? self->newer : now;
    self->since_older = self->newer ? self->since_newer + 1 : 0;
    self->newer = now;
    self->since_newer = 0;
}

bool health_is_overdue(const stream_health *self, int64_t age)
{
    return (double)age / DURATION_SECOND > OVERDUE_PACES * (self->pace ? self->pace : UNKNOWN_PACE);
}

void health_add_w2(model_health *model, stream_health *stream, const filterd_layout *layout,
                   const filterd_estimate *estimate)
{
    const double *values = estimate->values;
    const filterd_engine_layout *reference = &layout->engine[FILTERD_REFERENCE];
    double w2 = values[layout->engine[FILTERD_FILTERFORMER].w2], trace = 0;
    for (size_t i = 0; i < reference->states; i++)
        trace += values[reference->cov + i * (reference->states + 1)];
    if (__builtin_expect(w2 * w2 > HEALTH_MOST_W2 * HEALTH_MOST_W2 * trace && trace >= 0, false))
        w2 = HEALTH_MOST_W2 * sqrt(trace);
    health_add_to_mean(&model->w2, w2, 1);
    stream->compared = count_up(stream->compared);
    stream->w2 = (float)health_blend(stream->w2, w2, HEALTH_STREAM_SPAN, stream->compared);
}

double health_rate(const stream_health *self, int64_t seen, int64_t now)
{
    if (self->since_older == 0)
        return NAN;
    double ticks = self->since_older, active = (double)(seen - self->older);
    double span = fmax(active, (double)(now - self->older) - active / ticks);
    if (now - seen > 2 * HEALTH_RATE_WINDOW && (double)(now - seen) > 10 * active / ticks)
        return 0;
    return span > 0 ? ticks * DURATION_SECOND / span : NAN;
}
