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

/* A kernel is a constant, usually a table of functions, whose source file is compiled once for each
 * level, with the level's name as CPU_SUFFIX. Its source defines CPU_VARIANT(name), its header has
 * CPU_DECLARE(type, name), and CPU_SELECT(name, level) points to the variant for a level of at most
 * cpu_best(). */
#define CPU_PASTE_(name, suffix) name##_##suffix
#define CPU_PASTE(name, suffix) CPU_PASTE_(name, suffix)
#define CPU_VARIANT(name) CPU_PASTE(name, CPU_SUFFIX)
#define CPU_DECLARE(type, name) extern const type name##_portable, name##_avx2, name##_avx512
#ifdef __x86_64__
#define CPU_SELECT(name, level)                                                                    \
    ((const __typeof__(name##_portable) *[]){&name##_portable, &name##_avx2, &name##_avx512}[level])
#else
#define CPU_SELECT(name, level) ((void)(level), &name##_portable)
#endif
