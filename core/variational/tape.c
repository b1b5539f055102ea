#include "core/variational/tape.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/memory.h"
#include "core/variational/kernels.h"

struct tape {
    const variational_kernels *kernels;
    tape_program program;
    size_t inputs;
    size_t nodes, list_length, terms;                /* recorded */
    size_t op_room, list_room, node_room, term_room; /* allocated */
};

static void renew(tape_row **rows, size_t count, size_t kept)
{
    tape_row *fresh = memory_new(count, sizeof *fresh);
    if (*rows)
        memcpy(fresh, *rows, kept * sizeof *fresh);
    free(*rows);
    *rows = fresh;
}

static void make_room(tape *t)
{
    if (t->nodes > t->node_room) {
        t->node_room = t->nodes;
        renew(&t->program.values, t->nodes, 1 + t->inputs);
        renew(&t->program.adjoints, t->nodes, 0);
    }
    if (t->terms > t->term_room) {
        t->term_room = t->terms;
        renew(&t->program.terms, t->terms, 0);
    }
}

tape *tape_new(size_t weights, size_t inputs)
{
    tape *t = memory_new(1, sizeof *t);
    t->kernels = CPU_SELECT(variational_kernels, cpu_best());
    t->inputs = inputs;
    t->program.weight_count = weights;
    t->program.weights = memory_new(weights, sizeof(float));
    t->program.partial = memory_new(weights, sizeof(tape_row));
    tape_clear(t);
    return t;
}

void tape_free(tape *t)
{
    free(t->program.ops);
    free(t->program.lists);
    free(t->program.weights);
    free(t->program.values);
    free(t->program.terms);
    free(t->program.adjoints);
    free(t->program.partial);
    free(t);
}

void tape_clear(tape *t)
{
    t->program.op_count = t->list_length = t->terms = 0;
    t->nodes = 1 + t->inputs;
}

static tape_node record(tape *t, tape_op op, size_t outputs)
{
    if (t->program.op_count == t->op_room) {
        t->op_room = 2 * t->op_room + 1;
        t->program.ops = memory_resize(t->program.ops, t->op_room, sizeof op);
    }
    op.out = (tape_node)t->nodes;
    t->nodes += outputs;
    t->program.ops[t->program.op_count++] = op;
    return op.out;
}

static void list(tape *t, tape_node node)
{
    if (t->list_length == t->list_room) {
        t->list_room = 2 * t->list_room + 1;
        t->program.lists = memory_resize(t->program.lists, t->list_room, sizeof node);
    }
    t->program.lists[t->list_length++] = node;
}

tape_node tape_binary(tape *t, tape_kind kind, tape_node a, tape_node b)
{
    if (a == TAPE_ZERO && kind != TAPE_SUB)
        return kind == TAPE_ADD ? b : TAPE_ZERO;
    if (b == TAPE_ZERO && kind != TAPE_DIV)
        return kind == TAPE_MUL ? TAPE_ZERO : a;
    return record(t, (tape_op){.kind = kind, .a = a, .b = b}, 1);
}

tape_node tape_unary(tape *t, tape_kind kind, tape_node a, double scale, double shift)
{
    if (kind == TAPE_AFFINE && shift == 0 && (scale == 1 || a == TAPE_ZERO))
        return a;
    return record(t, (tape_op){.kind = kind, .a = a, .scale = (float)scale, .shift = (float)shift},
                  1);
}

tape_node tape_weight(tape *t, size_t index)
{
    return record(t, (tape_op){.kind = TAPE_WEIGHT, .a = (uint32_t)index}, 1);
}

tape_node tape_dot(tape *t, size_t n, const tape_node *a, size_t a_step, const tape_node *b,
                   size_t b_step)
{
    tape_op op = {.kind = TAPE_DOT, .a = (uint32_t)t->list_length};
    for (size_t i = 0; i < n; i++) {
        if (a[i * a_step] == TAPE_ZERO || b[i * b_step] == TAPE_ZERO)
            continue;
        list(t, a[i * a_step]);
        list(t, b[i * b_step]);
        op.b++;
    }
    return op.b ? record(t, op, 1) : TAPE_ZERO;
}

void tape_net(tape *t, const variational_net *net, const tape_node *in, tape_node *out)
{
    tape_op op = {
        .kind = TAPE_NET, .a = (uint32_t)t->list_length, .b = (uint32_t)t->terms, .net = net};
    for (size_t i = 0; i < net->inputs; i++)
        list(t, in[i]);
    t->terms += variational_terms(net);
    tape_node first = record(t, op, net->outputs);
    for (size_t o = 0; o < net->outputs; o++)
        out[o] = first + (tape_node)o;
}

float *tape_values(tape *t, tape_node node)
{
    make_room(t);
    return t->program.values[node];
}

double tape_run(tape *t, const double *weights, tape_node result, double *gradient)
{
    make_room(t);
    for (size_t w = 0; w < t->program.weight_count; w++)
        t->program.weights[w] = (float)weights[w];
    t->kernels->forward(&t->program);
    double sum = 0;
    for (size_t lane = 0; lane < TAPE_LANES; lane++) {
        sum += t->program.values[result][lane];
        t->program.adjoints[result][lane] = 1;
    }
    t->kernels->backward(&t->program, gradient);
    return sum;
}
