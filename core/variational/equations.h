/* The model and its structured posterior, written once for training and serving. Include
 * real_double.h first to compute them, or real_taped.h to record them for differentiation. Nothing
 * here may branch on a `real`.
 *
 * There are d states and m channels. Matrices are row-major and packed to their actual size. */
#pragma once

#include <math.h>
#include <string.h>

#define MAX_D VARIATIONAL_MAX_STATES
#define MAX_M FILTERD_MAX_CHANNELS

#define MAX_POINTS (2 * MAX_D)

#define LOG_TWO_PI 1.8378770664093453
#define NOISE_RANGE 6.0    /* log R(x) stays this near its centre */
#define EVIDENCE_LIMIT 8.0 /* bounds what one large residual says about the variance */
#define LEAST_PIVOT 1e-20  /* keeps a factor finite where rounding has eaten a pivot */

/* N(mean, root root'). The root need not be triangular. */
typedef struct {
    real mean[MAX_D], root[MAX_D * MAX_D];
    real log_det; /* of the root */
} law;

/* One step of the model. */
typedef struct {
    real gap;                        /* D */
    real value[MAX_M], known[MAX_M]; /* both are zero for a missing channel, else known is one */
} observation;

/* h(x) for x = mean + root u and u ~ N(0, I), as centre + slope u + N(0, diag rest). */
typedef struct {
    real centre[2 * MAX_M], slope[2 * MAX_M * MAX_D], rest[2 * MAX_M];
} linear_fit;

/* The law of u given readings slope u + N(0, diag 1 / precision). */
typedef struct {
    real factor[MAX_D * MAX_D]; /* U, lower, with U U' = I + slope' diag(precision) slope */
    real log_det;               /* of U */
} information;

/* The backward kernel: x given the next state x' is N(mean + root U^-1 pull (x' - next), root
 * root'), with mean and root from `given`. */
typedef struct {
    law given;
    information seen;
    real next[MAX_D], pull[MAX_D * MAX_D];
} backward_kernel;

/* What a law of x says about the next reading. Rows m to 2 m of the fit are log R. */
typedef struct {
    linear_fit fit;
    real noise[MAX_M]; /* the mean of R, plus the rest of g */
} expectation;

static inline size_t states(const context *c)
{
    return c->states;
}

static inline size_t channels(const context *c)
{
    return c->channels;
}

static inline real constant(const context *c, double value)
{
    return affine(c, ZERO, 0, value);
}

/* About a for small a, and never past the limit. */
static inline real bounded(const context *c, real a, double limit)
{
    return affine(c, squash(c, affine(c, a, 1 / limit, 0)), limit, 0);
}

static inline void copy_law(const context *c, const law *from, law *to)
{
    size_t d = states(c);
    memcpy(to->mean, from->mean, d * sizeof(real));
    memcpy(to->root, from->root, d * d * sizeof(real));
    to->log_det = from->log_det;
}

/* Replaces a symmetric matrix, of which the lower triangle is read, by its lower factor. */
static inline void cholesky(const context *c, real *a, double least_pivot)
{
    size_t d = states(c);
    for (size_t i = 0; i < d; i++) {
        for (size_t j = 0; j <= i; j++) {
            real left = sub(c, a[i * d + j], dot(c, j, a + i * d, 1, a + j * d, 1));
            a[i * d + j] = j < i ? over(c, left, a[j * d + j]) : root_above(c, left, least_pivot);
        }
        for (size_t j = i + 1; j < d; j++)
            a[i * d + j] = ZERO;
    }
}

/* One logarithm for every three entries, whose product is still within a float's range. */
static inline real log_diagonal(const context *c, const real *lower)
{
    real sum = ZERO;
    for (size_t i = 0, d = states(c); i < d; i += 3) {
        real product = lower[i * d + i];
        for (size_t j = i + 1; j < i + 3 && j < d; j++)
            product = mul(c, product, lower[j * d + j]);
        sum = add(c, sum, logarithm(c, product));
    }
    return sum;
}

/* out = lower^-1 b; they may be the same array. */
static inline void solve(const context *c, const real *lower, const real *b, real *out)
{
    for (size_t i = 0, d = states(c); i < d; i++)
        out[i] = over(c, sub(c, b[i], dot(c, i, lower + i * d, 1, out, 1)), lower[i * d + i]);
}

/* x = mean + root u; x may be the law's own mean. */
static inline void locate(const context *c, const law *of, const real *u, real *x)
{
    for (size_t i = 0, d = states(c); i < d; i++)
        x[i] = add(c, of->mean[i], dot(c, d, of->root + i * d, 1, u, 1));
}

static inline void prior(const context *c, law *out)
{
    out->log_det = ZERO;
    for (size_t i = 0, d = states(c); i < d; i++) {
        size_t row = c->model->prior_root + variational_triangle(i);
        out->mean[i] = weight(c, c->model->prior_mean + i);
        for (size_t j = 0; j < d; j++)
            out->root[i * d + j] = j <= i ? weight(c, row + j) : ZERO;
        out->log_det = add(c, out->log_det, out->root[i * d + i]);
        out->root[i * d + i] = exponential(c, out->root[i * d + i]);
    }
}

/* f(x), for count <= MAX_POINTS rows of x. */
static inline void advance(const context *c, size_t count, const real *x, real gap, real *out)
{
    size_t d = states(c);
    real in[MAX_POINTS * (MAX_D + 1)], excess = affine(c, gap, 1, -1);
    for (size_t p = 0; p < count; p++)
        for (size_t i = 0; i <= d; i++)
            in[p * (d + 1) + i] = i < d ? x[p * d + i] : excess;
    apply(c, VARIATIONAL_DRIFT, count, in, out);
    for (size_t i = 0; i < d; i++) {
        real stride = affine(c, gap, c->model->pace[i], 0);
        for (size_t p = 0; p < count; p++)
            out[p * d + i] = add(c, x[p * d + i], mul(c, stride, out[p * d + i]));
    }
}

/* D Q[i] */
static inline real diffusion(const context *c, size_t i, real gap)
{
    double floor = VARIATIONAL_Q_FLOOR * c->model->pace[i] * c->model->pace[i];
    real variance = exponential(c, affine(c, weight(c, c->model->lq + i), 2, 0));
    return mul(c, gap, affine(c, variance, 1, floor));
}

/* R(x), for count rows of x. */
static inline void reading_noise(const context *c, size_t count, const real *x, real *out)
{
    size_t m = channels(c);
    bool varies = c->model->nets[VARIATIONAL_NOISE].outputs;
    if (varies)
        apply(c, VARIATIONAL_NOISE, count, x, out);
    for (size_t k = 0; k < m; k++) {
        real centre = affine(c, weight(c, c->model->lr + k), 2, 0);
        for (size_t i = k; i < count * m; i += m)
            out[i] = varies ? add(c, centre,
                                  affine(c, squash(c, affine(c, out[i], 2 / NOISE_RANGE, 0)),
                                         NOISE_RANGE, 0))
                            : centre;
        for (size_t i = k; i < count * m; i += m)
            out[i] = affine(c, exponential(c, out[i]), 1, c->model->units.floor[k]);
    }
}

/* Rows 2 j and 2 j + 1 are mean +- sqrt(d) root[:, j]: the cubature rule of degree three. */
static inline void sigma_points(const context *c, const law *of, real *points)
{
    size_t d = states(c);
    for (size_t j = 0; j < d; j++)
        for (size_t i = 0; i < d; i++) {
            real reach = affine(c, of->root[i * d + j], sqrt((double)d), 0);
            points[2 * j * d + i] = add(c, of->mean[i], reach);
            points[(2 * j + 1) * d + i] = sub(c, of->mean[i], reach);
        }
}

/* Fills in `rows` rows of a fit, from `first` on, given h at each sigma point. */
static inline void fit_rows(const context *c, const real *h, size_t first, size_t rows,
                            linear_fit *fit)
{
    size_t d = states(c);
    double n = (double)d;
    for (size_t k = 0; k < rows; k++) {
        real pairs[MAX_D], total = ZERO;
        for (size_t j = 0; j < d; j++) {
            real above = h[2 * j * rows + k], below = h[(2 * j + 1) * rows + k];
            pairs[j] = add(c, above, below);
            total = add(c, total, pairs[j]);
            fit->slope[(first + k) * d + j] = affine(c, sub(c, above, below), 0.5 / sqrt(n), 0);
        }
        total = affine(c, total, 1 / n, 0);
        for (size_t j = 0; j < d; j++)
            pairs[j] = sub(c, pairs[j], total);
        fit->centre[first + k] = affine(c, total, 0.5, 0);
        fit->rest[first + k] = affine(c, dot(c, d, pairs, 1, pairs, 1), 0.25 / n, 0);
    }
}

/* pull, d x rows, becomes slope' diag(precision). */
static inline void inform(const context *c, size_t rows, const real *slope, const real *precision,
                          real *pull, information *out)
{
    size_t d = states(c);
    for (size_t i = 0; i < d; i++) {
        for (size_t k = 0; k < rows; k++)
            pull[i * rows + k] = mul(c, slope[k * d + i], precision[k]);
        for (size_t j = 0; j <= i; j++)
            out->factor[i * d + j] = dot(c, rows, pull + i * rows, 1, slope + j, d);
        out->factor[i * d + i] = affine(c, out->factor[i * d + i], 1, 1);
    }
    cholesky(c, out->factor, 1); /* no pivot of I plus a covariance is smaller */
    out->log_det = log_diagonal(c, out->factor);
}

/* root = root U^-T */
static inline void narrow(const context *c, const information *seen, law *x)
{
    for (size_t i = 0, d = states(c); i < d; i++)
        solve(c, seen->factor, x->root + i * d, x->root + i * d);
    x->log_det = sub(c, x->log_det, seen->log_det);
}

/* u = U^-1 pull error: the move of the mean, in units of the narrowed root. */
static inline void weigh(const context *c, const information *seen, size_t rows, const real *pull,
                         const real *error, real *u)
{
    for (size_t i = 0; i < states(c); i++)
        u[i] = dot(c, rows, pull + i * rows, 1, error, 1);
    solve(c, seen->factor, u, u);
}

/* Moves x over one gap. The kernel that leads back is optional. */
static inline void predict(const context *c, real gap, law *x, backward_kernel *back)
{
    size_t d = states(c);
    real points[MAX_POINTS * MAX_D], moved[MAX_POINTS * MAX_D], variance[MAX_D];
    linear_fit fit;
    sigma_points(c, x, points);
    advance(c, 2 * d, points, gap, moved);
    fit_rows(c, moved, 0, d, &fit);
    for (size_t i = 0; i < d; i++)
        variance[i] = add(c, diffusion(c, i, gap), fit.rest[i]);

    if (back) {
        real precision[MAX_D], one = constant(c, 1);
        for (size_t i = 0; i < d; i++)
            precision[i] = over(c, one, variance[i]);
        inform(c, d, fit.slope, precision, back->pull, &back->seen);
        copy_law(c, x, &back->given);
        narrow(c, &back->seen, &back->given);
        memcpy(back->next, fit.centre, d * sizeof(real));
    }
    for (size_t i = 0; i < d; i++) {
        x->mean[i] = fit.centre[i];
        for (size_t j = 0; j <= i; j++)
            x->root[i * d + j] = dot(c, d, fit.slope + i * d, 1, fit.slope + j * d, 1);
        x->root[i * d + i] = add(c, x->root[i * d + i], variance[i]);
    }
    cholesky(c, x->root, LEAST_PIVOT);
    x->log_det = log_diagonal(c, x->root);
}

/* The law of x given that the next state is `next`. */
static inline void step_back(const context *c, const backward_kernel *back, const real *next,
                             law *out)
{
    size_t d = states(c);
    real error[MAX_D], u[MAX_D];
    for (size_t i = 0; i < d; i++)
        error[i] = sub(c, next[i], back->next[i]);
    weigh(c, &back->seen, d, back->pull, error, u);
    copy_law(c, &back->given, out);
    locate(c, out, u, out->mean);
}

/* The law of g(x), in the fit's first m rows. */
static inline void denoise(const context *c, const real *points, linear_fit *fit)
{
    real h[MAX_POINTS * MAX_M];
    apply(c, VARIATIONAL_EMISSION, 2 * states(c), points, h);
    fit_rows(c, h, 0, channels(c), fit);
}

static inline void expect(const context *c, const law *x, expectation *out)
{
    size_t d = states(c), m = channels(c);
    real points[MAX_POINTS * MAX_D], h[MAX_POINTS * MAX_M];
    sigma_points(c, x, points);
    denoise(c, points, &out->fit);
    if (!c->model->nets[VARIATIONAL_NOISE].outputs) { /* a constant R says nothing about x */
        reading_noise(c, 1, x->mean, out->noise);
        for (size_t i = m * d; i < 2 * m * d; i++)
            out->fit.slope[i] = ZERO;
        return;
    }
    reading_noise(c, 2 * d, points, h);
    for (size_t k = 0; k < m; k++) {
        real total = ZERO;
        for (size_t p = 0; p < 2 * d; p++) {
            total = add(c, total, h[p * m + k]);
            h[p * m + k] = logarithm(c, h[p * m + k]);
        }
        out->noise[k] = add(c, affine(c, total, 0.5 / (double)d, 0), out->fit.rest[k]);
    }
    fit_rows(c, h, m, m, &out->fit);
}

/* The predicted variance of channel k. */
static inline real spread(const context *c, const expectation *next, size_t k)
{
    const real *slope = next->fit.slope + k * states(c);
    return add(c, dot(c, states(c), slope, 1, slope, 1), next->noise[k]);
}

/* Conditions x on a reading. Each channel counts twice: its residual measures g(x), with the
 * precision scaled by trust, and its squared residual measures log R(x), with Fisher's information
 * of one half. */
static inline void correct(const context *c, const expectation *next, const observation *y,
                           const real *trust, law *x)
{
    size_t m = channels(c);
    real error[2 * MAX_M], precision[2 * MAX_M], pull[2 * MAX_M * MAX_D], u[MAX_D];
    for (size_t k = 0; k < m; k++) {
        error[k] = sub(c, y->value[k], next->fit.centre[k]);
        precision[k] = over(c, trust[k], next->noise[k]);
        real squared = over(c, mul(c, error[k], error[k]), spread(c, next, k));
        error[m + k] = bounded(c, affine(c, squared, 1, -1), EVIDENCE_LIMIT);
        precision[m + k] = affine(c, y->known[k], 0.5, 0);
    }
    information seen;
    inform(c, 2 * m, next->fit.slope, precision, pull, &seen);
    weigh(c, &seen, 2 * m, pull, error, u);
    narrow(c, &seen, x);
    locate(c, x, u, x->mean);
}
