#include "core/variational/recording.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/memory.h"
#include "core/learn/quantile.h"

#define TAIL 0.01       /* the bulk of a sample leaves out this share at each end */
#define SPIKE_REACH 3   /* a spike lies this many widths of the bulk outside it */
#define PAUSE 20        /* a gap this many times the 90th percentile is a pause in the feed */
#define FLOOR 1e-3      /* least R, over the squared step */
#define REPEATS 0.2     /* a channel that repeats its value this often is rounded to a grid */
#define LEAST_STEP 1e-3 /* training is in float, which resolves no finer */

void variational_recording_add(variational_recording *recording, double gap, const double *values)
{
    size_t bytes = recording->channels * sizeof(double);
    if (recording->count == recording->room) {
        recording->room = 2 * recording->room + 1;
        recording->gaps = memory_resize(recording->gaps, recording->room, sizeof(double));
        recording->values = memory_resize(recording->values, recording->room, bytes);
    }
    memcpy(recording->values + recording->count * recording->channels, values, bytes);
    recording->gaps[recording->count++] = gap;
}

void variational_recording_free(variational_recording *recording)
{
    free(recording->gaps);
    free(recording->values);
}

variational_recording variational_recording_slice(const variational_recording *recording,
                                                  size_t first, size_t count)
{
    return (variational_recording){.channels = recording->channels,
                                   .count = count,
                                   .gaps = recording->gaps + first,
                                   .values = recording->values + first * recording->channels};
}

/* Gathers the values that a channel has, in order. */
static size_t column(const variational_recording *recording, size_t k, double *out)
{
    size_t count = 0;
    for (size_t t = 0; t < recording->count; t++) {
        out[count] = recording->values[t * recording->channels + k];
        count += !isnan(out[count]);
    }
    return count;
}

variational_recording variational_recording_despike(const variational_recording *recording,
                                                    size_t *spikes)
{
    size_t m = recording->channels;
    variational_recording clean = {.channels = m};
    for (size_t t = 0; t < recording->count; t++)
        variational_recording_add(&clean, recording->gaps[t], recording->values + t * m);

    double *sorted = memory_new(recording->count + 1, sizeof *sorted);
    *spikes = 0;
    for (size_t k = 0; k < m; k++) {
        size_t count = column(recording, k, sorted);
        if (!count)
            continue;
        double low = learn_quantile(sorted, count, TAIL),
               high = learn_sorted_quantile(sorted, count, 1 - TAIL);
        double reach = SPIKE_REACH * (high - low);
        for (size_t t = 0; t < clean.count && reach > 0; t++) {
            double *value = &clean.values[t * m + k];
            if (*value < low - reach || *value > high + reach) {
                *value = NAN;
                ++*spikes;
            }
        }
    }
    free(sorted);
    return clean;
}

/* The mean gap, pauses left out. */
static double typical_gap(const variational_recording *recording, double *sorted)
{
    size_t count = 0, equal = 0;
    for (size_t t = 1; t < recording->count; t++) {
        if (recording->gaps[t] == 0)
            equal++;
        else if (isfinite(recording->gaps[t]))
            sorted[count++] = recording->gaps[t];
    }
    if (!count)
        return 1;
    double longest = PAUSE * learn_quantile(sorted, count, 0.9), total = 0;
    size_t used = 0;
    while (used < count && sorted[used] <= longest)
        total += sorted[used++];
    double mean = total / (double)(used + equal),
           median = learn_sorted_quantile(sorted, count, 0.5);
    /* A regular feed that drops some ticks keeps its period. */
    return !equal && learn_sorted_quantile(sorted, count, 0.1) > 0.99 * median &&
                   learn_sorted_quantile(sorted, count, 0.75) < 1.01 * median
               ? median
               : mean;
}

/* Standardises the values in place. */
static void measure_range(double *values, size_t count, size_t k, variational_units *units)
{
    double size = 0, mean = 0, square = 0;
    for (size_t t = 0; t < count; t++)
        size = fmax(size, fabs(values[t]));
    size = size > 0 ? size : 1; /* dividing by it keeps the squares in range */
    for (size_t t = 0; t < count; t++) {
        double before = values[t] / size - mean;
        mean += before / (double)(t + 1);
        square += before * (values[t] / size - mean);
    }
    units->centre[k] = mean * size;
    units->scale[k] = square > 0 ? sqrt(square / (double)count) * size : size;
    units->low[k] = units->high[k] = 0;
    for (size_t t = 0; t < count; t++) {
        values[t] = (values[t] - units->centre[k]) / units->scale[k];
        units->low[k] = fmin(units->low[k], values[t]);
        units->high[k] = fmax(units->high[k], values[t]);
    }
}

/* Overwrites the values. On a grid, R stays above the variance of rounding to it: otherwise the
 * likelihood grows without bound on the commonest value. */
static double measure_steps(double *values, size_t count, double *floor)
{
    size_t moves = 0;
    double square = 0;
    for (size_t t = 1; t < count; t++) {
        double step = fabs(values[t] - values[t - 1]);
        square += step * step;
        if (step > 0)
            values[moves++] = step;
    }
    double step = fmax(sqrt(square / (double)count), LEAST_STEP);
    *floor = FLOOR * step * step;
    if (moves && (double)moves < (1 - REPEATS) * (double)(count - 1)) {
        double grid = learn_quantile(values, moves, 0.25);
        *floor = fmax(*floor, grid * grid / 12);
    }
    return step;
}

void variational_recording_measure(const variational_recording *recording, variational_units *units,
                                   double *steps)
{
    double *scratch = memory_new(recording->count + 1, sizeof *scratch);
    *units = (variational_units){.gap = typical_gap(recording, scratch)};
    for (size_t k = 0; k < recording->channels; k++) {
        size_t count = column(recording, k, scratch);
        measure_range(scratch, count, k, units);
        steps[k] = measure_steps(scratch, count, &units->floor[k]);
    }
    free(scratch);
}
