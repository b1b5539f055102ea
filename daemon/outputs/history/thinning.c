#include "daemon/outputs/history/thinning.h"

#include <math.h>
#include <stdlib.h>

#define WIDEST_CELL (INT64_C(1) << 62) /* four cover all time: 8 points, and the two ends */

static int by_time(const void *left, const void *right)
{
    int64_t a = ((const thinning_point *)left)->t, b = ((const thinning_point *)right)->t;
    return (a > b) - (a < b);
}

/* Counts the sorted points that stay in cells of this width. With `move` they go to the front. */
static size_t keep_extremes(thinning_point *points, size_t count, int64_t cell, bool move)
{
    size_t kept = 0;
    for (size_t begin = 0, end; begin < count; begin = end) {
        size_t low = begin, high = begin;
        for (end = begin; end < count && thinning_same_cell(points[begin].t, points[end].t, cell);
             end++) {
            if (isnan(points[low].value) && !isnan(points[end].value))
                low = high = end;
            low = points[end].value < points[low].value ? end : low;
            high = points[end].value > points[high].value ? end : high;
        }
        for (size_t i = begin; i < end; i++) {
            bool stays = i == low || i == high || i == 0 || i == count - 1;
            if (stays && move)
                points[kept] = points[i];
            kept += stays;
        }
    }
    return kept;
}

/* Any that is narrower than the least gap between times holds the same points. */
static int64_t narrowest_cell(const thinning_point *points, size_t count)
{
    uint64_t least = UINT64_MAX;
    for (size_t i = 1; i < count; i++) {
        uint64_t gap = (uint64_t)points[i].t - (uint64_t)points[i - 1].t;
        least = gap && gap < least ? gap : least;
    }
    return least > WIDEST_CELL ? 1 : INT64_C(1) << (63 - __builtin_clzll(least));
}

size_t thinning_settle(thinning *self)
{
    thinning_point *points = (thinning_point *)self->points.data;
    size_t count = self->points.size / sizeof *points, sorted = 1;
    while (sorted < count && points[sorted - 1].t <= points[sorted].t)
        sorted++;
    if (sorted < count)
        qsort(points, count, sizeof *points, by_time);
    if (!self->cell && count <= self->most)
        return count;
    self->cell = self->cell ? self->cell : narrowest_cell(points, count);
    while (self->cell < WIDEST_CELL && keep_extremes(points, count, self->cell, false) > self->most)
        self->cell *= 2;
    count = keep_extremes(points, count, self->cell, true);
    self->points.size = count * sizeof *points;
    return count;
}

void thinning_add(thinning *self, thinning_point point)
{
    if (self->points.size >= 2 * self->most * sizeof point)
        thinning_settle(self);
    filterd_bytes_append(&self->points, &point, sizeof point);
}

void thinning_clear(thinning *self)
{
    self->cell = 0;
    self->points.size = 0;
}
