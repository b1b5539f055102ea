/* The kernels as AVX-512 shapes them, compiled for any processor. */

#define VEC_LANES 16
#define CPU_SUFFIX sixteen_wide
#include "core/nn/kernel_table.c" // NOLINT(bugprone-suspicious-include)
