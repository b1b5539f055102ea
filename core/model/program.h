/* A formula as a list of steps on a stack, which runs on one set of variables or on many at once,
 * with the same bits. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* By their number of operands: none, one, two, three. */
typedef enum {
    OP_NUMBER,
    OP_VARIABLE,
    OP_NEGATE,
    OP_SQUARE,
    OP_TANH,
    OP_SQRT, /* this and the next only in pointwise formulas */
    OP_EXP,
    OP_CALL,
    OP_ADD,
    OP_SUBTRACT,
    OP_MULTIPLY,
    OP_DIVIDE,
    OP_CALL_TWO,
    OP_CHOOSE
} program_op;

typedef struct {
    program_op op;
    union {
        double number;
        size_t slot;
        double (*of_one)(double);
        double (*of_two)(double, double);
        uint64_t bits; /* to compare any of them */
    };
} program_step;

typedef struct {
    size_t count;
    size_t depth; /* the most numbers that it stacks up */
    program_step steps[];
} program;

static inline size_t program_operands(program_op op)
{
    return (size_t)(op >= OP_NEGATE) + (op >= OP_ADD) + (op >= OP_CHOOSE);
}

static inline size_t program_depth(const program *p)
{
    return p->depth;
}

/* Appends a step, or its value if its operands are numbers. The caller has made room. */
void program_append(program *p, program_step step);

double program_value(const program *p, const double *variables);

/* The values for `count` sets of variables, into stack[0 .. count). Variable v of set k is
 * variables[v * stride + k]. stride is even and at least count, the stack holds depth * stride,
 * and both arrays are aligned to 16 bytes. */
void program_run(const program *p, const double *variables, size_t stride, size_t count,
                 double *stack);
