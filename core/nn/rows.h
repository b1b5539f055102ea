/* What takes a sum or a maximum along each row, for kernels.c. Rows go NN_LANES at a time, and such
 * a result lies in the row's own lane. Past the last row, lanes repeat it. */
#pragma once

#include "core/nn/kernels.h"
#include "core/nn/vector.h"

INLINE size_t fewer(size_t a, size_t b)
{
    return a < b ? a : b;
}

static void softmax_lanes(size_t count, vec *x, vec top)
{
    vec total = splat(0);
    for (size_t k = 0; k < count; k++) {
        x[k] = (x[k] - top) * LOG2_E;
        powers_of_two(1, x + k);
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
    vec total = splat(-1);
#pragma GCC unroll 4
    for (size_t k = 0; k < count; k++)
        total += x[k] -= top;
    vec cut = larger(total / (float)count, splat(-1)), before;
    do {
        total = splat(-1);
        ivec above = {0};
#pragma GCC unroll 4
        for (size_t k = 0; k < count; k++) {
            ivec in = x[k] > cut;
            total += keep(in, x[k]);
            above -= in;
        }
        before = cut;
        cut = larger(total / __builtin_convertvector(above, vec), cut);
    } while (any(cut > before));
#pragma GCC unroll 4
    for (size_t k = 0; k < count; k++)
        x[k] = larger(x[k] - cut, splat(0));
}

/* Gives each row a lane for the map, which is also told the largest entries. */
INLINE void in_lanes(void (*map)(size_t, vec *, vec), size_t rows, size_t count, float *x,
                     size_t stride)
{
    vec lanes[NN_MAX_SCORES], square[NN_LANES];
    for (size_t first = 0; first < rows; first += NN_LANES) {
        float *row[NN_LANES];
#pragma GCC unroll 16
        for (size_t i = 0; i < NN_LANES; i++)
            row[i] = x + fewer(first + i, rows - 1) * stride;
        for (size_t k = 0; k < count; k += NN_LANES) {
#pragma GCC unroll 16
            for (size_t i = 0; i < NN_LANES; i++)
                square[i] = load(row[i] + k);
            transpose(square);
#pragma GCC unroll 16
            for (size_t i = 0; i < NN_LANES; i++)
                lanes[k + i] = square[i];
        }
        vec top = splat(-INFINITY);
#pragma GCC unroll 4
        for (size_t k = 0; k < count; k++)
            top = larger(lanes[k], top);
        map(count, lanes, top);
        for (size_t k = 0; k < count; k += NN_LANES) {
#pragma GCC unroll 16
            for (size_t i = 0; i < NN_LANES; i++)
                square[i] = lanes[k + i];
            transpose(square);
#pragma GCC unroll 16
            for (size_t i = 0; i < NN_LANES; i++)
                store(row[i] + k, square[i]);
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
    size_t whole = inner - inner % NN_LANES;
    ivec rest = lane_numbers() < (int32_t)(inner - whole);
    for (size_t first = 0; first < rows; first += NN_LANES) {
        vec dots[NN_LANES];
#pragma GCC unroll 16
        for (size_t i = 0; i < NN_LANES; i++) {
            size_t row = fewer(first + i, rows - 1);
            const float *x = a + row * stride, *y = b + row * b_stride;
            dots[i] = keep(rest, load(x + whole) * load(y + whole));
            for (size_t j = 0; j < whole; j += NN_LANES)
                dots[i] = multiply_add(load(x + j), load(y + j), dots[i]);
        }
        float found[NN_LANES];
        store(found, across(dots, false));
        for (size_t i = 0; i < fewer(rows - first, NN_LANES); i++)
            sums[(first + i) * stride] += found[i];
    }
}

/* The distances of NN_LANES paths to another. */
INLINE vec distance_lanes(size_t dims, size_t width, const float *const *paths, const float *other)
{
    vec worst[NN_LANES];
#pragma GCC unroll 16
    for (size_t i = 0; i < NN_LANES; i++)
        worst[i] = splat(0);
    for (size_t j = 0; j < width; j += NN_LANES)
#pragma GCC unroll 16
        for (size_t i = 0; i < NN_LANES; i++) {
            vec gap = load(other + j) - load(paths[i] + j), square = gap * gap;
            for (size_t at = j + width; at < j + dims * width; at += width) {
                gap = load(other + at) - load(paths[i] + at);
                square = multiply_add(gap, gap, square);
            }
            worst[i] = larger(square, worst[i]);
        }
    return root(across(worst, true));
}

static void distances(size_t rows, size_t count, size_t dims, size_t width, const float *paths,
                      const float *others, float *out, size_t stride)
{
    for (size_t first = 0; first < rows; first += NN_LANES) {
        const float *row[NN_LANES];
#pragma GCC unroll 16
        for (size_t i = 0; i < NN_LANES; i++)
            row[i] = paths + fewer(first + i, rows - 1) * stride;
        for (size_t r = 0; r < count; r++) {
            const float *other = others + r * dims * width;
            float found[NN_LANES];
            store(found, dims == 1 ? distance_lanes(1, width, row, other)
                                   : distance_lanes(dims, width, row, other));
#pragma GCC unroll 16
            for (size_t i = 0; i < NN_LANES; i++)
                out[row[i] - paths + (ptrdiff_t)r] = found[i];
        }
    }
}
