/* Adam for one weight matrix, run in the eigenbases of its gradient's row and column covariances
 * (SOAP: Vyas et al., arXiv 2409.11321). On smooth regressions it goes much further in a step. */
#pragma once

#include "core/nn/kernels.h"

typedef struct soap soap;

/* For a row-major matrix whose rows are nn_padded(columns) apart. */
soap *soap_new(size_t rows, size_t columns);
void soap_free(soap *optimiser);

/* One step downhill, of about `rate` in each entry. Padding must be zero, and stays so. */
void soap_step(soap *optimiser, float *weights, const float *gradient, double rate);
