#include "core/simulate/schedule.h"

#include <math.h>

#define GAP_BRANCH 0x676170

schedule schedule_new(int64_t start, int64_t gap, bool regular, uint64_t seed)
{
    return (schedule){
        .t = start, .gap = gap, .regular = regular, .random = rng_new(seed, GAP_BRANCH)};
}

bool schedule_next(schedule *times, int64_t *t, filterd_error *error)
{
    if (times->started) {
        double drawn = fmax(1, (double)times->gap * rng_exponential(&times->random));
        if ((!times->regular && drawn >= 0x1p63) ||
            __builtin_add_overflow(times->t, times->regular ? times->gap : llround(drawn),
                                   &times->t))
            return filterd_fail(error, 0,
                                "the time passes the year 2261; take fewer or closer ticks");
    }
    times->started = true;
    *t = times->t;
    return true;
}
