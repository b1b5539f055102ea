/* Compiled once for each instruction set. This file has the kernels that work entry by entry. */
#include "core/nn/kernels.h"

#include "core/nn/product.h"
#include "core/nn/rounding.h"
#include "core/nn/rows.h"

LANE_INLINE void swish_abreast(const int count, float *x, float *slope)
{
    vec power[ABREAST];
#pragma GCC unroll 4
    for (int i = 0; i < count; i++)
        power[i] = vec_load(x + i * VEC_LANES) * -LOG2_E;
    vec_exp2(count, power);
#pragma GCC unroll 4
    for (int i = 0; i < count; i++) {
        vec divisor = 1 + power[i], out = vec_load(x + i * VEC_LANES) / divisor;
        vec_store(x + i * VEC_LANES, out);
        if (slope)
            vec_store(slope + i * VEC_LANES, out + (1 - out) / divisor);
    }
}

static void swish(size_t width, float *x, float *slope)
{
    size_t j = 0;
    for (; !slope && j + ABREAST * VEC_LANES <= width; j += ABREAST * VEC_LANES)
        swish_abreast(ABREAST, x + j, NULL);
    for (; j < width; j += VEC_LANES)
        swish_abreast(1, x + j, slope ? slope + j : NULL);
}

static void relu(size_t width, float *x, float *slope)
{
    for (size_t j = 0; j < width; j += VEC_LANES) {
        vec in = vec_load(x + j);
        vec_store(x + j, vec_max(in, vec_of(0)));
        if (slope)
            vec_store(slope + j, vec_where(in > 0, vec_of(1)));
    }
}

static void hardswish(size_t width, float *x, float *slope)
{
    for (size_t j = 0; j < width; j += VEC_LANES) {
        vec in = vec_load(x + j), gate = hard_gate(in);
        vec_store(x + j, in * gate);
        if (slope)
            vec_store(slope + j, gate + vec_where((gate > 0) & (gate < 1), in * (1.0F / 6)));
    }
}

static void activate(nn_activation activation, size_t width, float *x, float *slope)
{
    (activation == NN_SWISH ? swish : activation == NN_RELU ? relu : hardswish)(width, x, slope);
}

static void multiply(size_t width, const float *a, const float *b, float *out)
{
    for (size_t j = 0; j < width; j += VEC_LANES)
        vec_store(out + j, vec_load(a + j) * vec_load(b + j));
}

/* One vector of each of `count` rows. */
LANE_INLINE void compress_abreast(const int count, float *x, size_t stride, vec gain)
{
    vec size[ABREAST];
#pragma GCC unroll 4
    for (int i = 0; i < count; i++)
        size[i] = vec_fma((vec)((ivec)vec_load(x + i * stride) & INT32_MAX), gain, vec_of(1));
    vec_log(count, size);
#pragma GCC unroll 4
    for (int i = 0; i < count; i++) {
        /* Without gain the logarithm is 0, and all of x is kept; with it, only the sign. */
        ivec kept = (gain <= 0) | INT32_MIN;
        vec_store(x + i * stride, (vec)((ivec)size[i] | ((ivec)vec_load(x + i * stride) & kept)));
    }
}

static void compress(size_t rows, size_t width, float *x, size_t stride, const float *gains)
{
    for (size_t j = 0; j < width; j += VEC_LANES) {
        vec gain = vec_max(vec_load(gains + j), vec_of(0));
        if (!vec_any(gain > 0))
            continue;
        size_t i = 0;
        for (; i + ABREAST <= rows; i += ABREAST)
            compress_abreast(ABREAST, x + i * stride + j, stride, gain);
        for (; i < rows; i++)
            compress_abreast(1, x + i * stride + j, stride, gain);
    }
}

LANE_INLINE void outside_abreast(const int count, size_t width, const float *x, size_t stride,
                                 const float *low, const float *high, bool *found)
{
    ivec beyond[ABREAST] = {0};
    for (size_t j = 0; j < width; j += VEC_LANES) {
#pragma GCC unroll 4
        for (int i = 0; i < count; i++) {
            vec entry = vec_load(x + i * stride + j);
            beyond[i] |= (entry < vec_load(low + j)) | (entry > vec_load(high + j));
        }
    }
#pragma GCC unroll 4
    for (int i = 0; i < count; i++)
        found[i] = vec_any(beyond[i]);
}

static void outside(size_t rows, size_t width, const float *x, size_t stride, const float *low,
                    const float *high, bool *found)
{
    size_t i = 0;
    for (; i + ABREAST <= rows; i += ABREAST)
        outside_abreast(ABREAST, width, x + i * stride, stride, low, high, found + i);
    for (; i < rows; i++)
        outside_abreast(1, width, x + i * stride, stride, low, high, found + i);
}

const nn_kernels CPU_VARIANT(nn_kernels) = {product,  round_rows, rounded_product, activate,
                                            multiply, softmax,    simplex,         add_dots,
                                            compress, outside,    distances};
