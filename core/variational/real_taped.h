/* The arithmetic of equations.h, recorded on a tape. Its twin is real_double.h. */
#pragma once

#include "core/variational/tape.h"

typedef tape_node real;

typedef struct {
    const variational_model *model;
    size_t states, channels;
    tape *tape;
} context;

#define ZERO TAPE_ZERO

#define add(c, a, b) tape_binary((c)->tape, TAPE_ADD, a, b)
#define sub(c, a, b) tape_binary((c)->tape, TAPE_SUB, a, b)
#define mul(c, a, b) tape_binary((c)->tape, TAPE_MUL, a, b)
#define over(c, a, b) tape_binary((c)->tape, TAPE_DIV, a, b)
#define affine(c, a, scale, shift) tape_unary((c)->tape, TAPE_AFFINE, a, scale, shift)
#define exponential(c, a) tape_unary((c)->tape, TAPE_EXP, a, 0, 0)
#define logarithm(c, a) tape_unary((c)->tape, TAPE_LOG, a, 0, 0)
#define weight(c, index) tape_weight((c)->tape, index)
#define root_above(c, a, least) tape_unary((c)->tape, TAPE_ROOT, a, 0, least)
#define squash(c, a) tape_unary((c)->tape, TAPE_TANH, a, 0, 0)
#define dot(c, n, a, a_step, b, b_step) tape_dot((c)->tape, n, a, a_step, b, b_step)

static inline void apply(const context *c, variational_net_kind kind, size_t count, const real *in,
                         real *out)
{
    const variational_net *net = &c->model->nets[kind];
    for (size_t p = 0; p < count; p++)
        tape_net(c->tape, net, in + p * net->inputs, out + p * net->outputs);
}
