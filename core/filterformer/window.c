#include "core/filterformer/window.h"

#include <float.h>
#include <math.h>

#include "core/base/arena.h"

/* Compression is linear below 1 / gain, in units in which the usual value is 1. */
#define GAIN_INCREMENT 3
#define GAIN_GAP 100 /* a burst's gaps still differ */
#define GAIN_SQUARE 100
#define GAIN_COUNT 1

/* T in spacings of the finest grid. */
static double longest_lag(size_t lags)
{
    size_t first = 1, spacing = 1;
    for (size_t g = 1; g < FF_GRIDS; g++, spacing *= COARSER)
        first = next_first_lag(first, lags);
    return (double)((first + lags - 1) * spacing);
}

static float *fill(float *gain, size_t count, double value)
{
    for (size_t i = 0; i < count; i++)
        *gain++ = (float)value;
    return gain;
}

void ff_window_plan(ff_encoder *e)
{
    size_t signals = e->signal_count;
    e->linear = e->window_linear = signals * (FLOATS(linear_inputs) + 1);
    e->inputs = e->linear + 1 + FF_RECENT + signals * FLOATS(other_inputs);
    for (size_t c = 0; c < e->context_count; c++)
        e->inputs += e->contexts[c].kind == FF_FEATURE ? FLOATS(feature_inputs) : 1;
    e->state_bytes = sizeof(window_state) + e->context_count * sizeof(feature_inputs) +
                     signals * (sizeof(signal_state) +
                                FF_GRIDS * grid_points(e->times / FF_GRIDS) * sizeof(double));
    e->per_span = 1 / e->span;
    e->per_gap = fmin(1 / e->gap, DBL_MAX);
    e->step = *CPU_SELECT(ff_window_step, cpu_best());
    e->finest = longest_lag(e->times / FF_GRIDS) / e->span;

    e->gain = arena_alloc(e->pool, nn_padded(e->inputs), sizeof(float));
    float *gain = fill(e->gain + e->linear + 1, FF_RECENT, GAIN_GAP);
    for (size_t s = 0; s < signals; s++) {
        gain = fill(gain, FF_RECENT, GAIN_INCREMENT);
        gain = fill(gain, (size_t)2 * HALF, GAIN_SQUARE);
        gain = fill(gain, HALF + 2, GAIN_COUNT);
    }
    for (size_t c = 0; c < e->context_count; c++) {
        bool feature = e->contexts[c].kind == FF_FEATURE;
        gain = fill(gain, feature ? 2 : 1, e->contexts[c].gain);
        gain += feature ? 2 * HALF : 0;
    }
}
