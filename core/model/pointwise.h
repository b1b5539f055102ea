/* Several formulas, linked to run over many points of the state at once. Parts that they share are
 * worked out once for each point, and parts that read no state once for all points. */
#pragma once

#include "core/model/formula.h"

/* Scratch for one thread. */
typedef struct pointwise pointwise;

/* Each formula must read a state. The variable in slot first + i, for i < states, is read from row
 * i of `points`. A row holds `capacity` points, a multiple of 8, and is aligned to 64 bytes. */
pointwise *pointwise_new(arena *pool, const formula *formulas, size_t count, size_t first,
                         size_t states, const double *points, size_t capacity);

/* Sets all the other variables. False if a part that reads only those has no finite value. */
bool pointwise_bind(pointwise *linked, const double *variables);

/* For the first `count` points. */
void pointwise_run(const pointwise *linked, size_t count);

/* The row of formula i's values. It stays in place, and may be shared with another formula. */
const double *pointwise_values(const pointwise *linked, size_t i);
