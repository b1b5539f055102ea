/* What each step of a program does, in lanes. Define LANES before including. */
#pragma once

#include "core/linalg/lane.h"
#include "core/model/program.h"

/* to = step(a, b, c), for `count` values. `to` may be an operand. */
LANE_INLINE void program_apply(const program_step *s, lane *to, const lane *a, const lane *b,
                               const lane *c, size_t count)
{
#define EACH_LANE(value)                                                                           \
    for (size_t i = 0; i * LANES < count; i++)                                                     \
        to[i] = (value);                                                                           \
    return
    switch (s->op) {
    case OP_NEGATE:
        EACH_LANE(-a[i]);
    case OP_SQUARE:
        EACH_LANE(a[i] * a[i]);
    case OP_TANH:
        EACH_LANE(lane_tanh(a[i]));
    case OP_SQRT:
        EACH_LANE(lane_sqrt(a[i]));
    case OP_EXP:
        EACH_LANE(lane_exp(a[i]));
    case OP_ADD:
        EACH_LANE(a[i] + b[i]);
    case OP_SUBTRACT:
        EACH_LANE(a[i] - b[i]);
    case OP_MULTIPLY:
        EACH_LANE(a[i] * b[i]);
    case OP_DIVIDE:
        EACH_LANE(a[i] / b[i]);
    case OP_CHOOSE:
        EACH_LANE(lane_select(a[i] != 0, b[i], c[i]));
    default:
        for (size_t k = 0; k < count; k++) {
            double x = ((const double *)a)[k];
            ((double *)to)[k] =
                s->op == OP_CALL ? s->of_one(x) : s->of_two(x, ((const double *)b)[k]);
        }
    }
}
