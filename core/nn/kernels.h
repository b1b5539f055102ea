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

/* Rounded products take twice as many terms an instruction. A row of `inner` numbers becomes 16-bit
 * multiples of a unit, kept as pairs: entry k is the low half of pair k, and entry k + pairs its
 * high half. A row is this many units long and a column at most twice as many, so that a sum stays
 * under 2^31 and is exact, although rounding lengthens each by up to half the root of `inner`. */
#define NN_ROW_LENGTH 32700

static inline size_t nn_pairs(size_t inner)
{
    return (inner + 1) / 2;
}

/* Floats in a rounded row: its pairs, then its unit. */
static inline size_t nn_rounded_size(size_t inner)
{
    return nn_padded(nn_pairs(inner) + 1);
}

typedef struct {
    size_t inner, width;
    nn_right pairs;
    float unit;
} nn_rounded;

/* Rounds and packs a row-major inner x width matrix, into nn_pairs(inner) x width floats. */
nn_rounded nn_round(const float *matrix, size_t inner, size_t width, float *packed);

typedef enum {
    NN_SWISH,     /* x / (1 + exp(-x)) */
    NN_RELU,      /* max(x, 0) */
    NN_HARDSWISH, /* x min(max(x / 6 + 1 / 2, 0), 1) */
    NN_ACTIVATIONS
} nn_activation;

extern const char *const nn_activation_names[NN_ACTIVATIONS];

/* What is done to rows as they are rounded: x scale + shift, with padded arrays that end in zeros,
 * or if those are NULL an activation. The swish is then within 3e-5, finer than the rounding. */
typedef struct {
    const float *scale, *shift;
    nn_activation activation;
} nn_map;

typedef struct {
    /* out = bias + left right: rows x inner times inner x width. bias may be NULL. */
    void (*product)(size_t rows, size_t inner, size_t width, nn_left left, nn_right right,
                    const float *bias, float *out, size_t stride);

    /* Rounds map(x), which must be 0 on a row's padding. work is NN_PANEL rows, each a panel longer
     * than a padded one. */
    void (*round_rows)(size_t rows, size_t inner, const float *x, size_t stride, const nn_map *map,
                       float *work, float *rounded);

    /* out = bias + left right, for rounded rows; rows of out are right->width apart. */
    void (*rounded_product)(size_t rows, const float *left, const nn_rounded *right,
                            const float *bias, float *out);

    /* In place. slope, unless NULL, gets the derivative. */
    void (*activate)(nn_activation activation, size_t width, float *x, float *slope);

    /* out = a b, entry by entry; out may be a. */
    void (*multiply)(size_t width, const float *a, const float *b, float *out);

    /* In place, on the first count entries of each padded row: the softmax, and the Euclidean
     * projection onto the simplex. */
    void (*softmax)(size_t rows, size_t count, float *x, size_t stride);
    void (*simplex)(size_t rows, size_t count, float *x, size_t stride);

    /* sums[i] += the dot product of row i of a with row i of b. Sums are as far apart as a's rows.
     * It reads up to a panel past `inner`. */
    void (*add_dots)(size_t rows, size_t inner, const float *a, size_t stride, const float *b,
                     size_t b_stride, float *sums);

    /* In place, in each row: sign(x) log(1 + gain |x|) where gain is above 0. */
    void (*compress)(size_t rows, size_t width, float *x, size_t stride, const float *gain);

    /* For each row, whether an entry lies outside [low, high]. */
    void (*outside)(size_t rows, size_t width, const float *x, size_t stride, const float *low,
                    const float *high, bool *found);

    /* out[i, r] = max over j of |paths[i, :, j] - others[r, :, j]|, for `count` others and paths of
     * dims x width. Rows of paths, and of out, are `stride` apart. */
    void (*distances)(size_t rows, size_t count, size_t dims, size_t width, const float *paths,
                      const float *others, float *out, size_t stride);
} nn_kernels;

CPU_DECLARE(nn_kernels, nn_kernels);
