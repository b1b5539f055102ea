#include "core/variational/kernels.h"

#include "core/linalg/lane.h"

#define PARTS (TAPE_LANES / VEC_LANES) /* vectors in a row */
#define EACH_PART(p) _Pragma("GCC unroll 4") for (size_t p = 0; (p) < PARTS; (p)++)
#define BLOCK (PARTS > 2 ? 2 : 4) /* rows summed at once: enough to hide latency, and no spills */
#define EACH_ROW(r, n) _Pragma("GCC unroll 4") for (size_t r = 0; (r) < (n); (r)++)
#define UNITS VARIATIONAL_HIDDEN_UNIT

typedef vec aliased_vec __attribute__((may_alias)); /* rows are written as floats too */

/* These pass NaN on, so that a training step that diverged is noticed. */
LANE_INLINE vec tanh_rational(vec x)
{
    x = vec_min(vec_of(TANH_LIMIT), vec_max(vec_of(-TANH_LIMIT), x));
    vec square = x * x;
    return x * TANH_P(square) / TANH_Q(square);
}

LANE_INLINE vec exponential(vec x)
{
    vec power = x * LOG2_E;
    vec_exp2(1, &power);
    return power + x * 0;
}

/* from[i stride] for i < count, and the last of them again in the lanes beyond. */
LANE_INLINE vec gather(const double *from, size_t stride, size_t count)
{
    vec x = {0};
#pragma GCC unroll 16
    for (size_t i = 0; i < VEC_LANES; i++)
        x[i] = (float)from[(i < count ? i : count - 1) * stride];
    return x;
}

typedef struct {
    aliased_vec part[PARTS];
} row;

/* A matrix read with any strides, so that it serves as its own transpose. */
typedef struct {
    const float *at;
    size_t row_step, col_step;
} matrix;

LANE_INLINE void multiply_block(size_t rows, size_t cols, matrix w, const row *in, row *out)
{
    vec sum[BLOCK][PARTS] = {0};
    for (size_t c = 0; c < cols; c++)
        EACH_ROW(r, rows)
    EACH_PART(p)
    sum[r][p] += w.at[r * w.row_step + c * w.col_step] * in[c].part[p];
    EACH_ROW(r, rows)
    EACH_PART(p)
    out[r].part[p] = sum[r][p];
}

/* out = W in, lane by lane. */
static void multiply(size_t rows, size_t cols, matrix w, const row *in, row *out)
{
    for (; rows >= BLOCK; rows -= BLOCK, out += BLOCK, w.at += BLOCK * w.row_step)
        multiply_block(BLOCK, cols, w, in, out);
    if (rows == 1)
        multiply_block(1, cols, w, in, out);
    else if (rows == 2)
        multiply_block(2, cols, w, in, out);
    else if (rows == 3)
        multiply_block(3, cols, w, in, out);
}

/* sum += a b', with the lanes folded into one vector. */
static void add_outer(size_t rows, size_t cols, const row *a, const row *b,
                      aliased_vec *restrict sum)
{
    for (size_t r = 0; r < rows; r++, sum += cols) {
        vec left[PARTS];
        EACH_PART(p)
        left[p] = a[r].part[p];
#pragma GCC unroll 4
        for (size_t c = 0; c < cols; c++) {
            vec total = sum[c];
            EACH_PART(p)
            total += left[p] * b[c].part[p];
            sum[c] = total;
        }
    }
}

static void net_forward(const tape_program *program, const tape_op *op)
{
    const variational_net *net = op->net;
    size_t affine = 1 + net->inputs, count = variational_terms(net);
    row *values = (row *)program->values, *terms = (row *)program->terms + op->b;
    row *hidden = terms + affine;
    EACH_PART(p)
    terms[0].part[p] = (vec){0} + 1;
    for (size_t i = 0; i < net->inputs; i++)
        EACH_PART(p)
    terms[1 + i].part[p] = values[program->lists[op->a + i]].part[p];

    multiply(net->hidden, affine, (matrix){program->weights + net->w1, 1, net->hidden}, terms,
             hidden);
    for (size_t h = 0; h < net->hidden; h++)
        EACH_PART(p)
    hidden[h].part[p] = tanh_rational(hidden[h].part[p]);
    multiply(net->outputs, count, (matrix){program->weights + net->w2, count, 1}, terms,
             values + op->out);
}

static void net_backward(const tape_program *program, const tape_op *op)
{
    const variational_net *net = op->net;
    size_t affine = 1 + net->inputs, count = variational_terms(net);
    const row *terms = (row *)program->terms + op->b;
    row *adjoints = (row *)program->adjoints, *out = adjoints + op->out;
    aliased_vec *partial = (aliased_vec *)program->partial;
    row by_term[VARIATIONAL_MAX_TERMS], by_input[VARIATIONAL_MAX_PORTS];

    add_outer(net->outputs, count, out, terms, partial + net->w2);
    multiply(count - 1, net->outputs, (matrix){program->weights + net->w2 + 1, 1, count}, out,
             by_term + 1);
    memset(out, 0, net->outputs * sizeof *out);

    for (size_t h = affine; h < count; h++)
        EACH_PART(p)
    by_term[h].part[p] *= 1 - terms[h].part[p] * terms[h].part[p];
    add_outer(affine, net->hidden, terms, by_term + affine, partial + net->w1);
    multiply(net->inputs, net->hidden,
             (matrix){program->weights + net->w1 + net->hidden, net->hidden, 1}, by_term + affine,
             by_input);
    for (size_t i = 0; i < net->inputs; i++)
        EACH_PART(p)
    adjoints[program->lists[op->a + i]].part[p] += by_input[i].part[p] + by_term[1 + i].part[p];
}

LANE_INLINE vec forward_part(const tape_program *program, const tape_op *op, tape_kind kind,
                             size_t p)
{
    const row *values = (row *)program->values;
    if (kind == TAPE_WEIGHT)
        return (vec){0} + program->weights[op->a];
    if (kind == TAPE_DOT) {
        vec sum = {0};
        const tape_node *pair = program->lists + op->a;
        for (size_t i = 0; i < op->b; i++, pair += 2)
            sum += values[pair[0]].part[p] * values[pair[1]].part[p];
        return sum;
    }
    vec a = values[op->a].part[p], b = values[op->b].part[p];
    switch (kind) {
    case TAPE_ADD:
        return a + b;
    case TAPE_SUB:
        return a - b;
    case TAPE_MUL:
        return a * b;
    case TAPE_DIV:
        return a / b;
    case TAPE_ROOT:
        return vec_sqrt(vec_max(vec_of(op->shift), a));
    case TAPE_EXP:
        return exponential(a);
    case TAPE_LOG:
        vec_log(1, &a);
        return a;
    case TAPE_TANH:
        return tanh_rational(a);
    default:
        return op->scale * a + op->shift;
    }
}

LANE_INLINE void backward_part(const tape_program *program, const tape_op *op, tape_kind kind,
                               size_t p)
{
    const row *values = (row *)program->values;
    row *adjoints = (row *)program->adjoints;
    vec g = adjoints[op->out].part[p], out = values[op->out].part[p];
    adjoints[op->out].part[p] = (vec){0};
    if (kind == TAPE_WEIGHT) {
        ((aliased_vec *)program->partial)[op->a] += g;
        return;
    }
    if (kind == TAPE_DOT) {
        const tape_node *pair = program->lists + op->a;
        for (size_t i = 0; i < op->b; i++, pair += 2) {
            adjoints[pair[0]].part[p] += g * values[pair[1]].part[p];
            adjoints[pair[1]].part[p] += g * values[pair[0]].part[p];
        }
        return;
    }
    vec a = values[op->a].part[p], b = values[op->b].part[p];
    aliased_vec *to_a = &adjoints[op->a].part[p], *to_b = &adjoints[op->b].part[p];
    switch (kind) {
    case TAPE_ADD:
        *to_a += g;
        *to_b += g;
        break;
    case TAPE_SUB:
        *to_a += g;
        *to_b -= g;
        break;
    case TAPE_MUL:
        *to_a += g * b;
        *to_b += g * a;
        break;
    case TAPE_DIV:
        *to_a += g / b;
        *to_b -= g / b * out;
        break;
    case TAPE_ROOT:
        *to_a += vec_where(a > op->shift, 0.5F * g / out);
        break;
    case TAPE_EXP:
        *to_a += g * out;
        break;
    case TAPE_LOG:
        *to_a += g / a;
        break;
    case TAPE_TANH:
        *to_a += g * (1 - out * out);
        break;
    default:
        *to_a += op->scale * g;
    }
}

static void forward(const tape_program *program)
{
    for (size_t i = 0; i < program->op_count; i++) {
        tape_op op = program->ops[i];
        if (op.kind == TAPE_NET)
            net_forward(program, &program->ops[i]);
        else
            EACH_PART(p)
        ((row *)program->values)[op.out].part[p] = forward_part(program, &op, op.kind, p);
    }
}

static void backward(const tape_program *program, double *gradient)
{
    for (size_t i = program->op_count; i-- > 0;) {
        tape_op op = program->ops[i];
        if (op.kind == TAPE_NET)
            net_backward(program, &program->ops[i]);
        else
            EACH_PART(p)
        backward_part(program, &op, op.kind, p);
    }
    aliased_vec *partial = (aliased_vec *)program->partial;
    for (size_t w = 0; w < program->weight_count; w++) {
        float sum = 0;
        for (size_t at = 0; at < VEC_LANES; at++)
            sum += partial[w][at];
        gradient[w] = sum;
        partial[w] = (vec){0};
    }
}

/* Adds to out what the hidden layer gives for count <= VEC_LANES inputs, one in each lane. */
static void add_hidden(const variational_net *net, const float *weights, size_t count,
                       const double *in, double *out)
{
    vec x[VARIATIONAL_MAX_PORTS], hidden[VARIATIONAL_MAX_HIDDEN];
    size_t inputs = net->inputs, width = net->hidden;
    for (size_t i = 0; i < inputs; i++)
        x[i] = gather(in + i, inputs, count);
    const float *w1 = weights + net->w1;
    for (size_t h = 0; h < width; h += UNITS) {
        vec sum[UNITS];
        EACH_ROW(r, UNITS)
        sum[r] = w1[h + r] - (vec){0};
        for (size_t i = 0; i < inputs; i++)
            EACH_ROW(r, UNITS)
        sum[r] += w1[(1 + i) * width + h + r] * x[i];
        EACH_ROW(r, UNITS)
        hidden[h + r] = tanh_rational(sum[r]);
    }
    for (size_t o = 0; o < net->outputs; o++) {
        const float *w2 = weights + net->w2 + o * variational_terms(net) + 1 + inputs;
        vec sum[UNITS] = {0};
        for (size_t h = 0; h < width; h += UNITS)
            EACH_ROW(r, UNITS)
        sum[r] += w2[h + r] * hidden[h + r];
        vec total = (sum[0] + sum[1]) + (sum[2] + sum[3]);
        for (size_t p = 0; p < count; p++)
            out[p * net->outputs + o] += total[p];
    }
}

static void net_serve(const variational_net *net, const double *weights, const float *narrow,
                      size_t count, const double *in, double *restrict out)
{
    size_t inputs = net->inputs, outputs = net->outputs;
    for (size_t o = 0; o < outputs; o++) {
        const double *w2 = weights + net->w2 + o * variational_terms(net);
        for (size_t p = 0; p < count; p++) {
            double sum = w2[0];
            for (size_t i = 0; i < inputs; i++)
                sum += w2[1 + i] * in[p * inputs + i];
            out[p * outputs + o] = sum;
        }
    }
    for (size_t p = 0; p < count && net->hidden; p += VEC_LANES)
        add_hidden(net, narrow, count - p < VEC_LANES ? count - p : VEC_LANES, in + p * inputs,
                   out + p * outputs);
}

const variational_kernels CPU_VARIANT(variational_kernels) = {forward, backward, net_serve};
