/* A Gaussian's root, and the 2-Wasserstein distance between two: equation (43) of Horvath et al. */
#pragma once

#include <stddef.h>

/* The packed upper triangular S with S S' = cov, which is n x n. scratch is packed too. */
void gaussian_root(size_t n, const double *cov, double *S, double *scratch);

#define GAUSSIAN_W2_WORK(n) (3 * (n) * (n))

/* W2^2 = |m1 - m2|^2 + tr(C1 + C2 - 2 (C1^1/2 C2 C1^1/2)^1/2), and this is its root. Covariances
 * are n x n and may be singular; NaN in gives NaN out. work holds GAUSSIAN_W2_WORK(n) doubles. */
double gaussian_w2(size_t n, const double *mean1, const double *cov1, const double *mean2,
                   const double *cov2, double *work);
