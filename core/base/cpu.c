#include "core/base/cpu.h"

#include <stdlib.h>
#include <string.h>

static cpu_level detect(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw"))
        return CPU_AVX512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return CPU_AVX2;
#endif
    return CPU_PORTABLE;
}

cpu_level cpu_best(void)
{
    cpu_level best = detect();
    const char *cap = getenv("FILTERD_CPU");
    for (cpu_level level = CPU_PORTABLE; cap && level < best; level++)
        if (strcmp(cap, cpu_name(level)) == 0)
            return level;
    return best;
}

const char *cpu_name(cpu_level level)
{
    static const char *const names[] = {"portable", "avx2", "avx512"};
    return names[level];
}
