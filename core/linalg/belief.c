#include "core/linalg/belief.h"

#include "core/linalg/ud.h"

belief belief_new(size_t n, arena *pool)
{
    return (belief){
        .n = n,
        .law = arena_alloc(pool, n + packed_size(n), sizeof(double)),
        .A = arena_alloc(pool, n * n, sizeof(double)),
        .gain = arena_alloc(pool, n, sizeof(double)),
        .work =
            arena_alloc(pool, n * n + 2 * packed_size(n) + UD_PROPAGATE_WORK(n), sizeof(double)),
    };
}

bool belief_set(belief *b, size_t count, const double *mean, const double *cov)
{
    size_t n = b->n;
    double *full = b->work, *packed = full + n * n;
    memset(full, 0, n * n * sizeof *full);
    memset(b->law, 0, n * sizeof *b->law);
    b->rank = 0;
    for (size_t i = 0; i < count; i++) {
        b->law[i] = mean[i];
        if (cov[i * count + i] == INFINITY) {
            double *column = memset(b->A + b->rank++ * n, 0, n * sizeof *b->A);
            column[i] = 1;
            continue;
        }
        for (size_t j = 0; j < count; j++)
            full[i * n + j] = cov[j * count + j] == INFINITY ? 0 : cov[i * count + j];
    }
    bool lopsided = ud_pack(n, full, packed);
    return !ud_factor(n, packed, b->law + n, true) && !lopsided;
}

/* h'a, or 0 if its terms cancel. */
static double dot_or_zero(size_t n, const double *h, const double *a)
{
    double sum = 0, terms = 0;
    for (size_t i = 0; i < n; i++) {
        sum += h[i] * a[i];
        terms += fabs(h[i] * a[i]);
    }
    return fabs(sum) > UD_CANCELLED * terms ? sum : 0;
}

/* Drops columns of zeros, and rescales the others by powers of two so that they stay in range. */
static void tidy_columns(belief *b)
{
    size_t n = b->n, kept = 0;
    for (size_t k = 0; k < b->rank; k++) {
        double largest = 0;
        for (size_t i = 0; i < n; i++)
            largest = fmax(largest, fabs(b->A[k * n + i]));
        if (largest == 0)
            continue;
        for (size_t i = 0; i < n; i++)
            b->A[kept * n + i] = scalbn(b->A[k * n + i], -ilogb(largest));
        kept++;
    }
    b->rank = kept;
}

void belief_map_diffuse(belief *b, const double *M)
{
    size_t n = b->n;
    for (size_t k = 0; k < b->rank; k++) {
        for (size_t i = 0; i < n; i++)
            b->work[i] = dot_or_zero(n, M + i * n, b->A + k * n);
        memcpy(b->A + k * n, b->work, n * sizeof *b->A);
    }
    tidy_columns(b);
}

/* The column that h sees most of, or rank if it sees none. */
static size_t pivot_for(const belief *b, const double *h)
{
    size_t pivot = b->rank;
    double largest = 0;
    for (size_t k = 0; k < b->rank; k++) {
        double seen = fabs(dot_or_zero(b->n, h, b->A + k * b->n));
        if (seen > largest) {
            largest = seen;
            pivot = k;
        }
    }
    return pivot;
}

bool belief_is_diffuse_along(const belief *b, const double *h)
{
    return pivot_for(b, h) < b->rank;
}

/* The reading fixes one entry of delta and says nothing else. With a its column and K = a / h'a:
 * P <- (I - K h') P (I - K h')' + K r K', and the other columns lose what h sees of them. */
static void spend_column(belief *b, size_t pivot, const double *h, double r)
{
    size_t n = b->n;
    double *K = b->gain, *keep = b->work, *packed = keep + n * n, *noise = packed + packed_size(n);
    double seen = dot_or_zero(n, h, b->A + pivot * n);
    for (size_t i = 0; i < n; i++)
        K[i] = b->A[pivot * n + i] / seen;
    for (size_t k = 0; k < b->rank; k++) {
        double *column = b->A + k * n, share = dot_or_zero(n, h, column);
        for (size_t i = 0; i < n; i++)
            column[i] = k == pivot ? 0 : ud_cancel(column[i], K[i] * share);
    }
    tidy_columns(b);

    for (size_t i = 0; i < n; i++)
        for (size_t j = 0; j < n; j++) {
            keep[i * n + j] = ud_cancel(i == j, K[i] * h[j]);
            packed[packed_either(i, j)] = K[i] * K[j] * r;
        }
    ud_factor(n, packed, noise, false);
    ud_propagate(n, b->law + n, keep, noise, noise + packed_size(n));
}

double belief_observe(belief *b, const double *h, double r, double v)
{
    size_t pivot = pivot_for(b, h);
    double s = INFINITY, inverse;
    if (pivot < b->rank)
        spend_column(b, pivot, h, r);
    else
        s = ud_observe(b->n, b->law + b->n, h, r, r == 0 ? UD_EXACT : UD_ANY, b->gain, &inverse,
                       b->work);
    for (size_t i = 0; i < b->n; i++)
        b->law[i] += b->gain[i] * v;
    return s;
}

void belief_covariance(const belief *b, double *cov)
{
    ud_expand(b->n, b->n, b->law + b->n, cov, b->work);
}

static void hide(size_t count, size_t i, double *mean, double *cov)
{
    mean[i] = NAN;
    for (size_t j = 0; j < count; j++)
        cov[i * count + j] = cov[j * count + i] = NAN;
}

void belief_hide_diffuse(const belief *b, size_t count, double *mean, double *cov)
{
    for (size_t k = 0; k < b->rank; k++)
        for (size_t i = 0; i < count; i++)
            if (b->A[k * b->n + i] != 0)
                hide(count, i, mean, cov);
}

void belief_project(const belief *b, size_t rows, const double *H, double *mean, double *cov)
{
    size_t n = b->n;
    const double *ud = b->law + n;
    double *f = b->work, *g = f + n;
    for (size_t i = 0; i < rows; i++) {
        mean[i] = ud_dot(n, H + i * n, b->law);
        ud_project(n, ud, H + i * n, f);
        for (size_t k = 0; k < n; k++)
            f[k] *= ud[packed_at(k, k)];
        for (size_t j = 0; j <= i; j++) {
            ud_project(n, ud, H + j * n, g);
            cov[i * rows + j] = cov[j * rows + i] = ud_dot(n, f, g);
        }
    }
    for (size_t i = 0; i < rows; i++)
        if (belief_is_diffuse_along(b, H + i * n))
            hide(rows, i, mean, cov);
}

void belief_add_noise(rng *random, size_t n, const double *ud, double *x)
{
    for (size_t j = 0; j < n; j++) {
        double draw = ud[packed_at(j, j)] > 0 ? sqrt(ud[packed_at(j, j)]) * rng_normal(random) : 0;
        x[j] += draw;
        for (size_t i = 0; i < j; i++)
            x[i] += ud[packed_at(i, j)] * draw;
    }
}

void belief_shift_variances(size_t n, const double *cov, const double *h, double v, double *added)
{
    double seen = 0;
    for (size_t i = 0; i < n; i++)
        seen += h[i] * h[i] * cov[i * n + i];
    for (size_t i = 0; i < n; i++) {
        bool shared = h[i] != 0 || ud_dot(n, cov + i * n, h) != 0;
        added[i] = seen > 0 && shared ? v * v / seen * cov[i * n + i]
                   : h[i] != 0        ? (v / h[i]) * (v / h[i])
                                      : 0;
    }
}
