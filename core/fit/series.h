/* One stream's recorded ticks, in memory. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    char *key; /* NULL in a recording without keys */
    size_t count, width;
    int64_t *t;     /* nanoseconds, in the recording's order */
    double *values; /* count x width, the model's fields first; NaN is missing */
    int *lines;     /* where each tick stands in its file */
    /* Of a simulated one, or NULL: the values that it was drawn under, as for stream_set_own. */
    const double *own;
} filterd_series;

/* Nanoseconds from its first tick to its newest. */
static inline double series_span(const filterd_series *series)
{
    int64_t newest = series->t[0];
    for (size_t i = 1; i < series->count; i++)
        newest = series->t[i] > newest ? series->t[i] : newest;
    return (double)((uint64_t)newest - (uint64_t)series->t[0]);
}
