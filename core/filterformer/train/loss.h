/* What training minimises, for one tick. A covariance is its lower triangle, row by row. */
#pragma once

#include <stddef.h>

#define LEAST_VARIANCE 1e-8 /* in the network's units, where the usual one is 1 */

/* Stands for W2^2 to the target, a mean and then a covariance, without a matrix root: it is W2^2
 * where both covariances are diagonal, and its second-order term where the target's is. */
double loss_distance(size_t n, const double *mean, const float *cov, const float *target,
                     double *by_mean, double *by_cov);

#define LOSS_LABELS_WORK(n) (2 * (n) * (n))

/* The negative log density of the labels that are not NaN, less its constant. work holds
 * LOSS_LABELS_WORK(n) doubles. */
double loss_labels(size_t n, const double *mean, const float *cov, const float *labels,
                   double *by_mean, double *by_cov, double *work);

#define LOSS_LOST_WORK(n) (7 * (n) * (n) + (n))

/* The same for a network of 2n states whose Gaussian is mapped by W = [L I]. The target is n labels
 * and then L's lower triangle. */
double loss_lost(size_t n, const double *mean, const float *cov, const float *target,
                 double *by_mean, double *by_cov, double *work);

static inline size_t lower_index(size_t i, size_t j)
{
    return i * (i + 1) / 2 + j;
}
