/* A formula as a list of steps on a stack, which runs on one set of variables or on many at once,
 * with the same bits. */
#pragma once

#include "core/base/arena.h"

typedef struct program program;

/* From a formula's `code`, which must be well formed. */
const program *program_compile(const char *code, arena *pool);

/* The most numbers that it stacks up. */
size_t program_depth(const program *p);

double program_value(const program *p, const double *variables);

/* The values for `count` sets of variables, into stack[0 .. count). Variable v of set k is
 * variables[v * stride + k]. stride is even and at least count, the stack holds depth * stride,
 * and both arrays are aligned to 16 bytes. */
void program_run(const program *p, const double *variables, size_t stride, size_t count,
                 double *stack);

/* A formula's || and &&: all but 0 is true. */
double program_either(double a, double b);
double program_both(double a, double b);
