#include "core/linalg/gaussian.h"

#include "core/linalg/ud.h"

/* Jacobi's method converges quadratically; this only ends it if rounding keeps it going. */
enum {
    MAX_SWEEPS = 30
};

/* Rotates two rows until they are orthogonal. False if they were. */
static bool rotate(size_t n, double *a, double *b)
{
    double aa = ud_dot(n, a, a), bb = ud_dot(n, b, b), ab = ud_dot(n, a, b);
    if (!(fabs(ab) > 1e-9 * sqrt(aa) * sqrt(bb))) /* singular values then err by its square */
        return false;
    double zeta = (bb - aa) / (2 * ab);
    double t = copysign(1, zeta) / (fabs(zeta) + sqrt(1 + zeta * zeta));
    double c = 1 / sqrt(1 + t * t), s = c * t;
    for (size_t k = 0; k < n; k++) {
        double x = a[k], y = b[k];
        a[k] = c * x - s * y;
        b[k] = s * x + c * y;
    }
    return true;
}

/* The sum of A's singular values, by one-sided Jacobi. Overwrites A. */
static double nuclear_norm(size_t n, double *A)
{
    bool moved = true;
    for (int sweep = 0; moved && sweep < MAX_SWEEPS; sweep++) {
        moved = false;
        for (size_t i = 0; i < n; i++)
            for (size_t j = i + 1; j < n; j++)
                moved |= rotate(n, A + i * n, A + j * n);
    }
    double sum = 0;
    for (size_t i = 0; i < n; i++)
        sum += sqrt(ud_dot(n, A + i * n, A + i * n));
    return sum;
}

void gaussian_root(size_t n, const double *cov, double *S, double *scratch)
{
    ud_pack(n, cov, scratch);
    ud_factor(n, scratch, S, false);
    for (size_t j = 0; j < n; j++) {
        double *column = S + packed_size(j);
        column[j] = sqrt(column[j]);
        for (size_t i = 0; i < j; i++)
            column[i] *= column[j];
    }
}

/* tr (A^1/2 B A^1/2)^1/2, which is the nuclear norm of Sa' Sb. */
static double overlap(size_t n, const double *A, const double *B, double *work)
{
    if (n == 2) {
        double product = A[0] * B[0] + 2 * A[1] * B[1] + A[3] * B[3];
        double det_a = fmax(A[0] * A[3] - A[1] * A[1], 0);
        double det_b = fmax(B[0] * B[3] - B[1] * B[1], 0);
        return sqrt(fmax(product + 2 * sqrt(det_a) * sqrt(det_b), 0));
    }
    double *product = work, *Sa = work + n * n, *Sb = Sa + n * n;
    gaussian_root(n, A, Sa, product);
    gaussian_root(n, B, Sb, product);
    for (size_t i = 0; i < n; i++)
        for (size_t j = 0; j < n; j++)
            product[i * n + j] =
                ud_dot((i < j ? i : j) + 1, Sa + packed_size(i), Sb + packed_size(j));
    return nuclear_norm(n, product);
}

double gaussian_w2(size_t n, const double *mean1, const double *cov1, const double *mean2,
                   const double *cov2, double *work)
{
    if (n == 1) {
        double moved = mean1[0] - mean2[0], spread = sqrt(cov1[0]) - sqrt(cov2[0]);
        double squared = moved * moved + spread * spread;
        return isnan(squared) ? NAN : sqrt(squared);
    }
    double apart = 0, traces = 0;
    for (size_t i = 0; i < n; i++) {
        apart += (mean1[i] - mean2[i]) * (mean1[i] - mean2[i]);
        traces += cov1[i * n + i] + cov2[i * n + i];
    }
    if (isnan(apart + traces))
        return NAN;
    return sqrt(apart + fmax(traces - 2 * overlap(n, cov1, cov2, work), 0));
}
