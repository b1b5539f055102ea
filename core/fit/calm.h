/* An alarm for faults that last, learned from a recording that has none.
 *
 * A level that may wander absorbs a fault within a few ticks, so its innovations show only the
 * fault's edges. A channel that is steady is therefore watched through a fading mean of its own
 * readings, which must stay near their calm mean. Any other is watched through a fading mean of its
 * innovations, which shows that it keeps moving in a way that it never did. */
#pragma once

#include <stdbool.h>

#include "core/fit/series.h"

#define CALM_LEAST_READINGS 100
#define CALM_TICKS 10   /* that a mean fades over */
#define CALM_CLEARS 0.7 /* of the limit, below which the alarm turns off again */

typedef struct {
    int64_t
        tau; /* how long those ticks take, and the mean must be past the limit; 0 for no alarm */
    bool steady;
    double mean;  /* of a steady channel */
    double limit; /* in the readings' units if it is steady, and else in deviations */
} calm_alarm;

/* `innovations` are the readings' own, in deviations, or NaN. */
calm_alarm calm_learn(const filterd_series *readings, const double *innovations,
                      bool may_be_steady);
