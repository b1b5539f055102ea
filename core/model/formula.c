#include "core/model/formula.h"

#include <ctype.h>
#include <math.h>
#include <muParserDLL.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/base/bytes.h"
#include "core/base/memory.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
#define SLOT_NAME_SIZE 24
#define EXCERPT_SIZE 120
#define MUPARSER_OR 1 /* the precedence of its || */
#define MUPARSER_AND 2

/* Those that program.c has. */
static const char functions[] =
    " sqrt exp log log10 abs sign min max sin cos tan asin acos atan atan2 sinh cosh tanh ";

struct formula_compiler {
    arena *pool;
    muParserHandle_t parser; /* made when first needed: most entries are plain numbers */
    filterd_bytes code;
    size_t slots[FILTERD_MAX_FORMULA];
    size_t slot_count, tokens;
    double variable; /* stands for every one while the syntax is checked */
};

formula_compiler *formula_compiler_new(arena *pool)
{
    formula_compiler *compiler = memory_new(1, sizeof *compiler);
    compiler->pool = pool;
    return compiler;
}

void formula_compiler_free(formula_compiler *compiler)
{
    if (compiler->parser)
        mupRelease(compiler->parser);
    filterd_bytes_free(&compiler->code);
    free(compiler);
}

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

static void define_slot(muParserHandle_t parser, size_t slot, double *variable)
{
    char name[SLOT_NAME_SIZE];
    snprintf(name, sizeof name, "v%zu", slot);
    mupDefineVar(parser, name, variable);
}

static void emit_constant(formula_compiler *compiler, double value)
{
    if (isfinite(value))
        filterd_bytes_printf(&compiler->code, signbit(value) ? "(%.17g) " : "%.17g ", value);
    else
        filterd_bytes_printf(&compiler->code, "(1/0) ");
}

static void emit_slot(formula_compiler *compiler, size_t slot)
{
    filterd_bytes_printf(&compiler->code, "v%zu ", slot);
    for (size_t i = 0; i < compiler->slot_count; i++)
        if (compiler->slots[i] == slot)
            return;
    compiler->slots[compiler->slot_count++] = slot;
}

static bool emit_name(formula_compiler *compiler, const char *name, bool called,
                      formula_lookup *lookup, const void *context, filterd_error *error)
{
    if (called) {
        char padded[FILTERD_MAX_FORMULA + 3];
        snprintf(padded, sizeof padded, " %s ", name);
        if (!strstr(functions, padded))
            return filterd_fail(error, 0, "`%s` is not a function; there are:%.*s", name,
                                (int)sizeof functions - 2, functions);
        filterd_bytes_printf(&compiler->code, "%s", name);
        return true;
    }
    formula_term term;
    if (!lookup(context, name, &term, error))
        return false;
    if (term.slot == FORMULA_NO_SLOT)
        emit_constant(compiler, term.value);
    else
        emit_slot(compiler, term.slot);
    return true;
}

/* The length of the operator at `at`, or 0. The parser's `=` would assign, so it is none. */
static size_t operator_length(const char *at)
{
    static const char *const pairs[] = {"<=", ">=", "==", "!=", "&&", "||"};
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (strncmp(at, pairs[i], 2) == 0)
            return 2;
    return strchr("+-*/^<>?:(),", *at) ? 1 : 0;
}

/* Rewrites the text so that the parser never sees a user's name: those may clash with its own. */
static bool translate(formula_compiler *compiler, const char *at, formula_lookup *lookup,
                      const void *context, filterd_error *error)
{
    compiler->code.size = compiler->slot_count = compiler->tokens = 0;
    for (; *(at += strspn(at, " \t\r\n")); compiler->tokens++) {
        size_t length = strspn(at, NAME_CHARACTERS);
        if (isdigit((unsigned char)at[*at == '.'])) {
            char *end;
            emit_constant(compiler, strtod(at, &end));
            length = (size_t)(end - at);
        } else if (length) {
            char name[FILTERD_MAX_FORMULA + 1];
            snprintf(name, sizeof name, "%.*s", (int)length, at);
            bool called = at[length + strspn(at + length, " ")] == '(';
            if (!emit_name(compiler, name, called, lookup, context, error))
                return false;
        } else if (strncmp(at, "**", 2) == 0) {
            return filterd_fail(error, 0, "write ^ for a power, not **");
        } else if ((length = operator_length(at)) > 0) {
            filterd_bytes_printf(&compiler->code, "%.*s", (int)length, at);
        } else if (*at == '=') {
            return filterd_fail(error, 0, "a formula cannot assign; write == to compare");
        } else {
            return filterd_fail(error, 0, "`%.*s` is not a number, name or operator",
                                excerpt(at, 1 + strcspn(at + 1, " +-*/^<>?:(),")), at);
        }
        at += length;
    }
    if (!compiler->tokens)
        return filterd_fail(error, 0, "it is empty; write a number or a formula");
    return !compiler->code.failed || filterd_fail(error, 0, "out of memory");
}

/* By muParser's EErrorCodes. Its own messages would quote the rewritten text. */
static const char *syntax_problem(int code)
{
    switch (code) {
    case 0:
    case 1:
        return "an operator is out of place, or one is missing";
    case 2:
        return "it ends too soon";
    case 3:
    case 4:
        return "a comma stands outside a function; decimals take a point";
    case 5:
    case 6:
    case 12:
        return "an operator is missing between two terms; write * to multiply";
    case 7:
    case 11:
        return "the brackets do not match, or one is out of place";
    case 14:
    case 15:
        return "a function has the wrong number of arguments";
    default:
        return "it is not a well-formed formula, or it is too long";
    }
}

/* muParser folds && and || on its operands' whole parts, so that 0.5 is false. A constant formula
 * gets these in their place, spelt $& and $|. */
static muParserHandle_t parser_new(void)
{
    muParserHandle_t parser = mupCreate(muBASETYPE_FLOAT);
    mupDefineOprt(parser, "$|", program_either, MUPARSER_OR, muOPRT_ASCT_LEFT, true);
    mupDefineOprt(parser, "$&", program_both, MUPARSER_AND, muOPRT_ASCT_LEFT, true);
    return parser;
}

static void respell_logic(char *code)
{
    for (; (code = strpbrk(code, "&|")) != NULL; code += 2)
        *code = '$';
}

/* muParser checks the syntax, and gives a constant's value. Stored hashes depend on its bits. */
static bool evaluate(formula_compiler *compiler, double *value, filterd_error *error)
{
    if (!compiler->parser)
        compiler->parser = parser_new();
    if (!compiler->slot_count)
        respell_logic((char *)compiler->code.data);
    muParserHandle_t parser = compiler->parser;
    for (size_t i = 0; i < compiler->slot_count; i++)
        define_slot(parser, compiler->slots[i], &compiler->variable);
    int results = 0;
    mupSetExpr(parser, (const char *)compiler->code.data);
    bool failed = mupError(parser);
    const double *values = failed ? NULL : mupEvalMulti(parser, &results);
    if (failed || mupError(parser) || !values)
        return filterd_fail(error, 0, "%s", syntax_problem(mupGetErrorCode(parser)));
    *value = values[0];
    return results == 1 || filterd_fail(error, 0, "%s", syntax_problem(3));
}

static bool compile(formula_compiler *compiler, const char *text, formula_lookup *lookup,
                    const void *context, formula *out, filterd_error *error)
{
    if (strlen(text) > FILTERD_MAX_FORMULA)
        return filterd_fail(error, 0, "a formula may have %d characters", FILTERD_MAX_FORMULA);
    char *end;
    *out = (formula){.value = strtod(text, &end)};
    if (end != text && !*end && isfinite(out->value))
        return true;
    if (!translate(compiler, text, lookup, context, error) ||
        !evaluate(compiler, &out->value, error))
        return false;
    if (!compiler->slot_count)
        return true;
    out->code = arena_strdup(compiler->pool, (const char *)compiler->code.data);
    out->program = program_compile(out->code, compiler->pool);
    out->slot_count = compiler->slot_count;
    out->slots = arena_alloc(compiler->pool, out->slot_count, sizeof *out->slots);
    memcpy(out->slots, compiler->slots, out->slot_count * sizeof *out->slots);
    out->plain = compiler->tokens == 1;
    return true;
}

bool formula_compile(formula_compiler *compiler, filterd_text text, const char *what,
                     formula_lookup *lookup, const void *context, formula *out,
                     filterd_error *error)
{
    filterd_error problem;
    int shown = excerpt(text.text, strlen(text.text));
    if (!compile(compiler, text.text, lookup, context, out, &problem))
        return filterd_fail(error, text.line, "%s: in `%.*s`, %s", what, shown, text.text,
                            problem.message);
    if (out->code)
        out->cause =
            arena_printf(compiler->pool, "%s: `%.*s` has no finite value", what, shown, text.text);
    return true;
}

formula formula_of_slot(arena *pool, size_t slot)
{
    formula plain = {.code = arena_printf(pool, "v%zu ", slot), .slot_count = 1, .plain = true};
    plain.program = program_compile(plain.code, pool);
    plain.slots = arena_alloc(pool, 1, sizeof *plain.slots);
    plain.slots[0] = slot;
    return plain;
}
