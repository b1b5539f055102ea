#include "core/model/program.h"

#include "core/model/spec.h"

/* Every processor has vectors of two, so arithmetic gives the same bits on all of them. */
#define LANES 2
#include "core/linalg/lane.h"

/* to = step(a, b, c), for `count` values. `to` may be an operand. */
LANE_INLINE void apply(const program_step *s, lane *to, const lane *a, const lane *b, const lane *c,
                       size_t count)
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

/* A stride of 1 is for a single set. */
LANE_INLINE void run(const program *p, const double *variables, size_t stride, size_t count,
                     lane *top)
{
    size_t apart = (stride + 1) / LANES;
    for (const program_step *s = p->steps, *end = s + p->count; s < end; s++, top += apart) {
        if (s->op == OP_NUMBER) {
            lane number = lane_of(s->number);
            for (size_t i = 0; i * LANES < count; i++)
                top[i] = number;
        } else if (s->op == OP_VARIABLE) {
            const double *variable = variables + s->slot * stride;
            for (size_t i = 0; i * LANES < count; i++)
                top[i] = count == 1 ? lane_of(*variable) : ((const lane *)variable)[i];
        } else {
            top -= program_operands(s->op) * apart;
            apply(s, top, top, top + apart, top + 2 * apart, count);
        }
    }
}

double program_value(const program *p, const double *variables)
{
    lane stack[FILTERD_MAX_FORMULA / 2 + 3]; /* each operand after the first follows an operator */
    stack[0] = lane_of(0);
    run(p, variables, 1, 1, stack);
    return stack[0][0];
}

void program_run(const program *p, const double *variables, size_t stride, size_t count,
                 double *stack)
{
    run(p, variables, stride, count, (lane *)stack);
}

void program_append(program *p, program_step step)
{
    size_t operands = program_operands(step.op), numbers = 0;
    program_step *first = p->steps + p->count - operands;
    lane values[3] = {0};
    for (; numbers < operands && first[numbers].op == OP_NUMBER; numbers++)
        values[numbers] = lane_of(first[numbers].number);
    if (operands && numbers == operands) {
        apply(&step, values, values, values + 1, values + 2, 1);
        step = (program_step){OP_NUMBER, .number = values[0][0]};
        p->count -= operands;
    } else if (step.op == OP_CALL && step.of_one == tanh) {
        step.op = OP_TANH;
    } else if (step.op == OP_CALL_TWO && step.of_two == pow && first[1].op == OP_NUMBER &&
               first[1].number == 2) {
        step.op = OP_SQUARE;
        p->count--;
    }
    p->steps[p->count++] = step;
}
