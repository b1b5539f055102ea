/* The maximum of a log-likelihood within bounds, and standard errors from its curvature there.
 * Nothing depends on the parameters' units. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define MAXIMISE_MAX_SIZE 128 /* every step costs one evaluation for each parameter */

typedef struct {
    size_t size;
    const double *min, *max;                          /* infinite where there is no bound */
    double (*loglik)(void *context, const double *x); /* -INFINITY where x is impossible */
    void *context;
    double tolerance; /* a gain in nats too small to go on for */
} maximise_problem;

/* x goes from the start, where the log-likelihood must be finite, to the best point found.
 * spread[i] is about how far x[i] alone can move for a loss of half a nat. se may be NULL; an entry
 * is NaN at a bound, or where the data do not determine the parameter. False if the search ran out
 * of rounds while it still gained. */
bool maximise(const maximise_problem *problem, double *x, double *spread, double *se);
