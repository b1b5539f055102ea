#include "core/model/system.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/memory.h"
#include "core/linalg/ud.h"

enum {
    /* Q's terms shrink like (2 REACH)^k / (k + 1)!, which is below a rounding from here on. */
    BASE_TERMS = 14,
    /* A state that noise reaches through `depth` others has a variance of order dt^(2 depth + 1),
     * and needs this many terms after that one. */
    TERMS_PAST_FIRST = 11,
    MAX_TERMS = 40,
    /* Below MAX_TERMS / 2, so this power of F is not zero unless the series is finite. */
    RATE_POWER = 16
};

void system_lay_out(reference_system *sys, arena *pool)
{
    size_t n = sys->n, m = sys->channels;
    sys->c = 0;
    sys->F = sys->c + n;
    sys->G = sys->F + n * n;
    sys->h0 = sys->G + n * (sys->steps ? n : sys->noises);
    sys->H = sys->h0 + m;
    sys->R = sys->H + m * n;
    sys->prior_mean = sys->R + m * m;
    sys->prior_cov = sys->prior_mean + sys->states;
    sys->size = sys->prior_cov + sys->states * sys->states;
    sys->value = arena_alloc(pool, sys->size, sizeof *sys->value);
    sys->varies = arena_alloc(pool, sys->size, sizeof *sys->varies);
    for (size_t j = 0; sys->path && j < m; j++)
        sys->value[sys->H + j * n + sys->states + j] = 1;
}

bool system_varies(const reference_system *sys, size_t offset, size_t count)
{
    return memchr(sys->varies + offset, true, count) != NULL;
}

static bool may_be_nonzero(const reference_system *sys, size_t at)
{
    return sys->varies[at] || sys->value[at] != 0;
}

/* Takes powers of F's pattern, to see when they vanish or reach nothing new. */
static void count_terms(reference_system *sys)
{
    size_t n = sys->n, depth = 0;
    bool *power = memory_new(3 * n * n, sizeof *power);
    bool *next = power + n * n, *reached = next + n * n;
    for (size_t i = 0; i < n; i++)
        power[i * n + i] = reached[i * n + i] = true;
    for (size_t p = 1; p <= n && 2 * p <= MAX_TERMS && !sys->finite; p++) {
        memset(next, 0, n * n);
        for (size_t i = 0; i < n * n; i++)
            for (size_t j = 0; may_be_nonzero(sys, sys->F + i) && j < n; j++)
                next[i / n * n + j] |= power[i % n * n + j];
        memcpy(power, next, n * n);
        for (size_t i = 0; i < n * n; i++)
            if (power[i] && !reached[i]) {
                reached[i] = true;
                depth = p;
            }
        sys->finite = !memchr(power, true, n * n);
        sys->terms = 2 * p - 1;
    }
    free(power);
    if (!sys->finite) {
        size_t terms = 2 * depth + 1 + TERMS_PAST_FIRST;
        sys->terms = terms < BASE_TERMS ? BASE_TERMS : terms > MAX_TERMS ? MAX_TERMS : terms;
    }
}

/* The norm of |F|^k, to the power 1 / k. */
double system_rate(size_t n, const double *F)
{
    double *v = memory_new(2 * n, sizeof *v), *next = v + n, rate = 1;
    for (size_t i = 0; i < n; i++)
        v[i] = 1;
    for (int k = 0; k < RATE_POWER; k++) {
        double growth = DBL_MIN;
        for (size_t i = 0; i < n; i++) {
            next[i] = 0;
            for (size_t j = 0; j < n; j++)
                next[i] += fabs(F[i * n + j]) * v[j];
            growth = fmax(growth, next[i]);
        }
        for (size_t i = 0; i < n; i++)
            v[i] = next[i] / growth;
        rate *= pow(growth, 1.0 / RATE_POWER);
    }
    free(v);
    return rate;
}

/* Term k + 1 from term k: E' = F E, d' = F d and Q' = F Q + Q F', each times scale. */
static void next_term(size_t n, const double *F, double scale, const double *term, double *next)
{
    const double *d = term + n * n, *Q = d + n;
    for (size_t i = 0; i < n; i++)
        for (size_t k = 0; k < n; k++) {
            double f = F[i * n + k] * scale;
            if (f == 0)
                continue;
            next[n * n + i] += f * d[k];
            for (size_t j = 0; j < n; j++) {
                next[i * n + j] += f * term[k * n + j];
                next[n * n + n + packed_either(i, j)] +=
                    (i == j ? 2 : 1) * f * Q[packed_either(k, j)];
            }
        }
}

static bool product_varies(const reference_system *sys, size_t i, size_t j)
{
    for (size_t k = 0; k < sys->noises; k++) {
        size_t a = sys->G + i * sys->noises + k, b = sys->G + j * sys->noises + k;
        if ((sys->varies[a] || sys->varies[b]) && may_be_nonzero(sys, a) && may_be_nonzero(sys, b))
            return true;
    }
    return false;
}

static size_t entry_of(size_t n, system_driver at)
{
    return n * n + (at.j == n ? at.i : n + packed_at(at.i, at.j));
}

/* Lists the drivers, and puts the rest of (F, c, G G') in `constant`. False if there are too many.
 */
static bool find_drivers(reference_system *sys, double *constant)
{
    size_t n = sys->n;
    const double *G = sys->value + sys->G;
    memcpy(constant, sys->value + sys->F, n * n * sizeof *constant);
    for (size_t i = 0; i < n; i++)
        for (size_t j = i; j <= n; j++) {
            system_driver at = {i, j};
            if (j == n ? sys->varies[sys->c + i] : product_varies(sys, i, j)) {
                if (sys->driver_count == SYSTEM_MAX_DRIVERS)
                    return false;
                sys->drivers[sys->driver_count++] = at;
            } else {
                constant[entry_of(n, at)] =
                    j == n ? sys->value[sys->c + i]
                           : ud_dot(sys->noises, G + i * sys->noises, G + j * sys->noises);
            }
        }
    return true;
}

/* Completes terms x system_step_size from the first step's worth, and plans the series in it that
 * are not zero. `planned` counts them. */
static void plan_series(reference_system *sys, size_t driver, double *terms, size_t *planned,
                        arena *pool)
{
    size_t size = system_step_size(sys->n);
    for (size_t i = 0; i < size; i++)
        terms[i] /= sys->rate;
    for (size_t k = 1; k < sys->terms; k++)
        next_term(sys->n, sys->value + sys->F, 1 / (sys->rate * (double)(k + 1)),
                  terms + (k - 1) * size, terms + k * size);
    for (size_t entry = 0; entry < size; entry++) {
        size_t k = 0;
        while (k < sys->terms && terms[k * size + entry] == 0)
            k++;
        if (k == sys->terms)
            continue;
        size_t place = (*planned)++ % SYSTEM_CHUNK;
        if (!place)
            sys->chunks[sys->chunk_count++].terms =
                arena_alloc(pool, sys->terms, sizeof *sys->chunks->terms);
        system_chunk *chunk = &sys->chunks[sys->chunk_count - 1];
        chunk->count = place + 1;
        chunk->entry[place] = entry;
        chunk->driver[place] = driver;
        for (; k < sys->terms; k++)
            chunk->terms[k][place] = terms[k * size + entry];
    }
}

static void plan_transition(reference_system *sys, arena *pool)
{
    size_t n = sys->n, size = system_step_size(n), planned = 0;
    double *terms = memory_new(sys->terms * size, sizeof *terms);
    sys->planned = !system_varies(sys, sys->F, n * n) && find_drivers(sys, terms);
    if (sys->planned) {
        sys->rate = sys->finite ? 1 : system_rate(n, sys->value + sys->F);
        sys->chunks = arena_alloc(pool, (1 + sys->driver_count) * size / SYSTEM_CHUNK + 1,
                                  sizeof *sys->chunks);
        plan_series(sys, 0, terms, &planned, pool);
        for (size_t i = 0; i < sys->driver_count; i++) {
            memset(terms, 0, sys->terms * size * sizeof *terms);
            terms[entry_of(n, sys->drivers[i])] = 1;
            plan_series(sys, 1 + i, terms, &planned, pool);
        }
    }
    free(terms);
}

void system_plan(reference_system *sys, arena *pool)
{
    size_t m = sys->channels;
    sys->diagonal_noise = true;
    for (size_t i = 0; i < m * m; i++)
        if (i / m != i % m && may_be_nonzero(sys, sys->R + i))
            sys->diagonal_noise = false;
    for (size_t j = 0; j < m && !sys->path; j++)
        sys->may_be_exact |= !sys->diagonal_noise || sys->value[sys->R + j * m + j] == 0;
    sys->always_noisy = !sys->may_be_exact;
    for (size_t j = 0; j < m; j++)
        sys->always_noisy &= sys->value[sys->R + j * m + j] >= DBL_MIN;

    if (sys->steps)
        return;
    count_terms(sys);
    plan_transition(sys, pool);
}
