/* The gradient of the network's parameters, by the chain rule through all three phases. */
#pragma once

#include "core/filterformer/network.h"

typedef struct ff_backward ff_backward;

ff_backward *ff_backward_new(const ff_network *net, size_t most_rows);
void ff_backward_free(ff_backward *back);

/* Gives row i's derivatives in its mean and in its covariance's lower triangle. */
void ff_backward_seed(ff_backward *back, const float *rows, size_t i, const double *by_mean,
                      const double *by_cov);

/* After a training pass and a seed for each row. The gradient is laid out like the parameters;
 * that of the skip, which is not trained, is left alone. */
void ff_backward_run(ff_backward *back, const ff_pass *pass, const float *rows, size_t count,
                     float *gradient);
