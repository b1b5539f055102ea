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

/* Sets the stride, and with room for the groups also the arrays. */
static void lay_out_groups(reference_lanes *lanes, double *room)
{
    const reference_system *sys = lanes->sys;
    size_t n = sys->n, m = sys->channels, mixed = sys->diagonal_noise ? 0 : m;
    lanes->varying_count = 0;
    for (size_t i = 0; i < sys->h0; i++)
        lanes->varying_count += sys->varies[i];
    const struct {
        double **array;
        size_t count;
    } parts[] = {
        {&lanes->law, system_law_size(n)},
        {&lanes->held, UD_ROWS_SIZE(n)},
        {&lanes->before, 2 * n},
        {&lanes->step_of, 1 + lanes->varying_count},
        {&lanes->step, system_step_size(n)},
        {&lanes->noise, packed_size(n)},
        {&lanes->result, lanes_result_size(sys)},
        {&lanes->spread, m},
        {&lanes->coefficients, sys->size},
        {&lanes->row_h, mixed * n},
        {&lanes->row_noise, mixed * m},
        {&lanes->row_v, mixed},
    };
    lanes->stride = 0;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        *parts[i].array = room ? room + lanes->stride : NULL;
        lanes->stride += parts[i].count * lanes->width;
    }
    if (room && sys->diagonal_noise) {
        lanes->row_h = lanes->coefficients + sys->H * lanes->width;
        lanes->row_noise = lanes->coefficients + sys->R * lanes->width;
        lanes->row_v = lanes->result + lanes_innovation_at(sys) * lanes->width;
    }
}

size_t lanes_capacity(const reference_system *sys, const lanes_kernel *kernel)
{
    reference_lanes sized = {.sys = sys, .width = kernel->width};
    lay_out_groups(&sized, NULL);
    size_t fit = BLOCK_BYTES / (sized.stride * sizeof(double)) * kernel->width;
    return fit > FILTER_BLOCK ? FILTER_BLOCK : fit ? fit : kernel->width;
}

reference_lanes *lanes_new(const reference_system *sys, const lanes_kernel *kernel)
{
    size_t n = sys->n, m = sys->channels, width = kernel->width;
    size_t capacity = lanes_capacity(sys, kernel);
    arena *pool = arena_new();
    reference_lanes *lanes = arena_alloc(pool, 1, sizeof *lanes);
    *lanes = (reference_lanes){
        .sys = sys,
        .kernel = kernel,
        .width = width,
        .y = arena_alloc(pool, m * FILTER_BLOCK, sizeof(double)),
        .varying = arena_alloc(pool, sys->h0, sizeof(size_t)),
        .work = arena_alloc(pool, (4 * system_step_size(n) + 2 * packed_size(m)) * width,
                            sizeof(double)),
        .swept = arena_alloc(pool, lanes_swept_size(sys) * capacity, sizeof(double)),
        .pool = pool,
    };
    lay_out_groups(lanes, NULL);
    lay_out_groups(lanes, arena_alloc(pool, capacity / width * lanes->stride, sizeof(double)));
    for (size_t i = 0, found = 0; i < sys->h0; i++)
        if (sys->varies[i])
            lanes->varying[found++] = i;
    for (size_t k = 0; k < capacity; k++) {
        lanes->place[k] = k / width * lanes->stride + k % width;
        for (size_t i = 0; i < sys->size; i++)
            lanes->coefficients[lanes->place[k] + i * width] = sys->value[i];
        lanes->step_of[lanes->place[k]] = NAN;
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
