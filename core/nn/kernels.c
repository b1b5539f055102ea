/* Compiled once for each instruction set, with NN_LANES floats to a vector and named NN_KERNELS. */
#include "core/nn/kernels.h"

#include <math.h>

#include "core/nn/vector.h"

#define LOG2_E 1.44269504F
#define PER_PANEL (NN_PANEL / NN_LANES)

/* A tile's sums fill three quarters of the registers, and leave the rest for its operands. */
#define TILE_SUMS (NN_LANES == 16 ? 24 : 12)
#define TILE_ROWS (NN_LANES == 16 ? 8 : TILE_SUMS / PER_PANEL)
#define MOST_PANELS 6

typedef struct {
    size_t inner, stride;
    nn_left left;
    nn_right right;
    const float *bias;
    float *out;
} operands;

/* Every entry starts from its bias and adds its terms in order, whatever the tile's shape. */
INLINE void tile(const size_t rows, const size_t panels, const operands *o, size_t i, size_t j)
{
    const size_t vectors = panels * PER_PANEL;
    const float *left = o->left.data + i * o->left.row;
    const float *right = o->right.data + j / NN_PANEL * o->right.panel;
    vec sum[TILE_SUMS];
#pragma GCC unroll 24
    for (size_t s = 0; s < rows * vectors; s++)
        sum[s] = o->bias ? load(o->bias + j + s % vectors * NN_LANES) : splat(0);
#pragma GCC unroll 2
    for (size_t k = o->inner; k > 0; k--, left += o->left.column, right += o->right.row) {
#pragma GCC unroll 24
        for (size_t s = 0; s < rows * vectors; s++) {
            size_t v = s % vectors;
            vec weights = load(right + v / PER_PANEL * o->right.panel + v % PER_PANEL * NN_LANES);
            sum[s] = multiply_add(splat(left[s / vectors * o->left.row]), weights, sum[s]);
        }
    }
    float *out = o->out + i * o->stride + j;
#pragma GCC unroll 24
    for (size_t s = 0; s < rows * vectors; s++)
        store(out + s / vectors * o->stride + s % vectors * NN_LANES, sum[s]);
}

/* Rows first to end, `rows` at a time. Fewer rows take more panels, to keep the sums many. */
INLINE void band(const size_t rows, const operands *o, size_t first, size_t end, size_t width)
{
    const size_t fit = TILE_SUMS / (rows * PER_PANEL);
    const size_t most = fit < MOST_PANELS ? fit : MOST_PANELS;
    size_t j = 0;
    for (; j + most * NN_PANEL <= width; j += most * NN_PANEL)
        for (size_t i = first; i < end; i += rows)
            tile(rows, most, o, i, j);
    for (; most > 2 && j + (size_t)2 * NN_PANEL <= width; j += (size_t)2 * NN_PANEL)
        for (size_t i = first; i < end; i += rows)
            tile(rows, 2, o, i, j);
    for (; most > 1 && j < width; j += NN_PANEL)
        for (size_t i = first; i < end; i += rows)
            tile(rows, 1, o, i, j);
}

static void product(size_t rows, size_t inner, size_t width, nn_left left, nn_right right,
                    const float *bias, float *out, size_t stride)
{
    operands o = {inner, stride, left, right, bias, NULL};
    o.out = out;
    size_t done = rows - rows % TILE_ROWS;
    if (done)
        band(TILE_ROWS, &o, 0, done, width);
    if (TILE_ROWS > 4 && rows - done >= 4) {
        band(TILE_ROWS > 4 ? 4 : 1, &o, done, done + 4, width);
        done += 4;
    }
    if (rows - done == 3)
        band(3, &o, done, rows, width);
    else if (rows - done == 2)
        band(2, &o, done, rows, width);
    else if (rows - done == 1)
        band(1, &o, done, rows, width);
}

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

static void multiply(size_t width, const float *a, const float *b, float *out)
{
    for (size_t j = 0; j < width; j += NN_LANES)
        store(out + j, load(a + j) * load(b + j));
}

static void softmax_lanes(size_t count, vec *x)
{
    vec total = splat(0);
    for (size_t k = 0; k < count; k++) {
        x[k] *= LOG2_E;
        powers_of_two(1, x + k);
        total += x[k];
    }
    total = 1 / total;
    for (size_t k = 0; k < count; k++)
        x[k] *= total;
}

/* Michelot's iteration: the cut is the one that the entries above it would need. It only rises, and
 * a lane that has settled stays as it is while others go on. The largest entry is 0. */
static void simplex_lanes(size_t count, vec *x)
{
    vec cut = splat(-1), before;
    do {
        vec total = splat(-1);
        ivec above = {0};
        for (size_t k = 0; k < count; k++) {
            ivec in = x[k] > cut;
            total += keep(in, x[k]);
            above -= in;
        }
        before = cut;
        cut = larger(total / __builtin_convertvector(above, vec), cut);
    } while (any(cut > before));
    for (size_t k = 0; k < count; k++)
        x[k] = larger(x[k] - cut, splat(0));
}

/* Gives each row a lane, less its largest entry, so that no sum runs across a vector. */
INLINE void in_lanes(void (*map)(size_t, vec *), size_t rows, size_t count, float *x, size_t stride)
{
    vec lanes[NN_MAX_SCORES];
    float *cells = (float *)lanes;
    for (size_t first = 0; first < rows; first += NN_LANES, x += NN_LANES * stride) {
        size_t used = rows - first < NN_LANES ? rows - first : NN_LANES;
        if (used < NN_LANES)
            memset(lanes, 0, count * sizeof(vec));
        for (size_t i = 0; i < used; i++)
#pragma GCC unroll 8
            for (size_t k = 0; k < count; k++)
                cells[k * NN_LANES + i] = x[i * stride + k];
        vec top = splat(-INFINITY);
        for (size_t k = 0; k < count; k++)
            top = larger(lanes[k], top);
        for (size_t k = 0; k < count; k++)
            lanes[k] -= top;
        map(count, lanes);
        for (size_t i = 0; i < used; i++)
#pragma GCC unroll 8
            for (size_t k = 0; k < count; k++)
                x[i * stride + k] = cells[k * NN_LANES + i];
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

static void compress(size_t width, float *x, const float *gain)
{
    for (size_t j = 0; j < width; j += NN_LANES) {
        vec in = load(x + j), by = load(gain + j);
        ivec sign = (ivec)in & INT32_MIN;
        vec size = logarithm(multiply_add((vec)((ivec)in ^ sign), by, splat(1)));
        store(x + j, choose(by > 0, (vec)((ivec)size | sign), in));
    }
}

static bool outside(size_t width, const float *x, const float *low, const float *high)
{
    ivec found = {0};
    for (size_t j = 0; j < width; j += NN_LANES)
        found |= (load(x + j) < load(low + j)) | (load(x + j) > load(high + j));
    return any(found);
}

static void distances(size_t count, size_t dims, size_t width, const float *path,
                      const float *others, float *out)
{
    for (size_t r = 0; r < count; r++, others += dims * width) {
        vec worst = splat(0);
        for (size_t j = 0; j < width; j += NN_LANES) {
            vec square = splat(0);
            for (size_t d = 0; d < dims; d++) {
                vec gap = load(path + d * width + j) - load(others + d * width + j);
                square = multiply_add(gap, gap, square);
            }
            worst = larger(square, worst);
        }
        out[r] = sqrtf(largest(worst));
    }
}

const nn_kernels NN_KERNELS = {product, swish,    relu,    multiply, softmax,
                               simplex, compress, outside, distances};
