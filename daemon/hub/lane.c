#include "daemon/hub/lane.h"

#include <stdlib.h>

#define FIRST_CAPACITY 16

static bool resize(void *pointer, size_t count, size_t size)
{
    void **block = pointer;
    void *grown = reallocarray(*block, count ? count : 1, size);
    if (grown)
        *block = grown;
    return grown != NULL;
}

bool lane_grow(hub_lane *lane)
{
    size_t capacity = lane->capacity ? 2 * lane->capacity : FIRST_CAPACITY;
    bool grown = resize(&lane->ticks, capacity, sizeof *lane->ticks) &&
                 resize(&lane->values, capacity * lane->fields, sizeof(double)) &&
                 resize(&lane->results, capacity, sizeof *lane->results) &&
                 resize(&lane->result_values, capacity * lane->width, sizeof(double));
    if (grown)
        lane->capacity = capacity;
    /* Even a failure may have moved some of the blocks. */
    for (size_t i = 0; i < lane->capacity; i++) {
        lane->ticks[i].values = lane->values + i * lane->fields;
        lane->results[i] = (filterd_estimate){.values = lane->result_values + i * lane->width};
    }
    return grown;
}

size_t lane_run(const hub_lane *lane, size_t thread, size_t first, size_t most)
{
    size_t count = lane->count - first < most ? lane->count - first : most;
    filterd_engine_run_into(lane->engines[thread], lane->ticks + first, count,
                            lane->results + first);
    return first + count;
}

void lane_free(hub_lane *lane)
{
    free(lane->ticks);
    free(lane->values);
    free(lane->results);
    free(lane->result_values);
}
