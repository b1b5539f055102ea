/* Outputs' deviations, against draws from the state's law. */

#include <math.h>
#include <stdio.h>

#include "core/base/memory.h"
#include "core/base/rng.h"
#include "core/model/deviation.h"
#include "tests/unit/engine/support.h"
#include "tests/unit/harness.h"

#define DRAWS 40000
#define LOAD 3.0 /* the input */

/* The tick has no reading, so the law stays the prior, whose covariance is ROOT ROOT'. */
static const double MEAN[3] = {1, 0.2, -0.5};
static const double ROOT[3][3] = {{0.5, 0, 0}, {0.6, 0.8, 0}, {-0.2, 0.1, 0.3}};
#define MODEL                                                                                      \
    "{format: 1, fields: [y, load], observe: {reading: y}, state: [a, b, c], signal: {b1: {diag: " \
    "[1, 1, 1]}}, samples: {H: [1, 0, 0], R: 1}, prior: {mean: [1, 0.2, -0.5], cov: [[0.25, 0.3, " \
    "-0.1], [0.3, 1, -0.04], [-0.1, -0.04, 0.14]]}, outputs: {out: '%s'}}"

#define CURVED(X)                                                                                  \
    X(growth, exp(b / 2), 0.02)                                                                    \
    X(price, exp(a / 1e4), 0.01)                                                                   \
    X(speed, sqrt(b *b + c * c), 0.02)                                                             \
    X(loaded, load *exp(c) + a * b, 0.03)                                                          \
    X(root, sqrt(a - 0.5), 0.05)                                                                   \
    X(step, (b > 1), 0.1)

#define DEFINE(name, value, tolerance)                                                             \
    static double name(double a, double b, double c, double load)                                  \
    {                                                                                              \
        (void)a, (void)b, (void)c, (void)load;                                                     \
        return value;                                                                              \
    }
CURVED(DEFINE)

#define ROW(name, value, tolerance) {#value, name, tolerance},
static const struct {
    const char *text;
    double (*value)(double a, double b, double c, double load);
    double tolerance;
} curved[] = {CURVED(ROW)};

static double deviation_after(const char *yaml, const double *values, bool through_a_save)
{
    filterd_model *model = support_model(yaml);
    filterd_engine *engine = filterd_engine_new(model);
    filterd_stream *stream = filterd_stream_new(model, NULL);
    filterd_estimate estimate = *support_tick(engine, stream, 1, values);
    ck_assert_int_eq(estimate.status, FILTERD_ACCEPTED);
    if (through_a_save) {
        filterd_bytes saved = {0};
        filterd_stream_save(stream, &saved);
        filterd_stream_free(stream);
        stream = filterd_stream_load(model, saved.data, saved.size, NULL);
        ck_assert(filterd_stream_last(stream, &estimate));
        filterd_bytes_free(&saved);
    }
    deviations *scratch = deviations_new(model);
    double found = deviations_of(scratch, &estimate, 0);
    deviations_free(scratch);
    filterd_stream_free(stream);
    filterd_engine_free(engine);
    filterd_model_release(model);
    return found;
}

static double deviation_of(const char *output, bool through_a_save)
{
    char yaml[1024];
    snprintf(yaml, sizeof yaml, MODEL, output);
    return deviation_after(yaml, (const double[]){NAN, LOAD}, through_a_save);
}

static void expect_monte_carlo(size_t row)
{
    rng random = rng_new(7, row);
    double centre = curved[row].value(MEAN[0], MEAN[1], MEAN[2], LOAD), sum = 0, count = 0;
    for (size_t draw = 0; draw < DRAWS; draw++) {
        double x[3] = {MEAN[0], MEAN[1], MEAN[2]};
        for (size_t j = 0; j < 3; j++) {
            double z = rng_normal(&random);
            for (size_t i = 0; i < 3; i++)
                x[i] += ROOT[i][j] * z;
        }
        double miss = curved[row].value(x[0], x[1], x[2], LOAD) - centre;
        sum += isnan(miss) ? 0 : miss * miss;
        count += !isnan(miss);
    }
    ck_assert_double_eq_tol(deviation_of(curved[row].text, false) / sqrt(sum / count), 1,
                            curved[row].tolerance);
}

START_TEST(a_curved_output_agrees_with_monte_carlo)
{
    for (size_t row = 0; row < COUNT_OF(curved); row++)
        expect_monte_carlo(row);
    /* Draws settle too slowly for tails so heavy. E exp(k b) is exp(0.2 k + k^2 / 2). */
    double exact = exp(0.2) * sqrt(exp(2) - 2 * exp(0.5) + 1);
    ck_assert_double_eq_tol(deviation_of("exp(b)", false) / exact, 1, 0.01);
}
END_TEST

START_TEST(a_linear_output_is_exact_also_after_a_save)
{
    double variance = LOAD * LOAD * 0.25 + 1 - 2 * LOAD * 0.3;
    for (int saved = 0; saved < 2; saved++)
        ck_assert_double_eq_tol(deviation_of("load * a - b + t", saved), sqrt(variance), 1e-12);
    ck_assert_double_eq_tol(deviation_of("2 * filterformer.a", false), 1, 1e-12);
}
END_TEST

START_TEST(there_is_none_where_the_estimate_cannot_tell)
{
    ck_assert_double_nan(deviation_of("2 * load", false));
    ck_assert_double_nan(deviation_of("log(c)", false));
    /* The sum is known to 1, and its terms to 1e10 or not at all. */
    const char *const priors[] = {"diffuse", "{mean: [0, 0], cov: {diag: [1e20, 1e20]}}"};
    for (size_t i = 0; i < COUNT_OF(priors); i++) {
        char yaml[512];
        snprintf(yaml, sizeof yaml,
                 "{format: 1, fields: [y], state: [a, b], signal: {b1: {diag: [1, 1]}}, samples: "
                 "{H: [1, 1], R: 1}, prior: %s, outputs: {sum: a + b}}",
                 priors[i]);
        ck_assert_double_nan(deviation_after(yaml, (const double[]){5}, false));
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("deviations");
    TEST_CASE(suite, "outputs", a_curved_output_agrees_with_monte_carlo,
              a_linear_output_is_exact_also_after_a_save,
              there_is_none_where_the_estimate_cannot_tell);
    return suite;
}
