/* The times of simulated ticks: equal gaps, or exponential ones. */
#pragma once

#include "core/base/error.h"
#include "core/base/rng.h"

typedef struct {
    int64_t t, gap; /* nanoseconds: the latest time, and the mean gap */
    bool regular, started;
    rng random;
} schedule;

/* Its draws are independent of those of a simulator with the same seed. */
schedule schedule_new(int64_t start, int64_t gap, bool regular, uint64_t seed);

/* The first time is the start. Fails once a time does not fit. */
bool schedule_next(schedule *times, int64_t *t, filterd_error *error);
