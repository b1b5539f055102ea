/* Turns rows into the left side of a rounded product, for kernel_table.c. */
#pragma once

#include <float.h>

#include "core/nn/rows.h"

#define AFFINE NN_ACTIVATIONS /* the kind of map that is no activation */

/* The hardswish is x times this. */
LANE_INLINE vec hard_gate(vec x)
{
    return vec_min(vec_max(vec_fma(x, vec_of(1.0F / 6), vec_of(0.5F)), vec_of(0)), vec_of(1));
}

/* exp(-x) is the 32nd power of a cubic, fitted for the least error in the result. The floor keeps
 * that power from denormals. */
LANE_INLINE void swish_coarsely(const int count, vec *x)
{
    vec power[ABREAST];
#pragma GCC unroll 4
    for (int i = 0; i < count; i++) {
        power[i] = vec_fma(x[i], vec_of(-5.0608114e-6F), vec_of(4.8891260e-4F));
        power[i] = vec_fma(x[i], power[i], vec_of(-3.1250221e-2F));
        power[i] = vec_max(vec_fma(x[i], power[i], vec_of(1)), vec_of(0.25F));
    }
#pragma GCC unroll 16
    for (int i = 0; i < 4 * count; i++)
        power[i % count] *= power[i % count];
#pragma GCC unroll 4
    for (int i = 0; i < count; i++)
        x[i] /= vec_fma(power[i], power[i], vec_of(1));
}

/* Maps one vector of each of `count` rows, and adds its squares to theirs. */
LANE_INLINE void map_abreast(const int count, const int kind, const nn_map *map, size_t j,
                             const float *x, size_t stride, float *out, size_t out_stride,
                             vec *squares)
{
    vec mapped[ABREAST];
#pragma GCC unroll 4
    for (int i = 0; i < count; i++) {
        mapped[i] = vec_load(x + i * stride + j);
        if (kind == AFFINE)
            mapped[i] = vec_fma(mapped[i], vec_load(map->scale + j), vec_load(map->shift + j));
        if (kind == NN_RELU)
            mapped[i] = vec_max(mapped[i], vec_of(0));
        if (kind == NN_HARDSWISH)
            mapped[i] *= hard_gate(mapped[i]);
    }
    if (kind == NN_SWISH)
        swish_coarsely(count, mapped);
#pragma GCC unroll 4
    for (int i = 0; i < count; i++) {
        vec_store(out + i * out_stride + j, mapped[i]);
        squares[i] = vec_fma(mapped[i], mapped[i], squares[i]);
    }
}

LANE_INLINE void map_rows(const int count, const int kind, const nn_map *map, size_t width,
                          const float *x, size_t stride, float *out, vec *squares)
{
    vec sums[ABREAST] = {0};
    for (size_t j = 0; j < width; j += VEC_LANES)
        map_abreast(count, kind, map, j, x, stride, out, width + NN_PANEL, sums);
#pragma GCC unroll 4
    for (int i = 0; i < count; i++)
        squares[i] = sums[i];
}

/* Maps up to VEC_LANES rows into `work`, and returns their lengths. */
LANE_INLINE vec map_lanes(const int kind, size_t rows, size_t width, const float *x, size_t stride,
                          nn_map map, float *work)
{
    size_t apart = width + NN_PANEL, done = 0;
    vec squares[VEC_LANES];
    for (; done + ABREAST <= rows; done += ABREAST)
        map_rows(ABREAST, kind, &map, width, x + done * stride, stride, work + done * apart,
                 squares + done);
    for (; done < rows; done++)
        map_rows(1, kind, &map, width, x + done * stride, stride, work + done * apart,
                 squares + done);
    for (; done < VEC_LANES; done++)
        squares[done] = vec_of(0);
    /* A length that overflows gives nonsense, as its row would anyway, but finite nonsense. */
    return vec_sqrt(vec_min(vec_reduce(squares, false) + FLT_MIN, vec_of(FLT_MAX)));
}

LANE_INLINE vec map_any(size_t rows, size_t width, const float *x, size_t stride, const nn_map *map,
                        float *work)
{
    if (map->scale)
        return map_lanes(AFFINE, rows, width, x, stride, *map, work);
    if (map->activation == NN_HARDSWISH)
        return map_lanes(NN_HARDSWISH, rows, width, x, stride, *map, work);
    if (map->activation == NN_RELU)
        return map_lanes(NN_RELU, rows, width, x, stride, *map, work);
    return map_lanes(NN_SWISH, rows, width, x, stride, *map, work);
}

LANE_INLINE void pair_abreast(const int count, size_t inner, const float *work, const float *scales,
                              const float *units, float *rounded)
{
    size_t pairs = nn_pairs(inner), apart = nn_padded(inner) + NN_PANEL,
           size = nn_rounded_size(inner);
    vec scale[ABREAST];
#pragma GCC unroll 4
    for (int i = 0; i < count; i++)
        scale[i] = vec_of(scales[i]);
    for (size_t j = 0; j < pairs; j += VEC_LANES) {
#pragma GCC unroll 4
        for (int i = 0; i < count; i++) {
            const float *from = work + i * apart + j;
            uvec low = (uvec)vec_fma(vec_load(from), scale[i], vec_of(ROUNDER));
            uvec high = (uvec)vec_fma(vec_load(from + pairs), scale[i], vec_of(ROUNDER));
            vec_store(rounded + i * size + j, (vec)((low & 0xffff) | high << 16));
        }
    }
#pragma GCC unroll 4
    for (int i = 0; i < count; i++)
        rounded[i * size + pairs] = units[i];
}

static void round_rows(size_t rows, size_t inner, const float *x, size_t stride, const nn_map *map,
                       float *work, float *rounded)
{
    size_t width = nn_padded(inner), apart = width + NN_PANEL, size = nn_rounded_size(inner);
    for (size_t first = 0; first < rows; first += NN_PANEL) {
        size_t count = fewer(rows - first, NN_PANEL), i = 0;
        float units[NN_PANEL], scales[NN_PANEL], *out = rounded + first * size;
        for (size_t at = 0; at < count; at += VEC_LANES) {
            size_t used = fewer(count - at, VEC_LANES);
            const float *from = x + (first + at) * stride;
            float *to = work + at * apart;
            vec length = map_any(used, width, from, stride, map, to);
            vec_store(units + at, length * (1.0F / NN_ROW_LENGTH));
            vec_store(scales + at, NN_ROW_LENGTH / length);
        }
        for (; i + ABREAST <= count; i += ABREAST)
            pair_abreast(ABREAST, inner, work + i * apart, scales + i, units + i, out + i * size);
        for (; i < count; i++)
            pair_abreast(1, inner, work + i * apart, scales + i, units + i, out + i * size);
    }
}
