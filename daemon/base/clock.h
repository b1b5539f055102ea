/* The daemon's two clocks, in nanoseconds. */
#pragma once

#include <stdint.h>
#include <time.h>

#include "core/base/duration.h"

static inline int64_t clock_read(clockid_t which)
{
    struct timespec now;
    clock_gettime(which, &now);
    return now.tv_sec * DURATION_SECOND + now.tv_nsec;
}

/* Since 1970. */
static inline int64_t clock_wall(void)
{
    return clock_read(CLOCK_REALTIME);
}

/* Never steps. */
static inline int64_t clock_steady(void)
{
    return clock_read(CLOCK_MONOTONIC);
}
