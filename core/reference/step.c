#include "core/reference/step.h"

#include "core/reference/transition.h"

/* A wide series covers 2^-this of the system's time scale, and doublings the rest. */
#define SERIES_REACH 6

/* A wide series for a Phi with more entries than this takes tenths of a second, so it is summed
 * only where the gap is over 2^ORDINARY_GAP times longer or shorter than the system's time scale,
 * or the step multiplies a state by more than that. */
#define DENSE 256
#define ORDINARY_GAP 6

stepper stepper_new(const reference_system *sys, arena *pool)
{
    size_t size = system_step_size(sys->n);
    stepper s = {.sys = sys,
                 .given = arena_alloc(pool, 1 + sys->h0, sizeof(double)),
                 .step = arena_alloc(pool, size, sizeof(double)),
                 .noise = arena_alloc(pool, packed_size(sys->n), sizeof(double)),
                 .work = arena_alloc(pool, 4 * size, sizeof(double))};
    s.given[0] = NAN;
    return s;
}

void stepper_free(stepper *s)
{
    wide_pool_free(&s->pools[0]);
    wide_pool_free(&s->pools[1]);
}

void stepper_find(stepper *s, const double *coefficients, double dt)
{
    const reference_system *sys = s->sys;
    size_t n = sys->n, size = sys->h0 * sizeof(double);
    dt = sys->steps ? 1 : dt;
    if (s->given[0] == dt && !memcmp(s->given + 1, coefficients, size))
        return;
    s->given[0] = dt;
    memcpy(s->given + 1, coefficients, size);
    wide_pool_reset(&s->pools[0], 0);
    wide_pool_reset(&s->pools[1], 0);
    if (sys->steps) {
        s->bad_noise = transition_given(n, sys, coefficients, s->step, s->noise);
        return;
    }
    double stretch = transition_over(n, sys, coefficients, dt, s->step, s->work);
    s->doublings = stretch > 1 ? ilogb(fmin(stretch, DBL_MAX)) : 0;
    ud_factor(n, s->step + n * n + n, s->noise, false);
}

void stepper_repeat(stepper *s, int doublings)
{
    transition_add_identity(s->sys->n, s->step, -1);
    for (int i = 0; i < doublings; i++)
        transition_double(s->sys->n, true, s->step, s->work);
    transition_add_identity(s->sys->n, s->step, 1);
    s->given[0] = NAN;
}

/* The three parts of a step while it is worked out. */
typedef struct {
    wide *Phi, *d, *Q;
} parts;

static parts new_parts(wide_pool *pool, size_t n)
{
    wide *all = wide_new(pool, 2 * n * n + n);
    return (parts){all, all + n * n, all + n * n + n};
}

/* Adds a term of the series to the sum, and tells whether it changed any entry. */
static bool add_term(size_t count, wide *sum, const wide *term, long bits)
{
    bool changed = false;
    for (size_t i = 0; i < count; i++)
        if (wide_sign(term + i)) {
            wide_add(sum + i, sum + i, term + i);
            changed |= wide_exponent(term + i) > wide_exponent(sum + i) - bits;
        }
    return changed;
}

/* The step over h, by the series whose first term is h (F, c, G G') and whose next is
 * h / (k + 1) (F Phi, F d, F Q + Q F'). */
static void sum_series(const stepper *s, wide_pool *pool, double h, parts sum)
{
    const reference_system *sys = s->sys;
    const double *given = s->given + 1;
    size_t n = sys->n, count = 2 * n * n + n;
    wide_pool scratch = {0};
    const wide *F = wide_constants(pool, n * n, given + sys->F), *gap = wide_constants(pool, 1, &h);
    const wide *G = wide_constants(pool, n * sys->noises, given + sys->G);
    parts term = new_parts(pool, n);
    wide *scale = wide_new(pool, 1);
    wide_set(n * n, term.Phi, F);
    for (size_t i = 0; i < n; i++) {
        wide_set_double(sum.Phi + i * n + i, 1);
        wide_set_double(term.d + i, given[sys->c + i]);
        for (size_t j = 0; j < n; j++)
            wide_dot(term.Q + i * n + j, sys->noises, G + i * sys->noises, G + j * sys->noises);
    }
    for (long k = 1; k <= pool->bits; k++) {
        wide_set_double(scale, (double)k);
        wide_divide(scale, gap, scale);
        for (size_t i = 0; i < count; i++)
            wide_multiply(term.Phi + i, term.Phi + i, scale);
        if (!add_term(count, sum.Phi, term.Phi, pool->bits))
            break;
        wide_pool_reset(&scratch, pool->bits);
        wide_set(n * n, term.Phi, wide_product(&scratch, n, n, n, F, term.Phi));
        wide_set(n, term.d, wide_product(&scratch, n, n, 1, F, term.d));
        const wide *FQ = wide_product(&scratch, n, n, n, F, term.Q);
        for (size_t i = 0; i < n * n; i++)
            wide_add(term.Q + i, FQ + i, FQ + i % n * n + i / n);
    }
    wide_pool_free(&scratch);
}

/* Two steps in one: Q += Phi Q Phi', d += Phi d, Phi <- Phi Phi. */
static void double_step(wide_pool *scratch, size_t n, parts step)
{
    const wide *Q = wide_sandwich(scratch, n, n, step.Phi, step.Q);
    const wide *d = wide_product(scratch, n, n, 1, step.Phi, step.d);
    for (size_t i = 0; i < n * n; i++)
        wide_add(step.Q + i, step.Q + i, Q + i);
    for (size_t i = 0; i < n; i++)
        wide_add(step.d + i, step.d + i, d + i);
    wide_set(n * n, step.Phi, wide_product(scratch, n, n, n, step.Phi, step.Phi));
}

static int series_doublings(const stepper *s)
{
    double reach = s->given[0] * system_rate(s->sys->n, s->given + 1 + s->sys->F);
    return reach > 0 ? (int)wide_max(0, ilogb(fmin(reach, DBL_MAX)) + SERIES_REACH) : 0;
}

static wide_step discretise(const stepper *s, wide_pool *pool)
{
    size_t n = s->sys->n;
    double dt = s->given[0];
    int doublings = series_doublings(s);
    parts step = new_parts(pool, n);
    sum_series(s, pool, scalbn(dt, -doublings), step);
    wide_pool scratch = {0};
    for (int i = 0; i < doublings; i++) {
        wide_pool_reset(&scratch, pool->bits);
        double_step(&scratch, n, step);
    }
    wide_pool_free(&scratch);
    return (wide_step){step.Phi, step.d, step.Q, .loss = doublings, .decays_exactly = true};
}

/* Phi_ij Phi_ji does not depend on the states' units. */
static long growth_of(size_t n, const wide *Phi)
{
    long most = 0;
    for (size_t i = 0; i < n; i++)
        for (size_t j = 0; j <= i; j++)
            most = wide_max(most,
                            (wide_exponent(Phi + i * n + j) + wide_exponent(Phi + j * n + i)) / 2);
    return most;
}

static size_t count_entries(size_t n, const double *matrix)
{
    size_t entries = 0;
    for (size_t i = 0; i < n * n; i++)
        entries += matrix[i] != 0;
    return entries;
}

static bool is_dense_and_ordinary(stepper *s)
{
    size_t n = s->sys->n;
    return count_entries(n, s->step) > DENSE &&
           fabs(log2(s->given[0] * system_rate(n, s->given + 1 + s->sys->F))) < ORDINARY_GAP &&
           stepper_wide(s, WIDE_HARDWARE)->growth < ORDINARY_GAP;
}

static bool needs_series(stepper *s, long bits)
{
    return !s->sys->steps && bits != WIDE_HARDWARE && !is_dense_and_ordinary(s);
}

double stepper_products(stepper *s, long bits)
{
    size_t n = s->sys->n;
    double step = 3.0 * (double)(count_entries(n, s->step) * n);
    if (s->pools[bits != WIDE_HARDWARE].bits == bits || !needs_series(s, bits))
        return step;
    double term = (double)(n * (2 * count_entries(n, s->given + 1 + s->sys->F) + 4 * n));
    return step * (1 + series_doublings(s)) + term * (double)bits / (SERIES_REACH + 2);
}

const wide_step *stepper_wide(stepper *s, long bits)
{
    wide_pool *pool = &s->pools[bits != WIDE_HARDWARE];
    wide_step *step = &s->wide[bits != WIDE_HARDWARE];
    size_t n = s->sys->n;
    if (pool->bits == bits)
        return step;
    wide_pool_reset(pool, bits);
    if (!needs_series(s, bits))
        *step = (wide_step){
            wide_constants(pool, n * n, s->step), wide_constants(pool, n, s->step + n * n),
            wide_expand(pool, n, s->noise), .loss = s->doublings, .decays_exactly = s->sys->steps};
    else
        *step = discretise(s, pool);
    step->growth = growth_of(n, step->Phi);
    return step;
}
