#include "core/nonlinear/gaussian_sum.h"

#include "core/linalg/ud.h"

/* A diffuse direction is faint if less than this share of its terms shows in a reading. The
 * variance that then stands for it is so many times the reading's noise, plus so many times its
 * square. */
#define FAINT 1e-3
#define WIDE_NOISES 1e11
#define WIDE_READINGS 1e4

gaussian_sum *gaussian_sum_new(equations *eq, arena *pool)
{
    gaussian_sum *gs = arena_alloc(pool, 1, sizeof *gs);
    *gs = (gaussian_sum){.eq = eq,
                         .law = belief_new(eq->sys->n, pool),
                         .widened = arena_alloc(pool, eq->sys->n, sizeof(double)),
                         .linear = arena_alloc(pool, eq->sys->size, sizeof(double)),
                         .kernel = CPU_SELECT(gaussian_sum_kernel, cpu_best())};
    gs->work = gs->kernel->work_new(eq, &gs->law, &gs->fault, pool);
    return gs;
}

static bool predict(gaussian_sum *gs, const gaussian_sum_tick *tick)
{
    size_t n = gs->law.n;
    gs->fault = (gaussian_sum_fault){0};
    gs->law.rank = tick->rank;
    for (size_t i = 0; i < system_law_size(n); i++)
        gs->law.law[i] = tick->law[i];
    for (size_t i = 0; i < tick->rank * n; i++)
        gs->law.A[i] = tick->A[i];
    gs->kernel->predict(gs->work, tick->dt, tick->starts);
    return !gs->fault.cause;
}

static bool merge(gaussian_sum *gs)
{
    gs->kernel->merge(gs->work);
    double sum = 0;
    for (size_t i = 0; i < system_law_size(gs->law.n); i++)
        sum += 0 * gs->law.law[i];
    if (isnan(sum))
        gs->fault =
            (gaussian_sum_fault){"the estimate is too large for a double", .in_state = true};
    return !gs->fault.cause;
}

/* As the exact filter takes a shift, with the reading linearised. */
static void widen(gaussian_sum *gs, size_t channel, double v)
{
    const reference_system *sys = gs->eq->sys;
    size_t n = sys->n;
    double added[FILTERD_MAX_STATES], *cov = gs->linear + sys->F;
    gs->kernel->merge(gs->work);
    gs->kernel->linearise(gs->work, gs->linear);
    belief_covariance(&gs->law, cov);
    belief_shift_variances(n, cov, gs->linear + sys->H + channel * n, v, added);
    memset(cov, 0, packed_size(n) * sizeof *cov);
    for (size_t i = 0; i < n; i++)
        gs->widened[i] += cov[packed_at(i, i)] = added[i];
    gs->kernel->widen(gs->work, cov);
}

/* If the channel sees diffuse directions only through terms that nearly cancel, as with a slow
 * season, spending them would leave a law that doubles cannot hold. They get a wide finite variance
 * instead.
 */
static void bound_faint_directions(gaussian_sum *gs, size_t channel, double y)
{
    const reference_system *sys = gs->eq->sys;
    const double *h = gs->eq->coefficients + sys->H + channel * sys->n;
    belief *law = &gs->law;
    size_t n = law->n, kept = 0;
    double terms[FILTERD_MAX_STATES] = {0}, clearest = 0, *added = gs->linear + sys->F;
    for (size_t k = 0; k < law->rank; k++) {
        for (size_t i = 0; i < n; i++)
            terms[k] += fabs(h[i] * law->A[k * n + i]);
        clearest = fmax(clearest, fabs(ud_dot(n, h, law->A + k * n)) / terms[k]);
    }
    double variance = WIDE_NOISES * gs->eq->coefficients[sys->R + channel * (sys->channels + 1)] +
                      WIDE_READINGS * y * y;
    if (clearest <= UD_CANCELLED || clearest > FAINT || !(variance > 0))
        return;
    memset(added, 0, packed_size(n) * sizeof *added);
    for (size_t k = 0; k < law->rank; k++) {
        const double *a = law->A + k * n;
        if (terms[k] == 0)
            memmove(law->A + kept++ * n, a, n * sizeof *a);
        for (size_t j = 0; terms[k] > 0 && j < n; j++)
            for (size_t i = 0; i <= j; i++)
                added[packed_at(i, j)] += variance * (a[i] / terms[k]) * (a[j] / terms[k]);
    }
    law->rank = kept;
    gs->kernel->widen(gs->work, added);
}

static void take_reading(gaussian_sum *gs, const gaussian_sum_tick *tick, size_t j, bool first,
                         gaussian_sum_score *score)
{
    const double *y = tick->y;
    if (gs->law.rank)
        bound_faint_directions(gs, j, y[j]);
    reading_score read = gs->kernel->read(gs->work, y, j, tick->no_nis ? READ_LOGLIK : READ_UPDATE);
    if (first) {
        score->innovation[j] = read.innovation;
        if (score->surprise)
            score->surprise[j] = read.nis;
    }
    score->count += read.kind == READING_PREDICTED;
    score->nis += read.nis;
    score->loglik += read.loglik;
    score->contradicts |=
        read.kind == READING_NO_VALUE ||
        (read.kind == READING_KNOWN &&
         fabs(read.innovation) > UD_CANCELLED * (fabs(y[j]) + fabs(y[j] - read.innovation)));
}

bool gaussian_sum_step(gaussian_sum *gs, const gaussian_sum_tick *tick, gaussian_sum_score *score)
{
    size_t m = gs->eq->sys->channels, first = 0;
    const double *y = tick->y;
    if (!predict(gs, tick))
        return false;
    /* Innovations are of the law before any reading, which the first reading meets anyway. */
    while (first < m && (isnan(y[first]) || gs->eq->correlated || tick->shifts))
        first++;
    for (size_t j = 0; j < m; j++) {
        reading_score read = {.innovation = NAN, .nis = NAN};
        if (!isnan(y[j]) && j != first)
            read =
                gs->kernel->read(gs->work, y, j, score->surprise ? READ_SURPRISE : READ_INNOVATION);
        score->innovation[j] = read.innovation;
        if (score->surprise)
            score->surprise[j] = read.nis;
    }
    for (size_t i = 0; i < gs->law.n; i++)
        gs->widened[i] = 0;
    for (size_t j = 0; j < m && tick->shifts; j++)
        if (tick->shifts >> j & 1)
            widen(gs, j, score->innovation[j]);

    *score = (gaussian_sum_score){.innovation = score->innovation, .surprise = score->surprise};
    for (size_t j = 0; j < m && !gs->fault.cause; j++)
        if (!isnan(y[j]))
            take_reading(gs, tick, j, j == first, score);
    if (!score->count)
        score->nis = score->loglik = NAN;
    return !gs->fault.cause && merge(gs);
}

bool gaussian_sum_forecast(gaussian_sum *gs, const gaussian_sum_tick *tick)
{
    if (!predict(gs, tick) || !merge(gs))
        return false;
    gs->kernel->linearise(gs->work, gs->linear);
    return !gs->fault.cause;
}
