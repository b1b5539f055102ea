#include "daemon/hub/stats.h"

#include <math.h>

void stats_add_latency(stats *counters, int64_t nanoseconds, uint64_t ticks)
{
    size_t bucket = 0;
    while (bucket < STATS_BUCKETS - 1 && nanoseconds > INT64_C(1000) << bucket)
        bucket++;
    counters->latency[bucket] += ticks;
    counters->latency_seconds += 1e-9 * (double)nanoseconds * (double)ticks;
}

double stats_latency_quantile(const stats *counters, double quantile)
{
    uint64_t total = 0, below = 0;
    for (int i = 0; i < STATS_BUCKETS; i++)
        total += counters->latency[i];
    for (int i = 0; total && i < STATS_BUCKETS; i++) {
        below += counters->latency[i];
        if ((double)below >= quantile * (double)total)
            return ldexp(1e-6, i);
    }
    return NAN;
}
