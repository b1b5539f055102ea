/* W2 and the lanes' logarithm, against LAPACK and libm. */

#include <lapacke.h>

#include "core/base/rng.h"
#include "core/linalg/gaussian.h"
#include "core/linalg/ud.h"
#include "tests/unit/harness.h"

enum {
    MAX = 6
};

static void random_covariance(rng *random, size_t n, size_t rank, double *cov)
{
    double root[MAX * MAX] = {0};
    for (size_t i = 0; i < n * rank; i++)
        root[i] = rng_normal(random);
    for (size_t i = 0; i < n; i++)
        for (size_t j = 0; j < n; j++)
            cov[i * n + j] = ud_dot(rank, root + i * rank, root + j * rank);
}

/* The overlap term is the sum of the roots of the eigenvalues of A B. */
static double w2_by_eigenvalues(size_t n, const double *A, const double *B, double apart)
{
    double product[MAX * MAX], real[MAX], imaginary[MAX], square = apart * apart;
    for (size_t i = 0; i < n; i++)
        for (size_t j = 0; j < n; j++)
            product[i * n + j] = ud_dot(n, A + i * n, B + j * n);
    int size = (int)n;
    ck_assert_int_eq(LAPACKE_dgeev(LAPACK_ROW_MAJOR, 'N', 'N', size, product, size, real, imaginary,
                                   NULL, size, NULL, size),
                     0);
    for (size_t i = 0; i < n; i++)
        square += A[i * n + i] + B[i * n + i] - 2 * sqrt(fmax(real[i], 0));
    return sqrt(square);
}

START_TEST(w2_matches_eigenvalues)
{
    rng random = rng_new(1, 0);
    for (int trial = 0; trial < 300; trial++) {
        size_t n = 1 + rng_below(&random, MAX);
        double A[MAX * MAX], B[MAX * MAX], here[MAX] = {0}, there[MAX] = {0.7},
                                           work[GAUSSIAN_W2_WORK(MAX)];
        random_covariance(&random, n, 1 + rng_below(&random, MAX), A);
        random_covariance(&random, n, MAX, B);
        ck_assert_double_eq_tol(gaussian_w2(n, here, A, there, B, work),
                                w2_by_eigenvalues(n, A, B, 0.7), 1e-5);
        ck_assert_double_le(gaussian_w2(n, here, B, here, B, work), 1e-6);
        A[0] = NAN;
        ck_assert_double_nan(gaussian_w2(n, here, A, there, B, work));
    }
}
END_TEST

START_TEST(the_logarithm_matches_libm)
{
    rng random = rng_new(2, 0);
    for (int trial = 0; trial < 2000; trial++) {
        double x = exp(rng_normal(&random) * (trial % 2 ? 100 : 0.5)),
               expected = log(x) + 3 * M_LN2;
        ck_assert_double_eq_tol(lane_log(x, 3), expected, 1e-15 * (1 + fabs(expected)));
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("gaussian");
    TEST_CASE(suite, "numbers", w2_matches_eigenvalues, the_logarithm_matches_libm);
    return suite;
}
