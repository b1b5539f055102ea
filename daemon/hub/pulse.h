/* How fast a stream has ticked lately, for people watching. It is not saved. */
#pragma once

#include <math.h>

#include "core/base/duration.h"

#define PULSE_WINDOW (3 * DURATION_SECOND) /* a rate covers one or two of these, or two ticks */

/* Starts as {0}. */
typedef struct {
    int64_t older, newer;              /* the daemon's clock at two past ticks */
    uint32_t since_older, since_newer; /* ticks that arrived later than those */
} pulse;

/* For each accepted tick. */
static inline void pulse_add(pulse *self, int64_t now)
{
    if (now - self->newer >= PULSE_WINDOW) {
        self->older = self->newer ? self->newer : now;
        self->since_older = self->newer ? self->since_newer + 1 : 0;
        self->newer = now;
        self->since_newer = 0;
    } else {
        self->since_older++;
        self->since_newer++;
    }
}

/* Ticks a second, given when the last one was seen. It fades once the next tick is overdue. */
static inline double pulse_rate(const pulse *self, int64_t seen, int64_t now)
{
    if (self->since_older == 0)
        return NAN;
    double ticks = self->since_older, active = (double)(seen - self->older);
    double span = fmax(active, (double)(now - self->older) - active / ticks);
    if (now - seen > 2 * PULSE_WINDOW && (double)(now - seen) > 10 * active / ticks)
        return 0;
    return span > 0 ? ticks * DURATION_SECOND / span : NAN;
}
