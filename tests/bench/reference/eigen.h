/* The peer: a Kalman filter with 4 states and 2 channels, as one writes it with Eigen's fixed
 * sizes. */
#pragma once

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct eigen_bank eigen_bank;

/* dX = F X dt + G dW and y = H X + N(0, R), all row-major; each stream starts at N(0, I). */
eigen_bank *eigen_new(size_t streams, const double *F, const double *G, const double *H,
                      const double *R);
void eigen_free(eigen_bank *bank);

/* One tick for each stream, giving what an estimate holds. With dt NULL every gap is fixed_dt,
 * whose transition is computed once; otherwise each takes a matrix exponential. y is streams x 2.
 */
void eigen_round(eigen_bank *bank, const double *dt, double fixed_dt, const double *y);

double eigen_loglik(const eigen_bank *bank, size_t stream);

#ifdef __cplusplus
}
#endif
