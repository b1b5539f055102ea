/* The optimiser and the search for seasons, on problems whose answers are known in closed form. */
#include "core/fit/maximise.h"

#include <math.h>

#include "core/base/rng.h"
#include "core/fit/season.h"
#include "tests/unit/harness.h"

#define SAMPLE 400.0
#define TOLERANCE 1e-6

static const double free_below[] = {-INFINITY, -INFINITY}, free_above[] = {INFINITY, INFINITY};

typedef struct {
    double (*loglik)(void *context, const double *x);
    void *context;
} surface;

static void evaluate(void *context, const double *points, size_t count, double *out)
{
    const surface *f = context;
    for (size_t k = 0; k < count; k++)
        out[k] = f->loglik(f->context, points + 2 * k);
}

/* Of two parameters. The search must converge. */
static void solve(surface f, const double *min, const double *max, double *x, double *se)
{
    maximise_problem problem = {.size = 2,
                                .min = min,
                                .max = max,
                                .loglik = evaluate,
                                .context = &f,
                                .tolerance = TOLERANCE,
                                .scan = MAXIMISE_SCAN_ALL,
                                .far_gain = SAMPLE,
                                .restarts = 2};
    double spread[2], covariance[4];
    ck_assert_double_lt(maximise(&problem, x, spread, covariance), TOLERANCE);
    se[0] = sqrt(covariance[0]);
    se[1] = sqrt(covariance[3]);
}

/* Of a normal sample with mean 1000 u and variance 4 u^2, in x = (mean, variance). */
static double normal_sample(void *unit, const double *x)
{
    double u = *(double *)unit, miss = x[0] - 1000 * u;
    return x[1] > 0 ? -SAMPLE / 2 * (log(x[1] / (u * u)) + (4 * u * u + miss * miss) / x[1])
                    : -INFINITY;
}

START_TEST(any_units_and_a_poor_start_give_the_textbook_estimates)
{
    for (int power = -12; power <= 12; power += 6)
        for (int wrong = -24; wrong <= 24; wrong += 4) {
            double u = pow(10, power), x[] = {900 * u, pow(10, wrong) * u * u}, se[2];
            solve((surface){normal_sample, &u}, (double[]){-INFINITY, 0}, free_above, x, se);
            ck_assert_double_eq_tol(x[0] / u, 1000, 1e-3);
            ck_assert_double_eq_tol(x[1] / u / u, 4, 1e-3);
            ck_assert_double_eq_tol(se[0] / u, sqrt(4 / SAMPLE), 1e-3);
            ck_assert_double_eq_tol(se[1] / u / u, 4 * sqrt(2 / SAMPLE), 1e-3);
        }
}
END_TEST

/* A Gaussian about (1, 2) with unit variances and correlation 0.9. */
static double correlated(void *context, const double *x)
{
    (void)context;
    double a = x[0] - 1, b = x[1] - 2;
    return -(a * a - 1.8 * a * b + b * b) / (2 * 0.19);
}

START_TEST(standard_errors_allow_for_correlation)
{
    double x[] = {0, 0}, se[2]; /* the second starts on its bound */
    solve((surface){correlated, NULL}, (double[]){-INFINITY, 0}, (double[]){INFINITY, 50}, x, se);
    for (int i = 0; i < 2; i++) {
        ck_assert_double_eq_tol(x[i], i + 1, 5e-3);
        ck_assert_double_eq_tol(se[i], 1, 1e-2);
    }
}
END_TEST

START_TEST(a_bound_holds_and_has_no_standard_error)
{
    /* With the second held at b, the first is 1 + 0.9 (b - 2), with variance 0.19. */
    const double min[][2] = {{-INFINITY, 3}, {-INFINITY, -INFINITY}, {-INFINITY, -1}};
    const double max[][2] = {{INFINITY, INFINITY}, {INFINITY, 1}, {INFINITY, 1}};
    const double start[] = {10, -5, -0.9}, bound[] = {3, 1, 1};
    for (int i = 0; i < 3; i++) {
        double x[] = {0, start[i]}, se[2];
        solve((surface){correlated, NULL}, min[i], max[i], x, se);
        ck_assert_double_eq(x[1], bound[i]);
        ck_assert_double_nan(se[1]);
        ck_assert_double_eq_tol(x[0], 1 + 0.9 * (bound[i] - 2), 5e-3);
        ck_assert_double_eq_tol(se[0], sqrt(0.19), 5e-3);
    }
}
END_TEST

static double only_the_sum(void *context, const double *x)
{
    (void)context;
    return -50 * pow(x[0] + x[1] - 3, 2);
}

START_TEST(a_ridge_has_no_standard_errors)
{
    double x[] = {1, 1}, se[2];
    solve((surface){only_the_sum, NULL}, free_below, free_above, x, se);
    ck_assert_double_eq_tol(x[0] + x[1], 3, 1e-3);
    ck_assert_double_nan(se[0]);
    ck_assert_double_nan(se[1]);
}
END_TEST

START_TEST(a_season_is_found_by_its_fundamental_and_noise_has_none)
{
    enum {
        COUNT = 1500
    };
    static int64_t t[COUNT];
    static double noise[COUNT], cycle[COUNT];
    rng random = rng_new(5, 0);
    for (int i = 1; i < COUNT; i++) {
        t[i] = t[i - 1] + (int64_t)(1e9 * rng_exponential(&random));
        double angle = 2 * M_PI * (double)t[i] / 37e9;
        noise[i] = rng_normal(&random);
        cycle[i] = noise[i] + 0.3 * sin(angle) + 0.6 * cos(2 * angle);
    }
    season found[SEASON_MAX_FOUND];
    ck_assert_uint_eq(season_find(t, noise, COUNT, found), 0);
    ck_assert_uint_eq(season_find(t, cycle, COUNT, found), 1);
    ck_assert_double_eq_tol(found[0].period, 37e9, 0.2e9);
    ck_assert_uint_eq(found[0].harmonics, 3);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("maximise");
    TEST_CASE(suite, "maximise", any_units_and_a_poor_start_give_the_textbook_estimates,
              standard_errors_allow_for_correlation, a_bound_holds_and_has_no_standard_error,
              a_ridge_has_no_standard_errors);
    TEST_CASE(suite, "season", a_season_is_found_by_its_fundamental_and_noise_has_none);
    return suite;
}
