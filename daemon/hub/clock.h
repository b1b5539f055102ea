/* A hub's two clocks, in nanoseconds. The wall clock dates ticks and events. The running clock
 * times `silent` and `expire`: it counts only time in which ticks could have been accepted, so
 * neither downtime nor a step of the wall clock makes a stream look quiet or busy. */
#pragma once

#include <stdbool.h>

#include "daemon/base/clock.h"

/* Starts as {0}. */
typedef struct {
    int64_t given;   /* stands in for the wall clock; or 0 */
    int64_t running; /* as of `latest` */
    int64_t latest;  /* the last reading of the steady clock, or the furthest of `given`; or 0 */
} hub_clock;

/* The most that it counts between two readings. A longer gap means that the process was frozen or,
 * with a given clock, that nobody wrote to the log or somebody's clock was stepped. */
#define HUB_CLOCK_GAP DURATION_SECOND
#define HUB_CLOCK_GIVEN_GAP (10 * DURATION_SECOND)

static inline int64_t hub_clock_wall(const hub_clock *self)
{
    return self->given ? self->given : clock_wall();
}

static inline int64_t hub_clock_running(const hub_clock *self, int64_t steady)
{
    int64_t gap = self->given || !self->latest ? 0 : steady - self->latest;
    return self->running + (gap < HUB_CLOCK_GAP ? gap : HUB_CLOCK_GAP);
}

/* Call it many times a second. Unless ticks are being `accepted`, the time since then is left
 * out. */
static inline void hub_clock_advance(hub_clock *self, bool accepted)
{
    if (self->given)
        return;
    int64_t steady = clock_steady();
    self->running = accepted ? hub_clock_running(self, steady) : self->running;
    self->latest = steady;
}

/* Times may come from several machines. Small differences between them count only once. */
static inline void hub_clock_give(hub_clock *self, int64_t now)
{
    int64_t gap = self->latest ? now - self->latest : 0;
    self->given = now;
    if (gap > 0 && gap <= HUB_CLOCK_GIVEN_GAP)
        self->running += gap;
    if (gap >= 0 || gap < -HUB_CLOCK_GIVEN_GAP)
        self->latest = now;
}
