#pragma once

#include <stddef.h>

/* Sorts the values, which hold no NaN, and returns the one at that share of their ranks, from 0 to
 * 1. NaN if there are none. */
double learn_quantile(double *values, size_t count, double share);
