#include "core/model/affine.h"

#include <string.h>

typedef enum {
    FREE_OF_ALL, /* of the split's variables */
    FREE_OF_X,
    LINEAR_IN_X,
    CURVED_IN_X
} dependence;

/* A part of the formula is named by its last step. */
typedef struct {
    const program_step *steps;
    size_t *start;      /* per part: its first step */
    dependence *depend; /* per part */
    program *made;
} parts;

/* Operand k of a part, counted from its last. */
static size_t operand(const parts *of, size_t part, size_t k)
{
    for (part--; k > 0; k--)
        part = of->start[part] - 1;
    return part;
}

static dependence dependence_of(const parts *of, size_t part)
{
    program_op op = of->steps[part].op;
    dependence each[3] = {FREE_OF_ALL}, most = FREE_OF_ALL;
    for (size_t k = 0; k < program_operands(op); k++) {
        each[k] = of->depend[operand(of, part, k)];
        most = each[k] > most ? each[k] : most;
    }
    bool keeps_linear = op == OP_NEGATE || op == OP_ADD || op == OP_SUBTRACT ||
                        (op == OP_MULTIPLY && (each[0] == FREE_OF_ALL || each[1] == FREE_OF_ALL)) ||
                        (op == OP_DIVIDE && each[0] == FREE_OF_ALL) ||
                        (op == OP_CHOOSE && each[2] == FREE_OF_ALL);
    return most == LINEAR_IN_X && !keeps_linear ? CURVED_IN_X : most;
}

static void append_number(program *made, double number)
{
    program_append(made, (program_step){OP_NUMBER, .number = number});
}

static void append_slope(const parts *of, size_t part)
{
    program_op op = of->steps[part].op;
    if (of->depend[part] != LINEAR_IN_X || op == OP_VARIABLE) {
        append_number(of->made, of->depend[part] == LINEAR_IN_X);
        return;
    }
    for (size_t k = program_operands(op); k-- > 0;) {
        size_t inner = operand(of, part, k);
        bool is_factor = op == OP_CHOOSE ? k == 2
                                         : (op == OP_MULTIPLY || op == OP_DIVIDE) &&
                                               of->depend[inner] == FREE_OF_ALL;
        for (size_t i = of->start[inner]; is_factor && i <= inner; i++)
            program_append(of->made, of->steps[i]);
        if (!is_factor)
            append_slope(of, inner);
    }
    program_append(of->made, of->steps[part]);
}

static program *program_with_room(arena *scratch, size_t steps)
{
    return arena_alloc(scratch, 1, sizeof(program) + steps * sizeof(program_step));
}

formula affine_split(arena *pool, const formula *f, size_t first, size_t count, formula *slopes)
{
    size_t size = f->program->count;
    arena *scratch = arena_new();
    parts of = {f->program->steps, arena_alloc(scratch, size, sizeof *of.start),
                arena_alloc(scratch, size, sizeof *of.depend), program_with_room(scratch, size)};
    bool *linear = arena_alloc(scratch, count, sizeof *linear);
    for (size_t j = 0; j < count; j++) {
        for (size_t i = 0; i < size; i++) {
            const program_step *step = &of.steps[i];
            size_t operands = program_operands(step->op);
            of.start[i] = operands ? of.start[operand(&of, i, operands - 1)] : i;
            of.depend[i] = step->op != OP_VARIABLE      ? dependence_of(&of, i)
                           : step->slot == first + j    ? LINEAR_IN_X
                           : step->slot - first < count ? FREE_OF_X
                                                        : FREE_OF_ALL;
        }
        linear[j] = of.depend[size - 1] == LINEAR_IN_X;
        of.made->count = 0;
        append_slope(&of, size - 1);
        slopes[j] = formula_of_program(pool, of.made, arena_printf(scratch, "%s'%zu", f->code, j),
                                       f->cause);
    }
    of.made->count = 0;
    for (const program_step *step = of.steps; step < of.steps + size; step++)
        if (step->op == OP_VARIABLE && step->slot - first < count && linear[step->slot - first])
            append_number(of.made, 0);
        else
            program_append(of.made, *step);
    formula rest = formula_of_program(pool, of.made, f->code, f->cause);
    arena_free(scratch);
    return rest;
}

formula affine_sum(arena *pool, const formula *a, const formula *b)
{
    if (!b->code && b->value == 0)
        return *a;
    arena *scratch = arena_new();
    program *made = program_with_room(scratch, 3 + (a->code ? a->program->count : 0) +
                                                   (b->code ? b->program->count : 0));
    const char *code = "";
    for (size_t k = 0; k < 2; k++) {
        const formula *term = k ? b : a;
        for (size_t i = 0; term->code && i < term->program->count; i++)
            program_append(made, term->program->steps[i]);
        if (!term->code)
            append_number(made, term->value);
        code = term->code ? arena_printf(scratch, "%s+(%s)", code, term->code)
                          : arena_printf(scratch, "%s+(%.17g)", code, term->value);
    }
    program_append(made, (program_step){.op = OP_ADD});
    formula sum = formula_of_program(pool, made, code, b->code ? b->cause : a->cause);
    arena_free(scratch);
    return sum;
}
