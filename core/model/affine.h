/* Finds the variables that enter a formula linearly, as x does in -k * (x - mu) + sin(y). */
#pragma once

#include "core/model/formula.h"

/* Writes f as rest + sum of slopes[j] x_j, over the `count` variables from slot `first` on. No
 * slope reads any of those, and the rest reads only the ones that f is not linear in, whose slopes
 * are 0. Returns the rest. */
formula affine_split(arena *pool, const formula *f, size_t first, size_t count, formula *slopes);

/* a + b, of which either may be constant. */
formula affine_sum(arena *pool, const formula *a, const formula *b);
