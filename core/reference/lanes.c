#include "core/reference/lanes.h"

#include <math.h>

#include "core/base/memory.h"
#include "core/linalg/ud.h"

const lanes_kernel *lanes_kernel_for(const reference_system *sys, cpu_level level)
{
    return sys->n > LANES_MAX_SIZE ? CPU_SELECT(lanes_single, level)
                                   : CPU_SELECT(lanes_wide, level);
}

/* A block's groups take about this many bytes, of which a tick touches under half. More would not
 * stay in the first cache, and large groups have work enough to hide their own latency. */
enum {
    BLOCK_BYTES = 64 * 1024
};

static void lay_out_groups(reference_lanes *lanes)
{
    const reference_system *sys = lanes->sys;
    size_t n = sys->n, m = sys->channels, mixed = sys->diagonal_noise ? 0 : m;
    const struct {
        double **array;
        size_t count;
    } parts[] = {
        {&lanes->law, system_law_size(n)},        {&lanes->held, UD_ROWS_SIZE(n)},
        {&lanes->step, system_step_size(n)},      {&lanes->noise, packed_size(n)},
        {&lanes->result, lanes_result_size(sys)}, {&lanes->spread, m},
        {&lanes->coefficients, sys->size},        {&lanes->row_h, mixed * n},
        {&lanes->row_noise, mixed * m},           {&lanes->row_v, mixed},
    };
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        lanes->stride += parts[i].count * lanes->width;
    size_t fit = BLOCK_BYTES / (lanes->stride * sizeof(double)) * lanes->width;
    lanes->capacity = fit > LANES_BLOCK ? LANES_BLOCK : fit ? fit : lanes->width;
    double *next =
        arena_alloc(lanes->pool, lanes->capacity / lanes->width * lanes->stride, sizeof *next);
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        *parts[i].array = next;
        next += parts[i].count * lanes->width;
    }
    if (sys->diagonal_noise) {
        lanes->row_h = lanes->coefficients + sys->H * lanes->width;
        lanes->row_noise = lanes->coefficients + sys->R * lanes->width;
        lanes->row_v = lanes->result + lanes_innovation_at(sys) * lanes->width;
    }
}

reference_lanes *lanes_new(const reference_system *sys, const lanes_kernel *kernel)
{
    size_t n = sys->n, m = sys->channels, width = kernel->width;
    arena *pool = arena_new();
    reference_lanes *lanes = arena_alloc(pool, 1, sizeof *lanes);
    *lanes = (reference_lanes){
        .sys = sys,
        .kernel = kernel,
        .width = width,
        .count = 1,
        .groups = 1,
        .y = arena_alloc(pool, m * LANES_BLOCK, sizeof(double)),
        .dt = arena_alloc(pool, LANES_BLOCK, sizeof(double)),
        .step_dt = arena_alloc(pool, LANES_BLOCK, sizeof(double)),
        .faults = arena_alloc(pool, LANES_BLOCK, sizeof(uint64_t)),
        .work = arena_alloc(pool, (4 * system_step_size(n) + 2 * packed_size(m)) * width,
                            sizeof(double)),
        .pool = pool,
    };
    lay_out_groups(lanes);
    for (size_t k = 0; k < lanes->capacity; k++) {
        lanes->place[k] = k / width * lanes->stride + k % width;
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
        out[i] = array[i * lanes->width + lanes->place[k]];
}

void lanes_write(const reference_lanes *lanes, double *array, size_t k, size_t count,
                 const double *in)
{
    for (size_t i = 0; i < count; i++)
        array[i * lanes->width + lanes->place[k]] = in[i];
}
