/* Matrix products, for kernel_table.c. A pair of 16-bit integers is as large as a float, so one
 * tiling serves for both. */
#pragma once

#include "core/linalg/lane.h"
#include "core/nn/kernels.h"

#define PER_PANEL (NN_PANEL / VEC_LANES)

/* A tile's sums fill three quarters of the registers, and leave the rest for its operands. */
#define TILE_SUMS (VEC_LANES == 16 ? 24 : 12)
#define TILE_ROWS (VEC_LANES == 16 ? 8 : TILE_SUMS / PER_PANEL)
#define MOST_PANELS 6

typedef struct {
    size_t inner, stride;
    nn_left left;
    nn_right right;
    const float *bias;
    float *out;
    float unit; /* of a rounded right */
} operands;

LANE_INLINE vec weights_at(const operands *o, const float *right, size_t v)
{
    return vec_load(right + v / PER_PANEL * o->right.panel + v % PER_PANEL * VEC_LANES);
}

/* Every entry starts from its bias and adds its terms in order, whatever the tile's shape. */
LANE_INLINE void float_tile(const size_t rows, const size_t vectors, const operands *o,
                            const float *left, const float *right, const float *bias, float *out)
{
    vec sum[TILE_SUMS];
#pragma GCC unroll 24
    for (size_t s = 0; s < rows * vectors; s++)
        sum[s] = bias ? vec_load(bias + s % vectors * VEC_LANES) : vec_of(0);
#pragma GCC unroll 2
    for (size_t k = o->inner; k > 0; k--, left += o->left.column, right += o->right.row) {
#pragma GCC unroll 24
        for (size_t s = 0; s < rows * vectors; s++)
            sum[s] = vec_fma(vec_of(left[s / vectors * o->left.row]),
                             weights_at(o, right, s % vectors), sum[s]);
    }
#pragma GCC unroll 24
    for (size_t s = 0; s < rows * vectors; s++)
        vec_store(out + s / vectors * o->stride + s % vectors * VEC_LANES, sum[s]);
}

LANE_INLINE uvec splat_pair(const float *from)
{
    uint32_t pair;
    memcpy(&pair, from, sizeof pair);
    return pair + (uvec){0};
}

LANE_INLINE void rounded_tile(const size_t rows, const size_t vectors, const operands *o,
                              const float *left, const float *right, const float *bias, float *out)
{
    uvec sum[TILE_SUMS];
#pragma GCC unroll 24
    for (size_t s = 0; s < rows * vectors; s++)
        sum[s] = (uvec){0};
#pragma GCC unroll 4
    for (size_t k = o->inner; k > 0; k--, left++, right += NN_PANEL) {
#pragma GCC unroll 24
        for (size_t s = 0; s < rows * vectors; s++)
            sum[s] += vec_dot_pairs(splat_pair(left + s / vectors * o->left.row),
                                    (uvec)weights_at(o, right, s % vectors));
    }
#pragma GCC unroll 24
    for (size_t s = 0; s < rows * vectors; s++) {
        size_t column = s % vectors * VEC_LANES;
        vec unit = vec_of(left[s / vectors * o->left.row]) * o->unit;
        vec_store(
            out + s / vectors * o->stride + column,
            vec_fma(__builtin_convertvector((ivec)sum[s], vec), unit, vec_load(bias + column)));
    }
}

/* Rows first to end, `rows` at a time, in the panels from column j on. */
LANE_INLINE void tiles(const bool rounded, const size_t rows, const size_t panels,
                       const operands *o, size_t first, size_t end, size_t j)
{
    const float *right = o->right.data + j / NN_PANEL * o->right.panel;
    for (size_t i = first; i < end; i += rows) {
        const float *left = o->left.data + i * o->left.row;
        float *out = o->out + i * o->stride + j;
        if (rounded)
            rounded_tile(rows, panels * PER_PANEL, o, left, right, o->bias + j, out);
        else
            float_tile(rows, panels * PER_PANEL, o, left, right, o->bias ? o->bias + j : NULL, out);
    }
}

/* Fewer rows take more panels, to keep the sums many. */
LANE_INLINE void band(const bool rounded, const size_t rows, const operands *o, size_t first,
                      size_t end, size_t width)
{
    const size_t fit = TILE_SUMS / (rows * PER_PANEL);
    const size_t most = fit < MOST_PANELS ? fit : MOST_PANELS;
    size_t j = 0;
    for (; j + most * NN_PANEL <= width; j += most * NN_PANEL)
        tiles(rounded, rows, most, o, first, end, j);
    if (most > 5 && width - j == (size_t)5 * NN_PANEL) { /* the usual hidden layer, in one sweep */
        tiles(rounded, rows, most > 5 ? 5 : 1, o, first, end, j);
        return;
    }
    for (; most > 2 && j + (size_t)2 * NN_PANEL <= width; j += (size_t)2 * NN_PANEL)
        tiles(rounded, rows, 2, o, first, end, j);
    for (; most > 1 && j < width; j += NN_PANEL)
        tiles(rounded, rows, 1, o, first, end, j);
}

LANE_INLINE void bands(const bool rounded, const operands *o, size_t rows, size_t width)
{
    size_t done = rows - rows % TILE_ROWS;
    if (done)
        band(rounded, TILE_ROWS, o, 0, done, width);
    if (TILE_ROWS > 4 && rows - done >= 4) {
        band(rounded, TILE_ROWS > 4 ? 4 : 1, o, done, done + 4, width);
        done += 4;
    }
    if (rows - done == 3)
        band(rounded, 3, o, done, rows, width);
    else if (rows - done == 2)
        band(rounded, 2, o, done, rows, width);
    else if (rows - done == 1)
        band(rounded, 1, o, done, rows, width);
}

static void product(size_t rows, size_t inner, size_t width, nn_left left, nn_right right,
                    const float *bias, float *out, size_t stride)
{
    operands o = {inner, stride, left, right, bias, NULL, 0};
    o.out = out;
    bands(false, &o, rows, width);
}

static void rounded_product(size_t rows, const float *left, const nn_rounded *right,
                            const float *bias, float *out)
{
    operands o = {.inner = nn_pairs(right->inner),
                  .stride = right->width,
                  .left = nn_rows(left, nn_rounded_size(right->inner)),
                  .right = right->pairs,
                  .bias = bias,
                  .unit = right->unit};
    o.out = out;
    bands(true, &o, rows, right->width);
}
