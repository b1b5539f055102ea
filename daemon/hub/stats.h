/* Counters since the start. The loop's thread reads and adds to them. */
#pragma once

#include "daemon/hub/refusals.h"

/* Bucket i counts latencies up to 2^i microseconds that no earlier one does; the last, the rest. */
#define STATS_BUCKETS 22

typedef struct {
    int64_t started; /* since 1970 */
    uint64_t ticks;  /* accepted */
    uint64_t refused[RPC_TICK_CODES];
    uint64_t out_of_range; /* accepted ticks with that flag */
    uint64_t batches;
    uint64_t put_off;       /* ticks that ran in the background */
    uint64_t sent, dropped; /* estimates and events, once for each subscriber */
    uint64_t reloads, reload_errors;
    uint64_t connections_total, connections_refused, malformed, auth_failures;
    uint64_t bytes_in, bytes_out;
    size_t connections, subscriptions, streams, queued_bytes; /* at present */
    size_t waiting;                                           /* ticks, for busy streams */

    /* From taking in a batch's first tick to handing on its last estimate; one count a tick. */
    uint64_t latency[STATS_BUCKETS];
    double latency_seconds;

    refusal_table refusals;
} stats;

void stats_add_latency(stats *counters, int64_t nanoseconds, uint64_t ticks);

/* The upper bound in seconds of the bucket that holds that quantile; NaN before the first tick. */
double stats_latency_quantile(const stats *counters, double quantile);
