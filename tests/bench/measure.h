/* For benchmarks whose two sides take turns, so that they meet the same machine. */
#pragma once

#include <stdio.h>
#include <time.h>

#include "core/learn/quantile.h"

#define TURNS 15

static inline double cpu_nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

/* Prints the medians of two costs over the turns, and the second over the first. */
static inline void report(const char *work, const char *first_name, const double *first,
                          const char *second_name, const double *second, const char *target)
{
    double sorted[3][TURNS], medians[3];
    for (size_t i = 0; i < TURNS; i++) {
        sorted[0][i] = first[i];
        sorted[1][i] = second[i];
        sorted[2][i] = second[i] / first[i];
    }
    for (size_t i = 0; i < 3; i++)
        medians[i] = learn_quantile(sorted[i], TURNS, 0.5);
    printf("%s: %s %.1f ns, %s %.1f ns, ratio %.2f (%.2f-%.2f), target %s\n", work, first_name,
           medians[0], second_name, medians[1], medians[2], sorted[2][0], sorted[2][TURNS - 1],
           target);
}
