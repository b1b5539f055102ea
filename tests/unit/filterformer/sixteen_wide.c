/* The kernels as AVX-512 shapes them, compiled for any processor. */
#pragma GCC diagnostic ignored "-Wpsabi" /* no vector leaves this file */

#define NN_LANES 16
#define NN_KERNELS nn_kernels_sixteen_wide
#include "core/nn/kernels.c" // NOLINT(bugprone-suspicious-include)
