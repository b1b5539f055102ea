/* A compiled formula means what muParser, which checks it, takes it to mean. */

#include <float.h>
#include <math.h>
#include <muParserDLL.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/base/bytes.h"
#include "core/base/memory.h"
#include "core/base/rng.h"
#include "core/model/formula.h"
#include "core/path/feature.h"
#include "tests/unit/harness.h"

enum {
    VARIABLES = 26, /* a to z */
    SETS = 7,       /* of them, which leaves a lane empty */
    STRIDE = SETS + 1
};

#define PICK(list, random) (list)[rng_below(random, COUNT_OF(list))]

static arena *pool;
static formula_compiler *compiler;
static muParserHandle_t parser;
static double variables[VARIABLES];

static bool letter(const void *context, const char *name, formula_term *out, filterd_error *error)
{
    (void)context;
    (void)error;
    *out = (formula_term){.slot = (size_t)(*name - 'a')};
    return true;
}

static void begin(void)
{
    pool = arena_new();
    compiler = formula_compiler_new(pool);
    parser = mupCreate(muBASETYPE_FLOAT);
    for (size_t i = 0; i < VARIABLES; i++)
        mupDefineVar(parser, arena_printf(pool, "v%zu", i), &variables[i]);
}

static void end(void)
{
    mupRelease(parser);
    formula_compiler_free(compiler);
    arena_free(pool);
}

/* False if it is refused, or constant. */
static bool compile(const char *text, formula *out)
{
    filterd_error error;
    return formula_compile(compiler, (filterd_text){.text = text}, "test", letter, NULL, out,
                           &error) &&
           out->code;
}

static bool same(double a, double b)
{
    return a == b || (isnan(a) && isnan(b));
}

static bool close_to(double a, double b)
{
    return same(a, b) || fabs(a - b) <= 1e-9 * fmin(1 + fabs(b), DBL_MAX);
}

static void check(const char *text, const formula *f, rng *random)
{
    static const double usual[] = {0, 1, -1, 2, -2, 3, 0.5, -0.25, 1.5};
    static const double odd[] = {NAN, INFINITY, -INFINITY};
    double *columns = memory_new((size_t)VARIABLES * STRIDE, sizeof *columns), alone[SETS];
    double *stack = memory_new(program_depth(f->program) * STRIDE, sizeof *stack);
    mupSetExpr(parser, f->code);
    for (size_t k = 0; k < SETS; k++) {
        for (size_t i = 0; i < VARIABLES; i++)
            columns[i * STRIDE + k] = variables[i] =
                k && !rng_below(random, 12) ? PICK(odd, random) : PICK(usual, random);
        double wanted = mupEval(parser);
        alone[k] = formula_value(f, variables);
        if (!close_to(alone[k], wanted))
            ck_abort_msg("%.200s is %.17g, and should be %.17g", text, alone[k], wanted);
    }
    program_run(f->program, columns, STRIDE, SETS, stack);
    for (size_t k = 0; k < SETS; k++)
        if (!same(stack[k], alone[k]))
            ck_abort_msg("%.200s is %.17g in a block, and %.17g alone", text, stack[k], alone[k]);
    free(columns);
    free(stack);
}

/* Operands and operators in turn, with no thought for precedence. Some of it is not well formed.
 * No variable comes twice, since muParser would take x - x for 0 even where x is infinite. */
static void write_random(filterd_bytes *text, rng *random, int depth, char *unused)
{
    static const char *const signs[] = {"", "", "", "", "-", "-", "+"};
    static const char *const numbers[] = {"1", "2", "2", "3", "4", "1e1"};
    static const char *const between[] = {"+", "-", "*",  "/",  "^",  "+",  "-",  "*",  "/", "^",
                                          "<", ">", "<=", ">=", "==", "!=", "&&", "||", "?", "?"};
    static const char *const calls[] = {"",     "",     "",     "sqrt", "exp",  "log",  "log10",
                                        "abs",  "sign", "min",  "max",  "sin",  "cos",  "tan",
                                        "asin", "acos", "atan", "sinh", "cosh", "tanh", "atan2"};
    size_t open = 0; /* choices that lack their colon */
    for (bool more = true; more;) {
        filterd_bytes_printf(text, "%s", PICK(signs, random));
        if (depth && !rng_below(random, 4)) {
            const char *call = PICK(calls, random);
            size_t others = *call == 'm' ? rng_below(random, 4) : strcmp(call, "atan2") == 0;
            for (size_t i = 0; i <= others; i++) {
                filterd_bytes_printf(text, "%s%s", i ? "" : call, i ? ", " : "(");
                write_random(text, random, depth - 1, unused);
            }
            filterd_bytes_printf(text, ")");
        } else if (*unused <= 'z' && rng_below(random, 4)) {
            filterd_bytes_printf(text, "%c", (*unused)++);
        } else {
            filterd_bytes_printf(text, "%s", PICK(numbers, random));
        }
        more = open || rng_below(random, 5) < 3;
        const char *next = open && rng_below(random, 2) ? ":" : PICK(between, random);
        open = open + (more && *next == '?') - (*next == ':');
        filterd_bytes_printf(text, "%s", more ? next : "");
    }
}

START_TEST(random_formulas_agree_with_muparser)
{
    begin();
    rng random = rng_new(1, 0);
    filterd_bytes text = {0};
    for (size_t checked = 0; checked < 3000;) {
        formula f;
        text.size = 0;
        write_random(&text, &random, 2, &(char){'a'});
        if (compile((const char *)text.data, &f)) {
            check((const char *)text.data, &f, &random);
            checked++;
        }
    }
    filterd_bytes_free(&text);
    end();
}
END_TEST

START_TEST(the_longest_and_deepest_formulas_run)
{
    static const char *const shapes[][2] = {{"(", ")"},   {"a^", ""},   {"a+", ""}, {"b-(", ")"},
                                            {"a?b:", ""}, {"a?", ":b"}, {"-(", ")"}};
    begin();
    rng random = rng_new(2, 0);
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        filterd_bytes text = {0};
        size_t times = (FILTERD_MAX_FORMULA - 1) / (strlen(shapes[i][0]) + strlen(shapes[i][1]));
        for (size_t k = 0; k <= 2 * times; k++)
            filterd_bytes_printf(&text, "%s", k == times ? "c" : shapes[i][k > times]);
        formula f;
        ck_assert_msg(compile((const char *)text.data, &f), "%s is refused", shapes[i][0]);
        check((const char *)text.data, &f, &random);
        filterd_bytes_free(&text);
    }
    end();
}
END_TEST

static bool fixed_letter(const void *context, const char *name, formula_term *out,
                         filterd_error *error)
{
    (void)context;
    (void)error;
    *out = (formula_term){FORMULA_NO_SLOT, variables[*name - 'a']};
    return true;
}

static double constant(const char *text)
{
    formula f;
    filterd_error error;
    if (!formula_compile(compiler, (filterd_text){.text = text}, "test", fixed_letter, NULL, &f,
                         &error))
        ck_abort_msg("%s", error.message);
    return f.value;
}

START_TEST(a_fraction_is_true_in_a_constant_too)
{
    begin();
    ck_assert_double_eq(constant("0.5 && 1"), 1);
    ck_assert_double_eq(constant("0 || -0.25"), 1);
    ck_assert_double_eq(constant("1e10 && 0.1 ? 2 : 3"), 2);
    ck_assert_double_eq(constant("0.5 || 0.5 && 0"), 1);
    ck_assert_double_eq(constant("0.5 && 0 || 0"), 0);
    ck_assert_double_eq(constant("0.5 && 2 == 2"), 1);
    end();
}
END_TEST

START_TEST(random_formulas_mean_the_same_when_constant)
{
    begin();
    rng random = rng_new(4, 0);
    filterd_bytes text = {0};
    for (size_t checked = 0; checked < 1000;) {
        formula f;
        text.size = 0;
        write_random(&text, &random, 2, &(char){'a'});
        const char *written = (const char *)text.data;
        if (!compile(written, &f))
            continue;
        for (size_t i = 0; i < VARIABLES; i++)
            variables[i] = rng_below(&random, 4) ? rng_normal(&random) : 0;
        double fixed = constant(written), varying = formula_value(&f, variables);
        if (!close_to(fixed, varying))
            ck_abort_msg("%.200s is %.17g, and %.17g if it varies", written, fixed, varying);
        checked++;
    }
    filterd_bytes_free(&text);
    end();
}
END_TEST

static void assert_within_roundings(double x, double found, long double wanted)
{
    if (!(fabsl(found - wanted) <= 2 * DBL_EPSILON * fabsl(wanted)))
        ck_abort_msg("at %.17g it is %.17g, and should be %.17Lg", x, found, wanted);
}

START_TEST(our_own_exponentials_are_right_to_a_few_roundings)
{
    begin();
    formula f;
    ck_assert(compile("tanh(a)", &f));
    rng random = rng_new(3, 0);
    for (size_t i = 0; i < 100000; i++) {
        double x = variables[0] = rng_normal(&random) * (i % 2 ? 1 : exp(9 * rng_normal(&random)));
        double dt = fabs(x), decay;
        assert_within_roundings(x, formula_value(&f, variables), tanhl(x));
        feature_decays(FILTERD_FEATURE_EMA, 1, &dt, &(double){1}, &decay);
        assert_within_roundings(-dt, decay, expm1l(-dt));
    }
    end();
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("formulas");
    TEST_CASE(suite, "meaning", random_formulas_agree_with_muparser,
              the_longest_and_deepest_formulas_run, a_fraction_is_true_in_a_constant_too,
              random_formulas_mean_the_same_when_constant,
              our_own_exponentials_are_right_to_a_few_roundings);
    return suite;
}
