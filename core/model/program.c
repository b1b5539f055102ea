#include "core/model/program.h"

#include <stdlib.h>

#include "core/base/memory.h"
#include "core/model/spec.h"

/* Every processor has vectors of two, so arithmetic gives the same bits on all of them. */
#define LANES 2
#include "core/linalg/lane.h"

/* By their number of operands: none, one, two, three. */
typedef enum {
    OP_NUMBER,
    OP_VARIABLE,
    OP_NEGATE,
    OP_SQUARE,
    OP_TANH,
    OP_CALL,
    OP_ADD,
    OP_SUBTRACT,
    OP_MULTIPLY,
    OP_DIVIDE,
    OP_CALL_TWO,
    OP_CHOOSE
} operation;

typedef struct {
    operation op;
    union {
        double number;
        size_t slot;
        double (*of_one)(double);
        double (*of_two)(double, double);
    };
} step;

struct program {
    size_t count, depth;
    step steps[];
};

static size_t operands_of(operation op)
{
    return (size_t)(op >= OP_NEGATE) + (op >= OP_ADD) + (op >= OP_CHOOSE);
}

/* --- Running --- */

/* The step's result replaces its first operand, a. The others follow, `apart` lanes apart. */
LANE_INLINE void apply(const step *s, lane *a, size_t apart, size_t count)
{
    const lane *b = a + apart, *c = b + apart;
#define EACH_LANE(value)                                                                           \
    for (size_t i = 0; i * LANES < count; i++)                                                     \
        a[i] = (value);                                                                            \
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
            double *x = (double *)a + k;
            *x = s->op == OP_CALL ? s->of_one(*x) : s->of_two(*x, ((const double *)b)[k]);
        }
    }
}

/* A stride of 1 is for a single set. */
LANE_INLINE void run(const step *s, const step *end, const double *variables, size_t stride,
                     size_t count, lane *top)
{
    size_t apart = (stride + 1) / LANES;
    for (; s < end; s++, top += apart) {
        if (s->op == OP_NUMBER) {
            lane number = lane_of(s->number);
            for (size_t i = 0; i * LANES < count; i++)
                top[i] = number;
        } else if (s->op == OP_VARIABLE) {
            const double *variable = variables + s->slot * stride;
            for (size_t i = 0; i * LANES < count; i++)
                top[i] = count == 1 ? lane_of(*variable) : ((const lane *)variable)[i];
        } else {
            top -= operands_of(s->op) * apart;
            apply(s, top, apart, count);
        }
    }
}

static double value_of(const step *first, const step *end, const double *variables)
{
    lane stack[FILTERD_MAX_FORMULA / 2 + 3]; /* each operand after the first follows an operator */
    stack[0] = lane_of(0);
    run(first, end, variables, 1, 1, stack);
    return stack[0][0];
}

double program_value(const program *p, const double *variables)
{
    return value_of(p->steps, p->steps + p->count, variables);
}

void program_run(const program *p, const double *variables, size_t stride, size_t count,
                 double *stack)
{
    run(p->steps, p->steps + p->count, variables, stride, count, (lane *)stack);
}

size_t program_depth(const program *p)
{
    return p->depth;
}

/* --- Compiling --- */

double program_either(double a, double b)
{
    return a != 0 || b != 0;
}

double program_both(double a, double b)
{
    return a != 0 && b != 0;
}

#define OF_TWO(name, value)                                                                        \
    static double name(double a, double b)                                                         \
    {                                                                                              \
        return value;                                                                              \
    }

OF_TWO(at_most, a <= b)
OF_TWO(at_least, a >= b)
OF_TWO(equal, a == b)
OF_TWO(unequal, a != b)
OF_TWO(below, (a < b))
OF_TWO(above, (a > b))
OF_TWO(smaller, (b < a ? b : a))
OF_TWO(larger, (a < b ? b : a))

static double sign(double a)
{
    return (a > 0) - (a < 0);
}

/* How tightly operators hold their operands. */
typedef enum {
    BINDS_CHOICE,
    BINDS_OR,
    BINDS_AND,
    BINDS_COMPARISON,
    BINDS_SUM,
    BINDS_PRODUCT,
    BINDS_POWER
} binding;

typedef struct {
    const char *text;
    step does;
    binding binds;
} symbol;

#define CALLS(function) .does = {OP_CALL, .of_one = (function)}
#define CALLS_TWO(function) .does = {OP_CALL_TWO, .of_two = (function)}

/* The first that fits is taken, so `<=` comes before `<`. */
static const symbol operators[] = {
    {"||", CALLS_TWO(program_either), BINDS_OR},
    {"&&", CALLS_TWO(program_both), BINDS_AND},
    {"<=", CALLS_TWO(at_most), BINDS_COMPARISON},
    {">=", CALLS_TWO(at_least), BINDS_COMPARISON},
    {"==", CALLS_TWO(equal), BINDS_COMPARISON},
    {"!=", CALLS_TWO(unequal), BINDS_COMPARISON},
    {"<", CALLS_TWO(below), BINDS_COMPARISON},
    {">", CALLS_TWO(above), BINDS_COMPARISON},
    {"+", {.op = OP_ADD}, BINDS_SUM},
    {"-", {.op = OP_SUBTRACT}, BINDS_SUM},
    {"*", {.op = OP_MULTIPLY}, BINDS_PRODUCT},
    {"/", {.op = OP_DIVIDE}, BINDS_PRODUCT},
    {"^", CALLS_TWO(pow), BINDS_POWER},
    {"?", {.op = OP_CHOOSE}, BINDS_CHOICE},
};

static const symbol functions[] = {
    {"sqrt(", CALLS(sqrt)},       {"exp(", CALLS(exp)},        {"log(", CALLS(log)},
    {"log10(", CALLS(log10)},     {"abs(", CALLS(fabs)},       {"sign(", CALLS(sign)},
    {"min(", CALLS_TWO(smaller)}, {"max(", CALLS_TWO(larger)}, {"sin(", CALLS(sin)},
    {"cos(", CALLS(cos)},         {"tan(", CALLS(tan)},        {"asin(", CALLS(asin)},
    {"acos(", CALLS(acos)},       {"atan(", CALLS(atan)},      {"atan2(", CALLS_TWO(atan2)},
    {"sinh(", CALLS(sinh)},       {"cosh(", CALLS(cosh)},      {"tanh(", .does = {.op = OP_TANH}},
};

typedef struct {
    const char *at;
    program *made;
    size_t height; /* of the stack after the steps so far */
} parser;

static bool take(parser *p, const char *text)
{
    p->at += strspn(p->at, " ");
    bool found = strncmp(p->at, text, strlen(text)) == 0;
    p->at += found ? strlen(text) : 0;
    return found;
}

static const symbol *take_symbol(parser *p, const symbol *symbols, size_t count, binding least)
{
    for (const symbol *s = symbols; s < symbols + count; s++)
        if (s->binds >= least && take(p, s->text))
            return s;
    return NULL;
}

/* Appends a step, or its value if its operands are numbers. */
static void emit(parser *p, step s)
{
    program *made = p->made;
    step *end = made->steps + made->count;
    p->height = p->height + 1 - operands_of(s.op);
    made->depth = p->height > made->depth ? p->height : made->depth;
    if (s.op == OP_CALL_TWO && s.of_two == pow && end[-1].op == OP_NUMBER && end[-1].number == 2) {
        s.op = OP_SQUARE;
        end--;
    }
    step *first = end - operands_of(s.op);
    bool constant = first < end;
    for (const step *operand = first; operand < end; operand++)
        constant &= operand->op == OP_NUMBER;
    *end++ = s;
    if (constant) {
        *first = (step){OP_NUMBER, .number = value_of(first, end, &(double){0})};
        end = first + 1;
    }
    made->count = (size_t)(end - made->steps);
}

static void parse(parser *p, binding least);

static void parse_operand(parser *p)
{
    const symbol *function = take_symbol(p, functions, COUNT_OF(functions), BINDS_CHOICE);
    char *end;
    if (function || take(p, "(")) {
        parse(p, BINDS_CHOICE);
        while (function && take(p, ",")) { /* min and max take any number */
            parse(p, BINDS_CHOICE);
            emit(p, function->does);
        }
        if (function && function->does.op != OP_CALL_TWO)
            emit(p, function->does);
        take(p, ")");
    } else if (take(p, "-")) {
        parse(p, BINDS_POWER);
        emit(p, (step){.op = OP_NEGATE});
    } else if (take(p, "+")) {
        parse(p, BINDS_POWER);
    } else {
        emit(p, take(p, "v") ? (step){OP_VARIABLE, .slot = strtoul(p->at, &end, 10)}
                             : (step){OP_NUMBER, .number = strtod(p->at, &end)});
        p->at = end;
    }
}

/* An operand, and the operators after it that bind at least so tightly. Powers and choices group
 * from the right, and the others from the left. */
static void parse(parser *p, binding least)
{
    parse_operand(p);
    for (const symbol *s; (s = take_symbol(p, operators, COUNT_OF(operators), least)) != NULL;) {
        if (s->binds == BINDS_CHOICE) {
            parse(p, BINDS_CHOICE);
            take(p, ":");
        }
        parse(p, s->binds == BINDS_CHOICE || s->binds == BINDS_POWER ? s->binds : s->binds + 1);
        emit(p, s->does);
    }
}

const program *program_compile(const char *code, arena *pool)
{
    /* Each step has a character of its own. */
    parser p = {code, memory_new(1, sizeof(program) + strlen(code) * sizeof(step)), 0};
    parse(&p, BINDS_CHOICE);
    size_t size = sizeof(program) + p.made->count * sizeof(step);
    const program *kept = memcpy(arena_alloc(pool, 1, size), p.made, size);
    free(p.made);
    return kept;
}
