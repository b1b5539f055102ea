/* The filter's kernel at AVX-512's width, in instructions that any processor has. */

#pragma GCC diagnostic ignored "-Wpsabi" /* no vector leaves this file */

#define LANES 8
#define LANES_KERNEL lanes_eight_wide
#define LANES_UNROLLED 0
#include "core/reference/kernel.c" // NOLINT(bugprone-suspicious-include)
