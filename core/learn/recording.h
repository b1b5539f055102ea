/* One stream's ticks, in memory, as a trainer or a scorer takes them. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    const char *key; /* picks the stream's own parameters; may be NULL */
    size_t ticks;
    int64_t *t;     /* nanoseconds */
    double *values; /* ticks x fields; NaN is missing */
    double *labels; /* ticks x states: the true state, NaN where unknown; or NULL */
} learn_recording;
