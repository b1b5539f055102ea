#include "core/learn/soap.h"

#include <cblas.h>
#include <lapacke.h>
#include <math.h>
#include <string.h>

#include "core/base/arena.h"

#define BETA1 0.95F
#define BETA2 0.99F
#define COVARIANCE_MEMORY 0.97F
#define COVARIANCE_EVERY 4 /* steps; the covariances move slowly, and cost two products */
#define BASIS_EVERY 200    /* steps, once they have settled: a basis costs several steps */
#define LARGEST_BASIS 400  /* a longer side is left unrotated, as in plain Adam */
#define FLOOR 1e-20F       /* under the square root: keeps a weight with no gradient still */

typedef struct {
    size_t size, stride;
    float *covariance;
    float *basis, *inverse; /* eigenvectors in columns, and in rows; NULL if not rotated */
} side;

struct soap {
    const nn_kernels *kernels;
    side rows, columns;
    size_t steps, next_basis;
    float *first, *second; /* Adam's moments, in the rotated coordinates */
    float *rotated, *half, *change, *fresh;
    arena *pool;
};

static side side_new(arena *pool, size_t size)
{
    side s = {.size = size, .stride = nn_padded(size)};
    if (size < 2 || size > LARGEST_BASIS)
        return s;
    s.covariance = arena_alloc(pool, size * s.stride, sizeof(float));
    s.basis = arena_alloc(pool, size * s.stride, sizeof(float));
    s.inverse = arena_alloc(pool, size * s.stride, sizeof(float));
    for (size_t i = 0; i < size; i++)
        s.basis[i * s.stride + i] = s.inverse[i * s.stride + i] = 1;
    return s;
}

soap *soap_new(size_t rows, size_t columns)
{
    arena *pool = arena_new();
    soap *o = arena_alloc(pool, 1, sizeof *o);
    *o = (soap){.kernels = CPU_SELECT(nn_kernels, cpu_best()), .pool = pool};
    o->rows = side_new(pool, rows);
    o->columns = side_new(pool, columns);
    float **matrices[] = {&o->first, &o->second, &o->rotated, &o->half};
    for (size_t i = 0; i < 4; i++)
        *matrices[i] = arena_alloc(pool, rows * o->columns.stride, sizeof(float));
    size_t longest = rows > columns ? rows : columns;
    longest = nn_padded(longest < LARGEST_BASIS ? longest : LARGEST_BASIS);
    o->change = arena_alloc(pool, longest * longest, sizeof(float));
    o->fresh = arena_alloc(pool, longest * longest, sizeof(float));
    return o;
}

void soap_free(soap *optimiser)
{
    if (optimiser)
        arena_free(optimiser->pool);
}

/* out = left' in right; either may be NULL for the identity. out may be in. */
static void rotate(soap *o, const float *left, const float *in, const float *right, float *out)
{
    size_t rows = o->rows.size, width = o->columns.stride, bytes = rows * width * sizeof(float);
    if (right)
        o->kernels->product(rows, o->columns.size, width, nn_rows(in, width),
                            nn_plain(right, width), NULL, o->half, width);
    else
        memcpy(o->half, in, bytes);
    if (left)
        o->kernels->product(rows, rows, width, nn_transposed(left, o->rows.stride),
                            nn_plain(o->half, width), NULL, out, width);
    else
        memcpy(out, o->half, bytes);
}

/* Takes the covariance's eigenvectors as the basis, and carries both moments over to it. */
static void renew(soap *o, side *s)
{
    float values[LARGEST_BASIS];
    size_t n = s->size, stride = s->stride;
    bool left = s == &o->rows;
    if (!s->basis)
        return;
    memcpy(o->fresh, s->covariance, n * stride * sizeof(float));
    if (LAPACKE_ssyevd(LAPACK_COL_MAJOR, 'V', 'L', (int)n, o->fresh, (int)stride, values) != 0)
        return;
    for (size_t i = 0; i < n; i++)
        for (size_t j = 0; j < n; j++)
            s->basis[i * stride + j] = o->fresh[j * stride + i];
    o->kernels->product(n, n, stride, nn_rows(s->inverse, stride), nn_plain(s->basis, stride), NULL,
                        o->change, stride);
    memcpy(s->inverse, o->fresh, n * stride * sizeof(float));
    rotate(o, left ? o->change : NULL, o->first, left ? NULL : o->change, o->first);
    o->kernels->multiply(n * stride, o->change, o->change, o->change);
    rotate(o, left ? o->change : NULL, o->second, left ? NULL : o->change, o->second);
}

static void follow_covariances(soap *o, const float *gradient)
{
    int rows = (int)o->rows.size, columns = (int)o->columns.size, width = (int)o->columns.stride;
    if (o->rows.basis)
        cblas_ssyrk(CblasRowMajor, CblasUpper, CblasNoTrans, rows, columns, 1, gradient, width,
                    COVARIANCE_MEMORY, o->rows.covariance, (int)o->rows.stride);
    if (o->columns.basis)
        cblas_ssyrk(CblasRowMajor, CblasUpper, CblasTrans, columns, rows, 1, gradient, width,
                    COVARIANCE_MEMORY, o->columns.covariance, width);
}

/* Turns a panel of the gradient into its step. */
static void adam_panel(float *restrict g, float *restrict first, float *restrict second, float rate)
{
    for (size_t j = 0; j < NN_PANEL; j++) {
        first[j] = BETA1 * first[j] + (1 - BETA1) * g[j];
        second[j] = BETA2 * second[j] + (1 - BETA2) * (g[j] * g[j] + FLOOR);
        g[j] = rate * first[j] / sqrtf(second[j]);
    }
}

static void subtract_panel(float *restrict weights, const float *restrict step)
{
    for (size_t j = 0; j < NN_PANEL; j++)
        weights[j] -= step[j];
}

void soap_step(soap *o, float *weights, const float *gradient, double rate)
{
    size_t count = o->rows.size * o->columns.stride;
    if (o->steps % COVARIANCE_EVERY == 0)
        follow_covariances(o, gradient);
    if (o->steps == o->next_basis) {
        renew(o, &o->rows);
        renew(o, &o->columns);
        size_t wait = COVARIANCE_EVERY + o->steps / 4;
        o->next_basis += wait < BASIS_EVERY ? wait : BASIS_EVERY;
    }
    double steps = (double)++o->steps;
    rate *= sqrt(1 - pow(BETA2, steps)) / (1 - pow(BETA1, steps));

    rotate(o, o->rows.basis, gradient, o->columns.basis, o->rotated);
    for (size_t i = 0; i < count; i += NN_PANEL)
        adam_panel(o->rotated + i, o->first + i, o->second + i, (float)rate);
    rotate(o, o->rows.inverse, o->rotated, o->columns.inverse, o->rotated);
    for (size_t i = 0; i < count; i += NN_PANEL)
        subtract_panel(weights + i, o->rotated + i);
}
