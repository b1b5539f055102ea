#include "core/filterformer/encoder.h"

#include <math.h>

#include "core/base/arena.h"
#include "core/base/duration.h"
#include "core/filterformer/guided.h"

#define DAY (86400 * DURATION_SECOND)

ff_encoder *ff_encoder_new(size_t signal_count, size_t context_count)
{
    arena *pool = arena_new();
    ff_encoder *encoder = arena_alloc(pool, 1, sizeof *encoder);
    encoder->pool = pool;
    encoder->signal_count = signal_count;
    encoder->context_count = context_count;
    encoder->signals = arena_alloc(pool, signal_count, sizeof(ff_signal));
    encoder->contexts = arena_alloc(pool, context_count, sizeof(ff_context));
    return encoder;
}

void ff_encoder_free(ff_encoder *encoder)
{
    if (!encoder)
        return;
    ff_guide_free(encoder->guide);
    arena_free(encoder->pool);
}

void ff_encoder_plan(ff_encoder *encoder)
{
    size_t points = encoder->horizon ? encoder->knots : nn_padded(encoder->times);
    encoder->paths = arena_alloc(
        encoder->pool, encoder->references * encoder->signal_count * points, sizeof(float));
    encoder->knot_times = arena_alloc(encoder->pool, encoder->knots, sizeof(double));
    encoder->query_times = arena_alloc(encoder->pool, encoder->times, sizeof(double));
    (encoder->horizon ? ff_horizon_plan : ff_window_plan)(encoder);
    if (encoder->guide)
        ff_guided_plan(encoder);
}

void ff_encoder_finish(const ff_encoder *encoder, const ff_network *net, float *rows, size_t count)
{
    if (!encoder->horizon)
        net->kernels->distances(count, encoder->references, encoder->signal_count,
                                nn_padded(encoder->times), rows + net->snapshots_at, encoder->paths,
                                rows, net->stride);
    net->kernels->compress(count, nn_padded(encoder->inputs), rows + net->inputs_at, net->stride,
                           encoder->gain);
}

double ff_time_of_day(ff_context_kind kind, int64_t t)
{
    double angle = 2 * M_PI * (double)(t % DAY) / (double)DAY;
    return kind == FF_DAY_SINE ? sin(angle) : cos(angle);
}
