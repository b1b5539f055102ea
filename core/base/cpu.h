/* Which kernels this processor runs. */
#pragma once

typedef enum {
    CPU_PORTABLE,
    CPU_AVX2,
    CPU_AVX512
} cpu_level;

/* The best level that the processor has, and no higher than the environment's FILTERD_CPU
 * (portable, avx2 or avx512) names. Every lower level runs too. */
cpu_level cpu_best(void);

const char *cpu_name(cpu_level level);
