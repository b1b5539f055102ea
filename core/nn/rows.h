/* What takes a sum or a maximum along each row, for kernel_table.c. Rows go VEC_LANES at a time,
 * and such a result lies in the row's own lane. Past the last row, lanes repeat it. */
#pragma once

#include "core/linalg/lane.h"
#include "core/nn/kernels.h"

LANE_INLINE size_t fewer(size_t a, size_t b)
{
    return a < b ? a : b;
}

static void softmax_lanes(size_t count, vec *x, vec top)
{
    vec total = vec_of(0);
    for (size_t k = 0; k < count; k++) {
        x[k] = (x[k] - top) * LOG2_E;
        vec_exp2(1, x + k);
        total += x[k];
    }
    total = 1 / total;
    for (size_t k = 0; k < count; k++)
        x[k] *= total;
}

/* Michelot's iteration: the cut is the one that the entries above it would need. It only rises, and
 * a lane that has settled stays as it is while others go on. */
static void simplex_lanes(size_t count, vec *x, vec top)
{
    vec total = vec_of(-1);
#pragma GCC unroll 4
    for (size_t k = 0; k < count; k++)
        total += x[k] -= top;
    vec cut = vec_max(total / (float)count, vec_of(-1)), before;
    do {
        total = vec_of(-1);
        ivec above = {0};
#pragma GCC unroll 4
        for (size_t k = 0; k < count; k++) {
            ivec in = x[k] > cut;
            total += vec_where(in, x[k]);
            above -= in;
        }
        before = cut;
        cut = vec_max(total / __builtin_convertvector(above, vec), cut);
    } while (vec_any(cut > before));
#pragma GCC unroll 4
    for (size_t k = 0; k < count; k++)
        x[k] = vec_max(x[k] - cut, vec_of(0));
}

/* Gives each row a lane for the map, which is also told the largest entries. */
LANE_INLINE void in_lanes(void (*map)(size_t, vec *, vec), size_t rows, size_t count, float *x,
                          size_t stride)
{
    vec lanes[NN_MAX_SCORES], square[VEC_LANES];
    for (size_t first = 0; first < rows; first += VEC_LANES) {
        float *row[VEC_LANES];
#pragma GCC unroll 16
        for (size_t i = 0; i < VEC_LANES; i++)
            row[i] = x + fewer(first + i, rows - 1) * stride;
        for (size_t k = 0; k < count; k += VEC_LANES) {
#pragma GCC unroll 16
            for (size_t i = 0; i < VEC_LANES; i++)
                square[i] = vec_load(row[i] + k);
            vec_transpose(square);
#pragma GCC unroll 16
            for (size_t i = 0; i < VEC_LANES; i++)
                lanes[k + i] = square[i];
        }
        vec top = vec_of(-INFINITY);
#pragma GCC unroll 4
        for (size_t k = 0; k < count; k++)
            top = vec_max(lanes[k], top);
        map(count, lanes, top);
        for (size_t k = 0; k < count; k += VEC_LANES) {
#pragma GCC unroll 16
            for (size_t i = 0; i < VEC_LANES; i++)
                square[i] = lanes[k + i];
            vec_transpose(square);
#pragma GCC unroll 16
            for (size_t i = 0; i < VEC_LANES; i++)
                vec_store(row[i] + k, square[i]);
        }
    }
}

static void softmax(size_t rows, size_t count, float *x, size_t stride)
{
    in_lanes(softmax_lanes, rows, count, x, stride);
}

static void simplex(size_t rows, size_t count, float *x, size_t stride)
{
    in_lanes(simplex_lanes, rows, count, x, stride);
}

static void add_dots(size_t rows, size_t inner, const float *a, size_t stride, const float *b,
                     size_t b_stride, float *sums)
{
    size_t whole = inner - inner % VEC_LANES;
    ivec rest = vec_indices() < (int32_t)(inner - whole);
    for (size_t first = 0; first < rows; first += VEC_LANES) {
        vec dots[VEC_LANES];
#pragma GCC unroll 16
        for (size_t i = 0; i < VEC_LANES; i++) {
            size_t row = fewer(first + i, rows - 1);
            const float *x = a + row * stride, *y = b + row * b_stride;
            dots[i] = vec_where(rest, vec_load(x + whole) * vec_load(y + whole));
            for (size_t j = 0; j < whole; j += VEC_LANES)
                dots[i] = vec_fma(vec_load(x + j), vec_load(y + j), dots[i]);
        }
        float found[VEC_LANES];
        vec_store(found, vec_reduce(dots, false));
        for (size_t i = 0; i < fewer(rows - first, VEC_LANES); i++)
            sums[(first + i) * stride] += found[i];
    }
}

/* The distances of VEC_LANES paths to another. */
LANE_INLINE vec distance_lanes(size_t dims, size_t width, const float *const *paths,
                               const float *other)
{
    vec worst[VEC_LANES];
#pragma GCC unroll 16
    for (size_t i = 0; i < VEC_LANES; i++)
        worst[i] = vec_of(0);
    for (size_t j = 0; j < width; j += VEC_LANES)
#pragma GCC unroll 16
        for (size_t i = 0; i < VEC_LANES; i++) {
            vec gap = vec_load(other + j) - vec_load(paths[i] + j), square = gap * gap;
            for (size_t at = j + width; at < j + dims * width; at += width) {
                gap = vec_load(other + at) - vec_load(paths[i] + at);
                square = vec_fma(gap, gap, square);
            }
            worst[i] = vec_max(square, worst[i]);
        }
    return vec_sqrt(vec_reduce(worst, true));
}

static void distances(size_t rows, size_t count, size_t dims, size_t width, const float *paths,
                      const float *others, float *out, size_t stride)
{
    for (size_t first = 0; first < rows; first += VEC_LANES) {
        const float *row[VEC_LANES];
#pragma GCC unroll 16
        for (size_t i = 0; i < VEC_LANES; i++)
            row[i] = paths + fewer(first + i, rows - 1) * stride;
        for (size_t r = 0; r < count; r++) {
            const float *other = others + r * dims * width;
            float found[VEC_LANES];
            vec_store(found, dims == 1 ? distance_lanes(1, width, row, other)
                                       : distance_lanes(dims, width, row, other));
#pragma GCC unroll 16
            for (size_t i = 0; i < VEC_LANES; i++)
                out[row[i] - paths + (ptrdiff_t)r] = found[i];
        }
    }
}
