#include "core/model/pointwise.h"

#include <math.h>
#include <string.h>

#include "core/model/tasks.h"

/* A repeated part is recognised within so many nodes, which keeps linking linear in time. */
#define SEARCHED 256

/* A whole power up to this is multiplied out, in at most NODES_PER_STEP nodes for each of its two
 * steps. */
#define MOST_POWER 12
#define NODES_PER_STEP 3

typedef struct {
    size_t operands[3];
    bool varies; /* from point to point */
    bool spread; /* it does not, but is needed at every point */
    program_task task;
} node;

struct pointwise {
    const task_kernel *kernel;
    node *nodes;
    size_t node_count, capacity, bound_count, task_count;
    size_t *results;     /* per formula: its node */
    const node **bound;  /* the nodes that pointwise_bind sets */
    program_task *tasks; /* of the nodes that vary */
};

static size_t find_or_add(pointwise *linked, const node *wanted)
{
    const program_step *step = &wanted->task.step;
    size_t count = linked->node_count;
    for (size_t i = count > SEARCHED ? count - SEARCHED : 0; i < count; i++) {
        const node *known = &linked->nodes[i];
        if (known->task.step.op == step->op && known->task.step.bits == step->bits &&
            memcmp(known->operands, wanted->operands, sizeof known->operands) == 0)
            return i;
    }
    linked->nodes[count] = *wanted;
    return linked->node_count++;
}

static size_t add_varying(pointwise *linked, program_op op, size_t a, size_t b)
{
    return find_or_add(linked, &(node){.operands = {a, b}, .varies = true, .task.step.op = op});
}

/* By squaring, which is many times faster than pow. */
static size_t add_power(pointwise *linked, size_t base, unsigned exponent)
{
    if (exponent == 1)
        return base;
    size_t square = add_varying(linked, OP_SQUARE, add_power(linked, base, exponent / 2), 0);
    return exponent % 2 ? add_varying(linked, OP_MULTIPLY, square, base) : square;
}

/* The node's exponent if it is a small whole power, or else 0. */
static unsigned whole_exponent(const pointwise *linked, const node *of)
{
    if (!of->varies || of->task.step.op != OP_CALL_TWO || of->task.step.of_two != pow)
        return 0;
    const program_step *by = &linked->nodes[of->operands[1]].task.step;
    return by->op == OP_NUMBER && by->number >= 2 && by->number <= MOST_POWER &&
                   by->number == floor(by->number)
               ? (unsigned)by->number
               : 0;
}

static size_t link_program(pointwise *linked, const program *p, size_t first, size_t states,
                           size_t *stack)
{
    size_t height = 0;
    for (const program_step *step = p->steps; step < p->steps + p->count; step++) {
        node made = {.varies = step->op == OP_VARIABLE && step->slot - first < states,
                     .task.step = *step};
        if (step->op == OP_CALL && (step->of_one == sqrt || step->of_one == exp))
            made.task.step.op = step->of_one == sqrt ? OP_SQRT : OP_EXP;
        size_t operands = program_operands(step->op);
        height -= operands;
        for (size_t k = 0; k < operands; k++) {
            made.operands[k] = stack[height + k];
            made.varies |= linked->nodes[made.operands[k]].varies;
        }
        for (size_t k = 0; k < operands; k++)
            linked->nodes[made.operands[k]].spread |= made.varies;
        unsigned exponent = whole_exponent(linked, &made);
        stack[height++] =
            exponent ? add_power(linked, made.operands[0], exponent) : find_or_add(linked, &made);
    }
    if (p->count > 1)
        return stack[0];
    /* A bare state is negated twice, so that its values are a copy and stay when the points move.
     */
    return add_varying(linked, OP_NEGATE, add_varying(linked, OP_NEGATE, stack[0], 0), 0);
}

static void spread(const pointwise *linked, const node *at)
{
    double *row = at->task.to, value = row[0];
    size_t count = at->spread ? linked->capacity : 0;
#pragma omp simd
    for (size_t k = 0; k < count; k++)
        row[k] = value;
}

pointwise *pointwise_new(arena *pool, const formula *formulas, size_t count, size_t first,
                         size_t states, const double *points, size_t capacity)
{
    size_t steps = 0;
    for (size_t i = 0; i < count; i++)
        steps += NODES_PER_STEP * formulas[i].program->count;
    pointwise *linked = arena_alloc(pool, 1, sizeof *linked);
    *linked = (pointwise){.nodes = arena_alloc(pool, steps, sizeof(node)),
                          .kernel = CPU_SELECT(task_kernel, cpu_best()),
                          .capacity = capacity,
                          .results = arena_alloc(pool, count, sizeof(size_t)),
                          .bound = arena_alloc(pool, steps, sizeof(node *)),
                          .tasks = arena_alloc(pool, steps, sizeof(program_task))};
    size_t *stack = arena_alloc(pool, steps, sizeof *stack);
    for (size_t i = 0; i < count; i++)
        linked->results[i] = link_program(linked, formulas[i].program, first, states, stack);

    for (node *at = linked->nodes; at < linked->nodes + linked->node_count; at++) {
        program_task *task = &at->task;
        if (at->varies && task->step.op == OP_VARIABLE) {
            task->to = (double *)points + (task->step.slot - first) * capacity;
            continue;
        }
        task->to =
            arena_alloc(pool, at->varies || at->spread ? capacity : TASK_WIDTH, sizeof(double));
        for (size_t k = 0; k < program_operands(task->step.op); k++)
            task->from[k] = linked->nodes[at->operands[k]].task.to;
        if (at->varies) {
            linked->tasks[linked->task_count++] = *task;
        } else if (task->step.op == OP_NUMBER) {
            task->to[0] = task->step.number;
            spread(linked, at);
        } else {
            linked->bound[linked->bound_count++] = at;
        }
    }
    return linked;
}

bool pointwise_bind(pointwise *linked, const double *variables)
{
    bool finite = true;
    for (size_t i = 0; i < linked->bound_count; i++) {
        const node *at = linked->bound[i];
        if (at->task.step.op == OP_VARIABLE)
            at->task.to[0] = variables[at->task.step.slot];
        else
            linked->kernel->run(&at->task, 1, 1);
        finite &= !at->spread || isfinite(at->task.to[0]);
        spread(linked, at);
    }
    return finite;
}

void pointwise_run(const pointwise *linked, size_t count)
{
    linked->kernel->run(linked->tasks, linked->task_count, count);
}

const double *pointwise_values(const pointwise *linked, size_t i)
{
    return linked->nodes[linked->results[i]].task.to;
}
