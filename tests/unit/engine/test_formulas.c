/* Formulas are written out from random trees, whose values are worked out on the way. */

#include <float.h>
#include <math.h>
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

static arena *pool;
static double variables[VARIABLES];

/* With a context, letters are constants. */
static bool letter(const void *fixed, const char *name, formula_term *out, filterd_error *error)
{
    (void)error;
    size_t slot = (size_t)(*name - 'a');
    *out = (formula_term){fixed ? FORMULA_NO_SLOT : slot, variables[slot]};
    return true;
}

static formula compile(const char *text, bool fixed)
{
    formula f;
    filterd_error error;
    if (!formula_compile(pool, (filterd_text){.text = text}, "test", letter, fixed ? "" : NULL, &f,
                         &error))
        ck_abort_msg("%s", error.message);
    return f;
}

static bool same(double a, double b)
{
    return a == b || (isnan(a) && isnan(b));
}

static void draw_variables(rng *random)
{
    static const double usual[] = {0, 1, -1, 2, -2, 3, 0.5, -0.25, 1.5, NAN, INFINITY};
    for (size_t i = 0; i < VARIABLES; i++)
        variables[i] = usual[rng_below(random, COUNT_OF(usual) - (i % 4 ? 2 : 0))];
}

static void check_block(const char *text, const formula *f, rng *random)
{
    double *columns = memory_new((size_t)VARIABLES * STRIDE, sizeof *columns), alone[SETS];
    double *stack = memory_new(program_depth(f->program) * STRIDE, sizeof *stack);
    for (size_t k = 0; k < SETS; k++) {
        draw_variables(random);
        for (size_t i = 0; i < VARIABLES; i++)
            columns[i * STRIDE + k] = variables[i];
        alone[k] = formula_value(f, variables);
    }
    program_run(f->program, columns, STRIDE, SETS, stack);
    for (size_t k = 0; k < SETS; k++)
        if (!same(stack[k], alone[k]))
            ck_abort_msg("%.200s is %.17g in a block, and %.17g alone", text, stack[k], alone[k]);
    free(columns);
    free(stack);
}

/* A tree's text has brackets only where its `rank`, from 0 for a choice up, needs them. */
typedef struct {
    const char *text;
    double value;
    int rank;
} tree;

static const char *at_rank(tree t, int least)
{
    return t.rank >= least ? t.text : arena_printf(pool, "(%s)", t.text);
}

static tree grow(rng *random, int depth)
{
    if (!depth || !rng_below(random, 6)) {
        size_t i = rng_below(random, VARIABLES + 8);
        return i < VARIABLES ? (tree){arena_printf(pool, "%c", (int)('a' + i)), variables[i], 9}
                             : (tree){arena_printf(pool, "%zu", i % 4), (double)(i % 4), 9};
    }
    tree a = grow(random, depth - 1), b = grow(random, depth - 1), c = grow(random, 0);
    double x = a.value, y = b.value, low = y < x ? y : x;
    const tree infix[] = {{"||", x != 0 || y != 0, 1},
                          {"&&", x != 0 && y != 0, 2},
                          {"<", x < y, 3},
                          {">", x > y, 3},
                          {"<=", x <= y, 3},
                          {">=", x >= y, 3},
                          {"==", x == y, 3},
                          {"!=", x != y, 3},
                          {"+", x + y, 4},
                          {" - ", x - y, 4},
                          {"*", x * y, 5},
                          {"/", x / y, 5}};
    const tree calls[] = {{"sqrt", sqrt(x), 9}, {"exp", exp(x), 9},
                          {"log", log(x), 9},   {"abs", fabs(x), 9},
                          {"sin", sin(x), 9},   {"log10", log10(x), 9},
                          {"cos", cos(x), 9},   {"tan", tan(x), 9},
                          {"asin", asin(x), 9}, {"acos", acos(x), 9},
                          {"atan", atan(x), 9}, {"sinh", sinh(x), 9},
                          {"cosh", cosh(x), 9}, {"sign", (x > 0) - (x < 0), 9}};
    tree op = infix[rng_below(random, COUNT_OF(infix))];
    tree call = calls[rng_below(random, COUNT_OF(calls))];
    switch (rng_below(random, 12)) {
    case 0:
        return (tree){arena_printf(pool, "%s?%s:%s", at_rank(c, 1), a.text, b.text),
                      c.value != 0 ? x : y, 0};
    case 1:
        return (tree){arena_printf(pool, "-%s", at_rank(a, 7)), -x, 6};
    case 2:
        return (tree){arena_printf(pool, "%s^%s", at_rank(a, 8), at_rank(b, 6)), pow(x, y), 7};
    case 3:
        return (tree){arena_printf(pool, "%s (%s)", call.text, a.text), call.value, 9};
    case 4:
        return (tree){arena_printf(pool, "atan2(%s, %s)", a.text, b.text), atan2(x, y), 9};
    case 5:
        return (tree){arena_printf(pool, "max(min(%s,%s), %s, min(0))", a.text, b.text, c.text),
                      (low < c.value ? c.value : low) < 0 ? 0 : (low < c.value ? c.value : low), 9};
    default:
        op.text =
            arena_printf(pool, "%s%s%s", at_rank(a, op.rank), op.text, at_rank(b, op.rank + 1));
        return op;
    }
}

START_TEST(random_formulas_have_their_trees_values)
{
    rng random = rng_new(1, 0);
    for (size_t i = 0; i < 3000; i++) {
        pool = arena_new();
        draw_variables(&random);
        tree t = grow(&random, 4);
        formula f = compile(t.text, false);
        double varying = formula_value(&f, variables), fixed = compile(t.text, true).value;
        if (!same(fixed, t.value) ||
            !(same(varying, t.value) || fabs(varying - t.value) <= 1e-9 * fabs(t.value)))
            ck_abort_msg("%.200s is %.17g, or %.17g if it varies, and should be %.17g", t.text,
                         fixed, varying, t.value);
        if (f.code)
            check_block(t.text, &f, &random);
        arena_free(pool);
    }
}
END_TEST

START_TEST(the_longest_and_deepest_formulas_run)
{
    static const struct {
        const char *before, *after;
        double value;
    } shapes[] = {{"(", ")", 3},   {"a^", "", 1},   {"a+", "", 2002}, {"b-(", ")", -1},
                  {"a?b:", "", 2}, {"a?", ":b", 3}, {"-(", ")", -3},  {"-", "", -3}};
    pool = arena_new();
    rng random = rng_new(2, 0);
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        filterd_bytes text = {0};
        const char *before = shapes[i].before, *after = shapes[i].after;
        size_t times = (FILTERD_MAX_FORMULA - 1) / (strlen(before) + strlen(after));
        for (size_t k = 0; k <= 2 * times; k++)
            filterd_bytes_printf(&text, "%s", k < times ? before : k > times ? after : "c");
        formula f = compile((const char *)text.data, false);
        ck_assert_double_eq(formula_value(&f, (double[]){1, 2, 3}), shapes[i].value);
        check_block((const char *)text.data, &f, &random);
        filterd_bytes_free(&text);
    }
    arena_free(pool);
}
END_TEST

START_TEST(each_mistake_is_named)
{
    static const char *const mistakes[][2] = {
        {" ", "it is empty"},
        {"a +", "ends too soon"},
        {"a * / b", "out of place"},
        {"a : b", "out of place"},
        {"a ? b", "lacks its `:`"},
        {"2 a", "operator is missing"},
        {"2 (a)", "operator is missing"},
        {"1,5", "decimals take a point"},
        {"(a", "brackets"},
        {"a)", "brackets"},
        {"sin(a, b)", "number of arguments"},
        {"atan2(a)", "number of arguments"},
        {"min()", "number of arguments"},
        {"ln(a)", "`ln` is not a function; there are: sqrt exp"},
        {"a ** 2", "write ^"},
        {"a = 1", "write =="},
        {"a % 2", "`%` is not a number"},
    };
    pool = arena_new();
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        formula f;
        filterd_error error;
        ck_assert(!formula_compile(pool, (filterd_text){mistakes[i][0], 7}, "test", letter, NULL,
                                   &f, &error));
        ck_assert_msg(strstr(error.message, mistakes[i][1]), "%s", error.message);
        ck_assert_int_eq(error.line, 7);
    }
    arena_free(pool);
}
END_TEST

START_TEST(the_spelling_that_weights_hash_is_fixed)
{
    pool = arena_new();
    ck_assert_str_eq(compile(" -b*max (0.1,c) ^ 2 <= 1e999 ? (a) : +3", false).code,
                     "-v1 *max(0.10000000000000001 ,v2 )^2 <=(1/0) ?(v0 ):+3 ");
    arena_free(pool);
}
END_TEST

static void assert_within_roundings(double x, double found, long double wanted)
{
    if (!(fabsl(found - wanted) <= 2 * DBL_EPSILON * fabsl(wanted)))
        ck_abort_msg("at %.17g it is %.17g, and should be %.17Lg", x, found, wanted);
}

START_TEST(our_own_exponentials_are_right_to_a_few_roundings)
{
    pool = arena_new();
    formula f = compile("tanh(a)", false);
    rng random = rng_new(3, 0);
    for (size_t i = 0; i < 100000; i++) {
        double x = variables[0] = rng_normal(&random) * (i % 2 ? 1 : exp(9 * rng_normal(&random)));
        double dt = fabs(x), decay;
        assert_within_roundings(x, formula_value(&f, variables), tanhl(x));
        feature_decays(FILTERD_FEATURE_EMA, 1, &dt, &(double){1}, &decay);
        assert_within_roundings(-dt, decay, expm1l(-dt));
    }
    arena_free(pool);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("formulas");
    TEST_CASE(suite, "meaning", random_formulas_have_their_trees_values,
              the_longest_and_deepest_formulas_run, each_mistake_is_named,
              the_spelling_that_weights_hash_is_fixed,
              our_own_exponentials_are_right_to_a_few_roundings);
    return suite;
}
