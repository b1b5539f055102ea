/* The arithmetic of equations.h, done at once in double. Its twin is real_taped.h. */
#pragma once

#include <math.h>

#include "core/variational/kernels.h"

typedef double real;

typedef struct {
    const variational_model *model;
    size_t states, channels; /* the model's, copied so that a caller can make them constants */
    const variational_kernels *kernels;
    const float *narrow; /* the weights as floats */
} context;

#define ZERO 0.0

#define add(c, a, b) ((void)(c), (a) + (b))
#define sub(c, a, b) ((void)(c), (a) - (b))
#define mul(c, a, b) ((void)(c), (a) * (b))
#define over(c, a, b) ((void)(c), (a) / (b))
#define affine(c, a, scale, shift) ((void)(c), (a) * (scale) + (shift))
#define exponential(c, a) ((void)(c), exp(a))
#define logarithm(c, a) ((void)(c), log(a))
#define weight(c, index) ((c)->model->weights[index])

static inline real root_above(const context *c, real a, double least)
{
    (void)c;
    return sqrt(a < least ? least : a);
}

static inline real squash(const context *c, real a)
{
    (void)c;
    a = a < -TANH_LIMIT ? -TANH_LIMIT : a > TANH_LIMIT ? TANH_LIMIT : a;
    return a * TANH_P(a * a) / TANH_Q(a * a);
}

static inline real dot(const context *c, size_t n, const real *a, size_t a_step, const real *b,
                       size_t b_step)
{
    (void)c;
    real sum = 0;
    for (size_t i = 0; i < n; i++)
        sum += a[i * a_step] * b[i * b_step];
    return sum;
}

static inline void apply(const context *c, variational_net_kind kind, size_t count, const real *in,
                         real *out)
{
    c->kernels->net(&c->model->nets[kind], c->model->weights, c->narrow, count, in, out);
}
