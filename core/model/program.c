#include "core/model/program.h"

#include "core/model/spec.h"

/* Every processor has vectors of two, so arithmetic gives the same bits on all of them. */
#define LANES 2
#include "core/model/apply.h"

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
            program_apply(s, top, top, top + apart, top + 2 * apart, count);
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
        program_apply(&step, values, values, values + 1, values + 2, 1);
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
