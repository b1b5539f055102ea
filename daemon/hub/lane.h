/* The queued ticks of some of a model's streams, and their results. A stream keeps its lane, and
 * one thread at a time runs a lane, in order. The buffers grow with the batches and then stay. */
#pragma once

#include "daemon/hub/hub.h"

typedef struct hub_lane {
    filterd_engine *const *engines; /* one a thread */
    size_t fields, width;           /* doubles in a tick, and in an estimate */
    size_t count, capacity;
    size_t ready; /* results that the loop's thread may read */
    filterd_tick *ticks;
    double *values; /* capacity x fields */
    filterd_estimate *results;
    double *result_values; /* capacity x width */
    struct hub_lane *next; /* among those with ticks */

    /* The crew's to use. */
    size_t done;
    struct hub_lane *waiting_prev, *waiting_next;
} hub_lane;

/* False if memory runs out. */
bool lane_grow(hub_lane *lane);

/* Only while count is below capacity. The values may be unaligned. */
static inline void lane_add(hub_lane *lane, filterd_stream *state, int64_t t, const void *values)
{
    size_t place = lane->count++, fields = lane->fields;
    double *copy = lane->values + place * fields;
    lane->ticks[place] = (filterd_tick){.stream = state, .t = t, .values = copy};
    for (size_t i = 0; i < fields; i++)
        memcpy(copy + i, (const char *)values + i * sizeof *copy, sizeof *copy);
}

/* Runs up to `most` <= FILTERD_MAX_BATCH ticks from `first` on, with that thread's engine, and
 * returns where it stopped. */
size_t lane_run(const hub_lane *lane, size_t thread, size_t first, size_t most);

/* Frees its buffers. */
void lane_free(hub_lane *lane);
