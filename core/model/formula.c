/* Parses a formula by precedence climbing, straight into a program. */

#include "core/model/formula.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

#include "core/base/bytes.h"
#include "core/base/memory.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
#define SPACES " \t\r\n"
#define PUNCTUATION "+-*/^<>?:(),"
#define EXCERPT_SIZE 120

#define OF_TWO(name, value)                                                                        \
    static double name(double a, double b)                                                         \
    {                                                                                              \
        return value;                                                                              \
    }

OF_TWO(either, a != 0 || b != 0)
OF_TWO(both, a != 0 && b != 0)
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
    program_step does;
    binding binds;
} symbol;

#define CALLS(function) .does = {OP_CALL, .of_one = (function)}
#define CALLS_TWO(function) .does = {OP_CALL_TWO, .of_two = (function)}

/* The first that fits is taken, so `<=` comes before `<`. */
static const symbol operators[] = {
    {"||", CALLS_TWO(either), BINDS_OR},
    {"&&", CALLS_TWO(both), BINDS_AND},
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
    {"sqrt", CALLS(sqrt)},       {"exp", CALLS(exp)},        {"log", CALLS(log)},
    {"log10", CALLS(log10)},     {"abs", CALLS(fabs)},       {"sign", CALLS(sign)},
    {"min", CALLS_TWO(smaller)}, {"max", CALLS_TWO(larger)}, {"sin", CALLS(sin)},
    {"cos", CALLS(cos)},         {"tan", CALLS(tan)},        {"asin", CALLS(asin)},
    {"acos", CALLS(acos)},       {"atan", CALLS(atan)},      {"atan2", CALLS_TWO(atan2)},
    {"sinh", CALLS(sinh)},       {"cosh", CALLS(cosh)},      {"tanh", CALLS(tanh)},
};

typedef struct {
    const char *at; /* the next token */
    formula_lookup *lookup;
    const void *context;
    arena *scratch;
    program *made;
    filterd_bytes code;
    size_t operands; /* numbers, names, signs and brackets so far */
    filterd_error problem;
} parser;

bool formula_is_name(const char *name)
{
    return *name && !isdigit((unsigned char)*name) && !name[strspn(name, NAME_CHARACTERS)];
}

/* How much of `length` bytes a message quotes, ending between two characters. */
static int excerpt(const char *text, size_t length)
{
    size_t shown = length < EXCERPT_SIZE ? length : EXCERPT_SIZE;
    while (shown > 0 && (text[shown] & 0xc0) == 0x80)
        shown--;
    return (int)shown;
}

static void skip(parser *p, size_t length)
{
    p->at += length + strspn(p->at + length, SPACES);
}

static bool take(parser *p, const char *text)
{
    if (strncmp(p->at, text, strlen(text)) != 0)
        return false;
    filterd_bytes_printf(&p->code, "%s", text);
    skip(p, strlen(text));
    return true;
}

static bool at_number(const parser *p)
{
    return isdigit((unsigned char)p->at[*p->at == '.']);
}

static bool fail(parser *p, const char *problem)
{
    return filterd_fail(&p->problem, 0, "%s", problem);
}

/* Fails with the reason that the next token cannot stand where it does. */
static bool fail_at_token(parser *p)
{
    const char *at = p->at;
    if (!*at || *at == ')')
        return fail(p, "the brackets do not match, or one is out of place");
    if (*at == ',')
        return fail(p, "a comma stands outside a function; decimals take a point");
    if (at_number(p) || strchr("(" NAME_CHARACTERS, *at))
        return fail(p, "an operator is missing between two terms; write * to multiply");
    for (size_t i = 0; i < COUNT_OF(operators); i++)
        if (*at == ':' || take(p, operators[i].text))
            return fail(p, "an operator is out of place, or one is missing");
    if (*at == '=')
        return fail(p, "a formula cannot assign; write == to compare");
    return filterd_fail(&p->problem, 0, "`%.*s` is not a number, name or operator",
                        excerpt(at, 1 + strcspn(at + 1, " " PUNCTUATION)), at);
}

static void emit_term(parser *p, formula_term term)
{
    if (term.slot != FORMULA_NO_SLOT) {
        filterd_bytes_printf(&p->code, "v%zu ", term.slot);
        program_append(p->made, (program_step){OP_VARIABLE, .slot = term.slot});
        return;
    }
    if (isfinite(term.value))
        filterd_bytes_printf(&p->code, signbit(term.value) ? "(%.17g) " : "%.17g ", term.value);
    else
        filterd_bytes_printf(&p->code, "(1/0) ");
    program_append(p->made, (program_step){OP_NUMBER, .number = term.value});
}

static bool parse(parser *p, binding least);

static bool parse_call(parser *p, const char *name)
{
    const symbol *function = functions, *end = functions + COUNT_OF(functions);
    while (function < end && strcmp(function->text, name) != 0)
        function++;
    if (function == end) {
        const char *list = "";
        for (function = functions; function < end; function++)
            list = arena_printf(p->scratch, "%s %s", list, function->text);
        return filterd_fail(&p->problem, 0, "`%s` is not a function; there are:%s", name, list);
    }
    filterd_bytes_printf(&p->code, "%s", name);
    take(p, "(");
    bool of_two = function->does.op == OP_CALL_TWO;
    bool of_any = of_two && function->does.of_two != atan2; /* min and max */
    size_t count = 0;
    for (bool more = *p->at != ')'; more; more = take(p, ",")) {
        if (!parse(p, BINDS_CHOICE))
            return false;
        if (++count > of_two)
            program_append(p->made, function->does);
    }
    if (!take(p, ")"))
        return fail_at_token(p);
    return (of_any ? count > 0 : count == 1u + of_two) ||
           fail(p, "a function has the wrong number of arguments");
}

static bool parse_operand(parser *p)
{
    formula_term term = {.slot = FORMULA_NO_SLOT};
    size_t length = strspn(p->at, NAME_CHARACTERS);
    p->operands++;
    if (take(p, "("))
        return parse(p, BINDS_CHOICE) && (take(p, ")") || fail_at_token(p));
    if (take(p, "+"))
        return parse(p, BINDS_POWER);
    if (take(p, "-")) {
        if (!parse(p, BINDS_POWER))
            return false;
        program_append(p->made, (program_step){.op = OP_NEGATE});
        return true;
    }
    if (at_number(p)) {
        char *end;
        term.value = strtod(p->at, &end);
        skip(p, (size_t)(end - p->at));
    } else if (length) {
        while (p->at[length] == '.' &&
               strspn(p->at + length + 1, NAME_CHARACTERS)) /* filterformer.x */
            length += 1 + strspn(p->at + length + 1, NAME_CHARACTERS);
        const char *name = arena_printf(p->scratch, "%.*s", (int)length, p->at);
        skip(p, length);
        if (*p->at == '(')
            return parse_call(p, name);
        if (!p->lookup(p->context, name, &term, &p->problem))
            return false;
    } else {
        return *p->at ? fail_at_token(p) : fail(p, "it ends too soon");
    }
    emit_term(p, term);
    return true;
}

static const symbol *take_operator(parser *p, binding least)
{
    for (const symbol *s = operators; s < operators + COUNT_OF(operators); s++)
        if (s->binds >= least && take(p, s->text))
            return s;
    return NULL;
}

/* An operand, and the operators after it that bind at least so tightly. Powers and choices group
 * from the right, and the others from the left. */
static bool parse(parser *p, binding least)
{
    if (!parse_operand(p))
        return false;
    for (const symbol *s; (s = take_operator(p, least)) != NULL;) {
        if (s->does.op == OP_MULTIPLY && *p->at == '*')
            return fail(p, "write ^ for a power, not **");
        if (s->binds == BINDS_CHOICE && !parse(p, BINDS_CHOICE))
            return false;
        if (s->binds == BINDS_CHOICE && !take(p, ":"))
            return *p->at && *p->at != ')' ? fail_at_token(p) : fail(p, "a `?` lacks its `:`");
        if (!parse(p, s->binds + (s->binds != BINDS_CHOICE && s->binds != BINDS_POWER)))
            return false;
        program_append(p->made, s->does);
    }
    return true;
}

static bool parse_whole(parser *p)
{
    if (strlen(p->at) > FILTERD_MAX_FORMULA)
        return filterd_fail(&p->problem, 0, "a formula may have %d characters",
                            FILTERD_MAX_FORMULA);
    skip(p, 0);
    if (!*p->at)
        return fail(p, "it is empty; write a number or a formula");
    /* Each step has a character of its own. */
    p->made = arena_alloc(p->scratch, 1, sizeof(program) + strlen(p->at) * sizeof(program_step));
    return parse(p, BINDS_CHOICE) && (!*p->at || fail_at_token(p)) &&
           (!p->code.failed || fail(p, "out of memory"));
}

formula formula_of_program(arena *pool, const program *made, const char *code, const char *cause)
{
    if (made->count == 1 && made->steps->op == OP_NUMBER)
        return (formula){.value = made->steps->number};
    program *kept = arena_alloc(pool, 1, sizeof *kept + made->count * sizeof *made->steps);
    formula f = {.code = arena_strdup(pool, code),
                 .program = kept,
                 .slots = arena_alloc(pool, made->count, sizeof *f.slots),
                 .cause = cause};
    for (size_t height = 0; kept->count < made->count; kept->count++) {
        program_step step = kept->steps[kept->count] = made->steps[kept->count];
        height += 1 - program_operands(step.op);
        kept->depth = height > kept->depth ? height : kept->depth;
        if (step.op == OP_VARIABLE && !formula_reads(&f, step.slot, 1))
            f.slots[f.slot_count++] = step.slot;
    }
    return f;
}

bool formula_compile(arena *pool, filterd_text text, const char *what, formula_lookup *lookup,
                     const void *context, formula *out, filterd_error *error)
{
    char *end;
    *out = (formula){.value = strtod(text.text, &end)};
    if (end != text.text && !*end && isfinite(out->value) && end - text.text <= FILTERD_MAX_FORMULA)
        return true;
    parser p = {.at = text.text, .lookup = lookup, .context = context, .scratch = arena_new()};
    int shown = excerpt(text.text, strlen(text.text));
    bool parsed = parse_whole(&p);
    if (!parsed) {
        filterd_error_set(error, text.line, "%s: in `%.*s`, %s", what, shown, text.text,
                          p.problem.message);
    } else {
        *out = formula_of_program(
            pool, p.made, (const char *)p.code.data,
            arena_printf(pool, "%s: `%.*s` has no finite value", what, shown, text.text));
        out->plain = out->code && p.operands == 1;
    }
    filterd_bytes_free(&p.code);
    arena_free(p.scratch);
    return parsed;
}

formula formula_of_slot(arena *pool, size_t slot)
{
    program *made = arena_alloc(pool, 1, sizeof *made + sizeof *made->steps);
    program_append(made, (program_step){OP_VARIABLE, .slot = slot});
    formula f = formula_of_program(pool, made, arena_printf(pool, "v%zu ", slot), NULL);
    f.plain = true;
    return f;
}

bool formula_reads(const formula *f, size_t first, size_t count)
{
    for (size_t k = 0; k < f->slot_count; k++)
        if (f->slots[k] >= first && f->slots[k] - first < count)
            return true;
    return false;
}
