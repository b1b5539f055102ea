/* Reverse-mode differentiation. A computation is recorded once and then run many times, on
 * TAPE_LANES inputs at once: every node is one float for each window of a batch. */
#pragma once

#include <stdint.h>

#include "core/variational/model.h"

#define TAPE_LANES 16
#define TAPE_ZERO 0 /* the node that is always zero; sums and products with it are not recorded */

typedef uint32_t tape_node;
typedef struct tape tape;

typedef enum {
    TAPE_ADD,
    TAPE_SUB,
    TAPE_MUL,
    TAPE_DIV,
    TAPE_AFFINE, /* scale a + shift */
    TAPE_ROOT,   /* sqrt(max(a, shift)) */
    TAPE_EXP,
    TAPE_LOG,
    TAPE_TANH,
    TAPE_WEIGHT, /* the rest have recording functions of their own */
    TAPE_DOT,
    TAPE_NET
} tape_kind;

/* Nodes 1 to `inputs` are the caller's to fill, through tape_values. */
tape *tape_new(size_t weights, size_t inputs);
void tape_free(tape *t);

/* Forgets what was recorded, and keeps the inputs and the memory. */
void tape_clear(tape *t);

tape_node tape_binary(tape *t, tape_kind kind, tape_node a, tape_node b);
tape_node tape_unary(tape *t, tape_kind kind, tape_node a, double scale, double shift);
tape_node tape_weight(tape *t, size_t index);

/* The sum over i < n of a[i a_step] b[i b_step]. */
tape_node tape_dot(tape *t, size_t n, const tape_node *a, size_t a_step, const tape_node *b,
                   size_t b_step);

/* The tape keeps the pointer to net. */
void tape_net(tape *t, const variational_net *net, const tape_node *in, tape_node *out);

/* TAPE_LANES floats, valid until more is recorded. */
float *tape_values(tape *t, tape_node node);

/* Runs the recording. Returns the sum of `result` over the lanes, and writes that sum's derivative
 * by each weight. */
double tape_run(tape *t, const double *weights, tape_node result, double *gradient);
