/* A series of any length, kept as a bounded number of its own points.
 *
 * Time is cut into cells of a power of two nanoseconds, and a cell keeps its lowest and its highest
 * point. Each cell lies within one of twice the width, so cells can widen as points come, in any
 * order, and the span need not be known beforehand. The first and the last point always stay. */
#pragma once

#include "core/base/bytes.h"

#define THINNING_FEWEST 10 /* what the widest cells may leave */

typedef struct {
    int64_t t;
    double value; /* NaN where missing. A cell with nothing else keeps one such point */
    double sd;
    bool outlier;
} thinning_point;

/* Starts as {.most = N}, and never holds more than 2 N points. */
typedef struct {
    size_t most;
    int64_t cell;         /* its width; 0 while every point is there */
    filterd_bytes points; /* thinning_point; check `failed` */
} thinning;

static inline bool thinning_same_cell(int64_t a, int64_t b, int64_t cell)
{
    return ((uint64_t)a ^ (uint64_t)b) < (uint64_t)cell;
}

void thinning_add(thinning *self, thinning_point point);

/* Leaves at most `most` points, in order of time, and returns how many. */
size_t thinning_settle(thinning *self);

/* Begins a new series in the same memory. */
void thinning_clear(thinning *self);
