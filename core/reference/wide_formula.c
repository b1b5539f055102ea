/* Formulas of a wide law's mean. Early in a slow season its entries can be 1e50 and their sum 50,
 * so sums and products of states keep all their bits. What reads no state is worked out in doubles,
 * as the same terms in the model's coefficients are. */

#include <math.h>

#include "core/reference/wide_law.h"

/* A value on the formula's stack. */
typedef struct {
    wide *at;   /* its value, and then how that moves with each entry of delta */
    bool state; /* it reads one */
} operand;

static bool is_determined(const wide_law *law, const operand *x)
{
    for (size_t k = 1; k <= law->rank; k++)
        if (wide_sign(x->at + k))
            return false;
    return true;
}

/* a <- a op b, where that is affine in delta. False for other steps. */
static bool apply_affine(const wide_law *law, program_op op, operand *a, const operand *b)
{
    size_t count = 1 + law->rank;
    wide *scale = wide_new(law->pool, 1);
    if (op == OP_ADD || op == OP_SUBTRACT) {
        wide_set_double(scale, op == OP_ADD ? -1 : 1);
        wide_add_scaled(1, a->at, -1, scale, b->at);
        wide_eliminate(law->rank, a->at + 1, scale, b->at + 1, law->clean / 2);
        return true;
    }
    if (op == OP_NEGATE) {
        wide_set_double(scale, -1);
    } else if ((op == OP_MULTIPLY || op == OP_DIVIDE) && is_determined(law, b)) {
        wide_set(1, scale, b->at);
    } else if (op == OP_MULTIPLY && is_determined(law, a)) {
        wide_set(1, scale, a->at);
        wide_set(count, a->at, b->at);
    } else {
        return false;
    }
    for (size_t k = 0; k < count; k++)
        (op == OP_DIVIDE ? wide_divide : wide_multiply)(a->at + k, a->at + k, scale);
    return true;
}

/* One step on doubles, by a program of its own. */
static double apply_plain(wide_pool *pool, program_step step, const operand *operands, size_t count)
{
    program *p = wide_bytes(pool, sizeof *p + (count + 1) * sizeof step);
    for (size_t i = 0; i < count; i++)
        program_append(p, (program_step){OP_NUMBER, .number = wide_double(operands[i].at)});
    program_append(p, step);
    return p->steps[0].number;
}

double wide_law_evaluate(const wide_law *law, size_t count, const program *compiled,
                         const double *variables, size_t first_slot)
{
    operand *stack = wide_bytes(law->pool, compiled->count * sizeof *stack), *top = stack;
    for (const program_step *step = compiled->steps; step < compiled->steps + compiled->count;
         step++) {
        size_t operands = program_operands(step->op);
        operand *x = top - operands;
        top = x + 1;
        if (!operands) {
            size_t i = step->op == OP_VARIABLE ? step->slot - first_slot : count;
            *x = (operand){wide_new(law->pool, 1 + law->rank), i < count};
            for (size_t k = 0; x->state && k <= law->rank; k++)
                wide_set(1, x->at + k, k ? law->A + (k - 1) * law->n + i : law->mean + i);
            if (!x->state)
                wide_set_double(x->at,
                                step->op == OP_NUMBER ? step->number : variables[step->slot]);
            continue;
        }
        for (size_t i = 1; i < operands; i++)
            x->state |= x[i].state;
        if (x->state && apply_affine(law, step->op, x, x + 1))
            continue;
        for (size_t i = 0; i < operands; i++)
            if (!is_determined(law, x + i))
                return NAN;
        wide_set_double(x->at, apply_plain(law->pool, *step, x, operands));
    }
    return is_determined(law, stack) ? wide_double(stack->at) : NAN;
}
