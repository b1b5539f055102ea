/* The inner loops of training and serving, compiled once for each instruction set. */
#pragma once

#include "core/base/cpu.h"
#include "core/variational/tape.h"

typedef struct {
    tape_kind kind;
    tape_node out; /* the first, where there are several */
    /* Operands. A weight has its index in a. A dot has b pairs of nodes from lists[a] on. A net has
     * its inputs from lists[a] on, and keeps its terms from row b of `terms` on. */
    uint32_t a, b;
    union {
        struct {
            float scale, shift;
        };
        const variational_net *net;
    };
} tape_op;

typedef float tape_row[TAPE_LANES];

/* What the kernels see of a tape. Arrays of rows are aligned to 64 bytes. */
typedef struct {
    size_t op_count, weight_count;
    tape_op *ops;
    tape_node *lists;
    float *weights;
    tape_row *values, *terms;
    tape_row *adjoints; /* per node; the backward pass leaves those of all results zero */
    tape_row *partial;  /* room for each weight's gradient, lane by lane; left zero */
} tape_program;

typedef struct {
    void (*forward)(const tape_program *program);
    void (*backward)(const tape_program *program, double *gradient);

    /* A network on count inputs, which are rows of in and of out. The affine part is in double, so
     * that a linear model is exact at any level; the bounded hidden part uses `narrow`, the same
     * weights as floats. */
    void (*net)(const variational_net *net, const double *weights, const float *narrow,
                size_t count, const double *in, double *out);
} variational_kernels;

CPU_DECLARE(variational_kernels, variational_kernels);

/* tanh(x) = x P(x^2) / Q(x^2) within 1e-5 for |x| up to this limit, and constant beyond: nine terms
 * of Lambert's continued fraction. Training and serving must share one approximation. */
#define TANH_LIMIT 6.25F
#define TANH_P(s) (34459425.0F + (s) * (4729725.0F + (s) * (135135.0F + (s) * (990.0F + (s)))))
#define TANH_Q(s)                                                                                  \
    (34459425.0F + (s) * (16216200.0F + (s) * (945945.0F + (s) * (13860.0F + (s)*45.0F))))
