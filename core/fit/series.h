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
} filterd_series;
