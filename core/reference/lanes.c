#include "core/reference/lanes.h"

#include <math.h>

#include "core/linalg/packed.h"

const lanes_kernel *lanes_kernel_for(const reference_system *sys, cpu_level level)
{
    static const lanes_kernel *const kernels[][2] = {
        [CPU_PORTABLE] = {&lanes_portable_wide, &lanes_portable_single},
#ifdef __x86_64__
        [CPU_AVX2] = {&lanes_avx2_wide, &lanes_avx2_single},
        [CPU_AVX512] = {&lanes_avx512_wide, &lanes_avx512_single},
#endif
    };
    return kernels[level][sys->n > LANES_MAX_SIZE];
}

static double *array_new(const reference_lanes *lanes, size_t count)
{
    return arena_alloc(lanes->pool, count * lanes->width, sizeof(double));
}

reference_lanes *lanes_new(const reference_system *sys, const lanes_kernel *kernel)
{
    size_t n = sys->n, m = sys->channels;
    arena *pool = arena_new();
    reference_lanes *lanes = arena_alloc(pool, 1, sizeof *lanes);
    *lanes = (reference_lanes){.sys = sys, .kernel = kernel, .width = kernel->width, .pool = pool};
    lanes->coefficients = array_new(lanes, sys->size);
    lanes->dt = array_new(lanes, 1);
    lanes->y = array_new(lanes, m);
    lanes->law = array_new(lanes, system_law_size(n));
    lanes->step = array_new(lanes, system_step_size(n));
    lanes->noise = array_new(lanes, packed_size(n));
    lanes->spread = array_new(lanes, m);
    lanes->rows = array_new(lanes, m * (n + 1));
    lanes->row_noise = array_new(lanes, m);
    lanes->result = array_new(lanes, lanes_result_size(sys));
    lanes->faults = array_new(lanes, 1);
    lanes->step_dt = array_new(lanes, 1);
    lanes->work = array_new(lanes, 4 * system_step_size(n) + 2 * packed_size(m));
    for (size_t k = 0; k < lanes->width; k++) {
        lanes_write(lanes, lanes->coefficients, k, sys->size, sys->value);
        lanes->step_dt[k] = NAN;
    }
    return lanes;
}

void lanes_free(reference_lanes *lanes)
{
    if (lanes)
        arena_free(lanes->pool);
}

void lanes_read(const reference_lanes *lanes, const double *array, size_t k, size_t count,
                double *out)
{
    for (size_t i = 0; i < count; i++)
        out[i] = array[i * lanes->width + k];
}

void lanes_write(const reference_lanes *lanes, double *array, size_t k, size_t count,
                 const double *in)
{
    for (size_t i = 0; i < count; i++)
        array[i * lanes->width + k] = in[i];
}
