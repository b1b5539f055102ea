/* A running mean and deviation, by Welford's update. Starts as {0}. */
#pragma once

#include <math.h>

typedef struct {
    double count, mean, squares;
} running_moments;

/* Passes over a value that is not finite. */
static inline void moments_add(running_moments *m, double x)
{
    if (!isfinite(x))
        return;
    double off = x - m->mean;
    m->mean += off / ++m->count;
    m->squares += off * (x - m->mean);
}

/* NaN without values. */
static inline double moments_mean(const running_moments *m)
{
    return m->count > 0 ? m->mean : NAN;
}

static inline double moments_deviation(const running_moments *m)
{
    return m->count > 0 ? sqrt(m->squares / m->count) : NAN;
}
