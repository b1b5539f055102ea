/* Compiled once for each instruction set, with NN_LANES floats to a vector and named NN_KERNELS.
 * Here is what treats each entry by itself. */
#include "core/nn/kernels.h"

#include "core/nn/product.h"
#include "core/nn/rounding.h"
#include "core/nn/rows.h"

INLINE void swish_abreast(const int count, float *x, float *slope)
{
    vec power[ABREAST];
#pragma GCC unroll 4
    for (int i = 0; i < count; i++)
        power[i] = load(x + i * NN_LANES) * -LOG2_E;
    powers_of_two(count, power);
#pragma GCC unroll 4
    for (int i = 0; i < count; i++) {
        vec divisor = 1 + power[i], out = load(x + i * NN_LANES) / divisor;
        store(x + i * NN_LANES, out);
        if (slope)
            store(slope + i * NN_LANES, out + (1 - out) / divisor);
    }
}

static void swish(size_t width, float *x, float *slope)
{
    size_t j = 0;
    for (; !slope && j + ABREAST * NN_LANES <= width; j += ABREAST * NN_LANES)
        swish_abreast(ABREAST, x + j, NULL);
    for (; j < width; j += NN_LANES)
        swish_abreast(1, x + j, slope ? slope + j : NULL);
}

static void relu(size_t width, float *x, float *slope)
{
    for (size_t j = 0; j < width; j += NN_LANES) {
        vec in = load(x + j);
        store(x + j, larger(in, splat(0)));
        if (slope)
            store(slope + j, keep(in > 0, splat(1)));
    }
}

static void hardswish(size_t width, float *x, float *slope)
{
    for (size_t j = 0; j < width; j += NN_LANES) {
        vec in = load(x + j), gate = hard_gate(in);
        store(x + j, in * gate);
        if (slope)
            store(slope + j, gate + keep((gate > 0) & (gate < 1), in * (1.0F / 6)));
    }
}

static void activate(nn_activation activation, size_t width, float *x, float *slope)
{
    (activation == NN_SWISH ? swish : activation == NN_RELU ? relu : hardswish)(width, x, slope);
}

static void multiply(size_t width, const float *a, const float *b, float *out)
{
    for (size_t j = 0; j < width; j += NN_LANES)
        store(out + j, load(a + j) * load(b + j));
}

/* One vector of each of `count` rows. */
INLINE void compress_abreast(const int count, float *x, size_t stride, vec gain)
{
    vec size[ABREAST];
#pragma GCC unroll 4
    for (int i = 0; i < count; i++)
        size[i] = multiply_add((vec)((ivec)load(x + i * stride) & INT32_MAX), gain, splat(1));
    logarithms(count, size);
#pragma GCC unroll 4
    for (int i = 0; i < count; i++) {
        /* Without gain the logarithm is 0, and all of x is kept; with it, only the sign. */
        ivec kept = (gain <= 0) | INT32_MIN;
        store(x + i * stride, (vec)((ivec)size[i] | ((ivec)load(x + i * stride) & kept)));
    }
}

static void compress(size_t rows, size_t width, float *x, size_t stride, const float *gains)
{
    for (size_t j = 0; j < width; j += NN_LANES) {
        vec gain = larger(load(gains + j), splat(0));
        if (!any(gain > 0))
            continue;
        size_t i = 0;
        for (; i + ABREAST <= rows; i += ABREAST)
            compress_abreast(ABREAST, x + i * stride + j, stride, gain);
        for (; i < rows; i++)
            compress_abreast(1, x + i * stride + j, stride, gain);
    }
}

INLINE void outside_abreast(const int count, size_t width, const float *x, size_t stride,
                            const float *low, const float *high, bool *found)
{
    ivec beyond[ABREAST] = {0};
    for (size_t j = 0; j < width; j += NN_LANES) {
#pragma GCC unroll 4
        for (int i = 0; i < count; i++) {
            vec entry = load(x + i * stride + j);
            beyond[i] |= (entry < load(low + j)) | (entry > load(high + j));
        }
    }
#pragma GCC unroll 4
    for (int i = 0; i < count; i++)
        found[i] = any(beyond[i]);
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

const nn_kernels NN_KERNELS = {product, round_rows, rounded_product, activate, multiply, softmax,
                               simplex, add_dots,   compress,        outside,  distances};
