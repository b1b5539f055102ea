#include "daemon/hub/health.h"

void health_add_w2(model_health *model, stream_health *stream, const filterd_layout *layout,
                   const filterd_estimate *estimate)
{
    const double *values = estimate->values;
    const filterd_engine_layout *reference = &layout->engine[FILTERD_REFERENCE];
    double w2 = values[layout->engine[FILTERD_FILTERFORMER].w2], trace = 0;
    for (size_t i = 0; i < reference->states; i++)
        trace += values[reference->cov + i * (reference->states + 1)];
    w2 = fmin(w2, HEALTH_MOST_W2 * sqrt(trace));
    health_add_to_mean(&model->w2, w2, 1);
    stream->w2 = (float)health_blend(stream->w2, w2, HEALTH_STREAM_SPAN, estimate->seq);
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
