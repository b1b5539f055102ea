/* The maximum of a log-likelihood within bounds, and standard errors from its curvature there.
 * Nothing depends on the parameters' units. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define MAXIMISE_MAX_SIZE 128 /* every step costs one evaluation for each parameter */

/* Which parameters are also tried at every power of ten, to reach a maximum that is far away. */
typedef enum {
    MAXIMISE_SCAN_NONE,
    MAXIMISE_SCAN_FLAT, /* those that the likelihood hardly feels where the search ends */
    MAXIMISE_SCAN_ALL,
} maximise_scan;

typedef struct {
    size_t size;
    const double *min, *max; /* infinite where there is no bound */
    /* At `count` points, each of `size` values. -INFINITY where a point is impossible. */
    void (*loglik)(void *context, const double *points, size_t count, double *out);
    /* Asked between rounds whether a point shows that there is no maximum; may be NULL. */
    bool (*unbounded)(void *context, const double *x);
    void *context;
    double tolerance; /* a gain in nats too small to go on for */
    maximise_scan scan;
    double far_gain; /* a scan before the search moves a start only to gain more than this */
    int restarts;    /* further searches from points round the first peak, for a higher one */
    bool jumps;      /* the likelihood has small discontinuities, as a gate causes */
} maximise_problem;

/* x goes from the start, where the log-likelihood must be finite, to the best point found.
 * spread[i] is about how far x[i] alone can move for a loss of half a nat. The estimates'
 * covariance, size x size, may be NULL; it has NaN for a parameter at a bound, or one that the data
 * do not determine. Returns 0 or, if the search ran out of rounds, what the last one gained;
 * INFINITY if it was told that there is no maximum. */
double maximise(const maximise_problem *problem, double *x, double *spread, double *covariance);
