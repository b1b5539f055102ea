#pragma once

#include <math.h>
#include <stddef.h>

static inline double learn_sorted_quantile(const double *sorted, size_t count, double share)
{
    return sorted[(size_t)lround(share * (double)(count - 1))];
}

/* Sorts the values, which hold no NaN, and returns the one at that share of their ranks, from 0 to
 * 1. NaN if there are none. */
double learn_quantile(double *values, size_t count, double share);
