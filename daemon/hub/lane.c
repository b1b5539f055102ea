#include <stdlib.h>

#include "daemon/hub/internal.h"

#define FIRST_CAPACITY 16

static bool resize(void *pointer, size_t count, size_t size)
{
    void **block = pointer;
    void *grown = reallocarray(*block, count ? count : 1, size);
    if (grown)
        *block = grown;
    return grown != NULL;
}

static bool grow(hub_lane *lane)
{
    const filterd_model_info *info = lane->model->info;
    size_t capacity = lane->capacity ? 2 * lane->capacity : FIRST_CAPACITY;
    if (!lane->engine)
        lane->engine = filterd_engine_new(lane->model->model);
    if (capacity > FILTERD_MAX_BATCH &&
        !(resize(&lane->copies, capacity, sizeof *lane->copies) &&
          resize(&lane->copied_values, capacity * info->layout.size, sizeof(double))))
        return false;
    if (!lane->engine || !resize(&lane->ticks, capacity, sizeof *lane->ticks) ||
        !resize(&lane->values, capacity * info->fields, sizeof(double)))
        return false;
    for (size_t i = 0; i < capacity; i++)
        lane->ticks[i].values = lane->values + i * info->fields;
    lane->capacity = capacity;
    return true;
}

bool lane_add(hub_lane *lane, filterd_stream *state, int64_t t, const void *values, uint32_t *place)
{
    if (lane->count == lane->capacity && !grow(lane))
        return false;
    size_t fields = lane->model->info->fields;
    double *copy = lane->values + lane->count * fields;
    for (size_t i = 0; i < fields; i++)
        memcpy(copy + i, (const char *)values + i * sizeof *copy, sizeof *copy);
    lane->ticks[lane->count].stream = state;
    lane->ticks[lane->count].t = t;
    *place = (uint32_t)lane->count++;
    return true;
}

static void keep_results(hub_lane *lane, size_t first, size_t count)
{
    size_t width = lane->model->info->layout.size;
    for (size_t i = 0; i < count; i++) {
        filterd_estimate *copy = &lane->copies[first + i];
        *copy = lane->results[i];
        if (copy->status == FILTERD_ACCEPTED)
            copy->values = memcpy(lane->copied_values + (first + i) * width, copy->values,
                                  width * sizeof(double));
    }
}

void lane_run(hub_lane *lane)
{
    if (lane->count <= FILTERD_MAX_BATCH) {
        lane->results = filterd_engine_run(lane->engine, lane->ticks, lane->count);
        return;
    }
    for (size_t first = 0; first < lane->count; first += FILTERD_MAX_BATCH) {
        size_t left = lane->count - first;
        size_t count = left < FILTERD_MAX_BATCH ? left : FILTERD_MAX_BATCH;
        lane->results = filterd_engine_run(lane->engine, lane->ticks + first, count);
        keep_results(lane, first, count);
    }
    lane->results = lane->copies;
}

void lane_clear(hub_lane *lane)
{
    if (lane->engine)
        filterd_engine_free(lane->engine);
    free(lane->ticks);
    free(lane->values);
    free(lane->copies);
    free(lane->copied_values);
    *lane = (hub_lane){.model = lane->model};
}
