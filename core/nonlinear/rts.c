#include "core/nonlinear/rts.h"

#include "core/reference/transition.h"

/* The next state is taken with this share of its variance as further noise. Without any, going back
 * would magnify roundings by as much as the step shrank the state. */
#define LEAST_NOISE 1e-12

struct rts_smoother {
    size_t n;
    belief smoothed; /* only its mean and A; the covariance is cov */
    double *cov;
    double *noise, *rows; /* Q's factor, and n rows of U_Q^-1 [Phi, I] */
    double *G;            /* how the mean here follows the next state */
    double *target, *product;
};

rts_smoother *rts_new(size_t n, arena *pool)
{
    rts_smoother *s = arena_alloc(pool, 1, sizeof *s);
    s->n = n;
    s->smoothed = belief_new(n, pool);
    s->cov = arena_alloc(pool, n * n, sizeof(double));
    s->noise = arena_alloc(pool, packed_size(n), sizeof(double));
    s->rows = arena_alloc(pool, 2 * n * n, sizeof(double));
    s->G = arena_alloc(pool, n * n, sizeof(double));
    s->target = arena_alloc(pool, n, sizeof(double));
    s->product = arena_alloc(pool, n * n, sizeof(double));
    return s;
}

/* Takes the mean and covariance of b, and adds its diffuse directions to those held. */
static void adopt(rts_smoother *s, const belief *b)
{
    size_t n = s->n;
    memcpy(s->smoothed.law, b->law, n * sizeof(double));
    belief_covariance(b, s->cov);
    for (size_t k = 0; k < b->rank && s->smoothed.rank < n; k++)
        memcpy(s->smoothed.A + s->smoothed.rank++ * n, b->A + k * n, n * sizeof(double));
}

void rts_begin(rts_smoother *s, const belief *filtered)
{
    s->smoothed.rank = 0;
    adopt(s, filtered);
}

/* Conditions b on the next state being its smoothed mean, and finds G on the way. */
static void condition_on_next(rts_smoother *s, belief *b, const double *step)
{
    size_t n = s->n;
    const double *Phi = step, *d = Phi + n * n, *Q = d + n;
    for (size_t i = 0; i < n; i++) {
        s->target[i] = s->smoothed.law[i] - d[i] - ud_dot(n, Phi + i * n, b->law);
        for (size_t j = 0; j < n; j++) {
            s->rows[i * 2 * n + j] = Phi[i * n + j];
            s->rows[i * 2 * n + n + j] = i == j;
            s->G[i * n + j] = 0;
        }
    }
    double *raised = memcpy(s->product, Q, packed_size(n) * sizeof *Q);
    for (size_t i = 0; i < n; i++) {
        raised[packed_at(i, i)] += LEAST_NOISE * s->cov[i * n + i];
        s->cov[i * n + i] *= 1 + LEAST_NOISE;
    }
    ud_factor(n, raised, s->noise, false);
    ud_decorrelate(n, s->noise, 2 * n, s->rows);
    for (size_t j = 0; j < n; j++) {
        const double *h = s->rows + j * 2 * n;
        belief_observe(b, h, s->noise[packed_at(j, j)], 0);
        for (size_t k = 0; k < n; k++) {
            double unexplained = h[n + k];
            for (size_t i = 0; i < n; i++)
                unexplained -= h[i] * s->G[i * n + k];
            for (size_t i = 0; i < n; i++)
                s->G[i * n + k] += b->gain[i] * unexplained;
        }
    }
    for (size_t i = 0; i < n; i++)
        b->law[i] += ud_dot(n, s->G + i * n, s->target);
}

/* P = B + G P' G', a sum of two positive terms, so nothing cancels. */
void rts_back(rts_smoother *s, belief *filtered, const double *step)
{
    size_t n = s->n;
    condition_on_next(s, filtered, step);
    transition_multiply(n, n, s->G, s->cov, s->product);
    belief_map_diffuse(&s->smoothed, s->G);
    adopt(s, filtered);
    for (size_t i = 0; i < n; i++)
        for (size_t j = i; j < n; j++) {
            s->cov[i * n + j] += ud_dot(n, s->product + i * n, s->G + j * n);
            s->cov[j * n + i] = s->cov[i * n + j];
        }
}

void rts_report(const rts_smoother *s, double *mean, double *cov)
{
    memcpy(mean, s->smoothed.law, s->n * sizeof *mean);
    memcpy(cov, s->cov, s->n * s->n * sizeof *cov);
    belief_hide_diffuse(&s->smoothed, s->n, mean, cov);
}
