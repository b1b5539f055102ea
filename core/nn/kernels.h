/* Float32 kernels for small networks. A batch is a matrix with a row for each tick, and a row's
 * result never depends on the other rows or on how many there are. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "core/base/cpu.h"

#define NN_PANEL 16       /* floats in a cache line; every width below is padded to a multiple */
#define NN_MAX_SCORES 256 /* entries of a row given to softmax or simplex */

static inline size_t nn_padded(size_t width)
{
    return (width + NN_PANEL - 1) / NN_PANEL * NN_PANEL;
}

/* Entry (i, k) is data[i * row + k * column], so a transpose costs nothing. */
typedef struct {
    const float *data;
    size_t row, column;
} nn_left;

/* Entry (k, j) is data[j / NN_PANEL * panel + k * row + j % NN_PANEL]. */
typedef struct {
    const float *data;
    size_t panel, row;
} nn_right;

static inline nn_left nn_rows(const float *data, size_t stride)
{
    return (nn_left){data, stride, 1};
}

static inline nn_left nn_transposed(const float *data, size_t stride)
{
    return (nn_left){data, 1, stride};
}

static inline nn_right nn_plain(const float *data, size_t stride)
{
    return (nn_right){data, NN_PANEL, stride};
}

/* Copies a row-major inner x width matrix so that each panel is read in one sweep. */
nn_right nn_pack(const float *matrix, size_t inner, size_t width, float *packed);

typedef struct {
    /* out = bias + left right: rows x inner times inner x width. bias may be NULL. */
    void (*product)(size_t rows, size_t inner, size_t width, nn_left left, nn_right right,
                    const float *bias, float *out, size_t stride);

    /* In place: x / (1 + exp(-x)), and max(x, 0). slope, unless NULL, gets the derivative. */
    void (*swish)(size_t width, float *x, float *slope);
    void (*relu)(size_t width, float *x, float *slope);

    /* out = a b, entry by entry; out may be a. */
    void (*multiply)(size_t width, const float *a, const float *b, float *out);

    /* In place, on the first count entries of each row: the softmax, and the Euclidean projection
     * onto the simplex. count need not be padded. */
    void (*softmax)(size_t rows, size_t count, float *x, size_t stride);
    void (*simplex)(size_t rows, size_t count, float *x, size_t stride);

    /* In place: sign(x) log(1 + gain |x|) where gain is above 0. */
    void (*compress)(size_t width, float *x, const float *gain);

    /* Whether an entry lies outside [low, high]. */
    bool (*outside)(size_t width, const float *x, const float *low, const float *high);

    /* out[r] = max over j of |path[:, j] - others[r, :, j]|, for paths of dims x width. */
    void (*distances)(size_t count, size_t dims, size_t width, const float *path,
                      const float *others, float *out);
} nn_kernels;

/* The level must be at most cpu_best(). */
const nn_kernels *nn_kernels_for(cpu_level level);
