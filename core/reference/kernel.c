/* The exact filter in lanes. Compiled once for each instruction set and width, as LANES_KERNEL,
 * with the commonest sizes unrolled. */

#ifndef __clang__
/* A copy loop turned into a call to memmove would keep its array out of registers. */
#pragma GCC optimize("no-tree-loop-distribute-patterns")
/* Groups never overlap, so carrying numbers from one to the next only wastes registers. */
#pragma GCC optimize("no-predictive-commoning")
#if LANES > 1
#pragma GCC optimize("no-tree-vectorize")
#endif
#endif

#include "core/reference/passes.h"
#include "core/reference/sweep.h"

static void filter_all(reference_lanes *lanes)
{
    predict(lanes);
    innovate(lanes);
    update(lanes);
    report(lanes);
}

static void scatter(const reference_lanes *lanes, size_t size, const double *array,
                    double *const *rows, size_t count, size_t at)
{
    size_t k = 0;
    for (; k + LANES <= count; k += LANES, array += lanes->stride)
        transpose(false, size, rows + k, at, (lane *)array);
    for (; k < count; k++, array++)
        for (size_t i = 0; i < size; i++)
            rows[k][at + i] = array[i * LANES];
}

const lanes_kernel LANES_KERNEL = {LANES, filter_all, sweep, scatter};
