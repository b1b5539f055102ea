/* Exact discretisation of dZ = (c + F Z) dt + G dW over one gap, in lanes:
 *
 *     Phi = exp(F dt)     d = int exp(F s) c ds     Q = int exp(F s) G G' exp(F' s) ds
 *
 * A series covers dt / 2^s, and s doublings the rest. Unlike a block exponential, that never holds
 * exp(-F dt), so long gaps cannot overflow it. Inside, a step carries E = Phi - I, which keeps the
 * digits of slow modes. */
#pragma once

#include "core/linalg/ud.h"
#include "core/model/system.h"

/* C = A B, for an n x n A and an n x width B. */
LANE_INLINE void transition_multiply(size_t n, size_t width, const lane *restrict A,
                                     const lane *restrict B, lane *restrict C)
{
    for (size_t i = 0; i < n; i++) {
        for (size_t j = 0; j < width; j++)
            C[i * width + j] = A[i * n] * B[j];
        for (size_t k = 1; k < n; k++)
            for (size_t j = 0; j < width; j++)
                C[i * width + j] += A[i * n + k] * B[k * width + j];
    }
}

/* The same for a multiple of the system's F. A large one is mostly zeros, which add nothing. */
LANE_INLINE void transition_multiply_by_F(size_t n, size_t width, const reference_system *sys,
                                          const lane *restrict A, const lane *restrict B,
                                          lane *restrict C)
{
    if (n <= 4 || !sys->varies) { /* a linearised system does not say where its zeros are */
        transition_multiply(n, width, A, B, C);
        return;
    }
    for (size_t i = 0; i < n; i++) {
        for (size_t j = 0; j < width; j++)
            C[i * width + j] = lane_of(0);
        for (size_t k = 0, at = sys->F + i * n; k < n; k++, at++)
            if (sys->varies[at] || sys->value[at] != 0)
                for (size_t j = 0; j < width; j++)
                    C[i * width + j] += A[i * n + k] * B[k * width + j];
    }
}

/* A packed symmetric Q as n x n. */
LANE_INLINE void transition_unpack(size_t n, const lane *restrict Q, lane *restrict full)
{
    for (size_t j = 0; j < n; j++)
        for (size_t i = 0; i <= j; i++)
            full[i * n + j] = full[j * n + i] = Q[packed_at(i, j)];
}

/* C = A Q, for a packed symmetric Q. full holds n x n. */
LANE_INLINE void transition_times_packed(size_t n, const lane *restrict A, const lane *restrict Q,
                                         lane *restrict C, lane *restrict full)
{
    transition_unpack(n, Q, full);
    transition_multiply(n, n, A, full, C);
}

LANE_INLINE void transition_add_identity(size_t n, lane *A, double times)
{
    for (size_t i = 0; i < n; i++)
        A[i * n + i] += times;
}

/* Where `active`, two steps in one: E <- 2 E + E E, d += Phi d, Q += Phi Q Phi'. */
LANE_INLINE void transition_double(size_t n, lane_mask active, lane *restrict step,
                                   lane *restrict work)
{
    lane *E = step, *d = E + n * n, *Q = d + n;
    lane *Phi = work, *product = Phi + n * n, *full = product + n * n;
    for (size_t i = 0; i < n * n; i++)
        Phi[i] = E[i];
    transition_add_identity(n, Phi, 1);

    transition_times_packed(n, Phi, Q, product, full);
    for (size_t j = 0; j < n; j++)
        for (size_t i = 0; i <= j; i++) {
            lane *q = Q + packed_at(i, j);
            *q = lane_select(active, *q + ud_dot(n, product + i * n, Phi + j * n), *q);
        }
    transition_multiply(n, 1, Phi, d, product);
    for (size_t i = 0; i < n; i++)
        d[i] = lane_select(active, d[i] + product[i], d[i]);
    transition_multiply(n, n, E, E, product);
    for (size_t i = 0; i < n * n; i++)
        E[i] = lane_select(active, 2 * E[i] + product[i], E[i]);
}

/* With a plan: adds its series to the step, by Horner's rule, at x = rate h. Inlined, its sums
 * would lose their registers to the caller's constants. */
static __attribute__((noinline, unused)) void transition_planned(const reference_system *sys,
                                                                 const lane *restrict coefficients,
                                                                 lane x, lane *restrict step)
{
    size_t n = sys->n;
    const lane *G = coefficients + sys->G;
    lane weights[1 + SYSTEM_MAX_DRIVERS];
    weights[0] = x;
    for (size_t k = 0; k < sys->driver_count; k++) {
        size_t i = sys->drivers[k].i, j = sys->drivers[k].j;
        weights[1 + k] =
            x * (j == n ? coefficients[sys->c + i]
                        : ud_dot(sys->noises, G + i * sys->noises, G + j * sys->noises));
    }
    for (size_t c = 0; c < sys->chunk_count; c++) {
        const system_chunk *chunk = &sys->chunks[c];
        lane sums[SYSTEM_CHUNK];
        for (size_t i = 0; i < SYSTEM_CHUNK; i++)
            sums[i] = lane_of(chunk->terms[sys->terms - 1][i]);
        for (size_t k = sys->terms - 1; k-- > 0;)
            for (size_t i = 0; i < SYSTEM_CHUNK; i++)
                sums[i] = sums[i] * x + chunk->terms[k][i];
        for (size_t i = 0; i < SYSTEM_CHUNK; i++)
            if (i < chunk->count)
                step[chunk->entry[i]] += weights[chunk->driver[i]] * sums[i];
    }
}

/* Otherwise, by Horner's rule on the operators: S <- h (first + L(S) / (k + 1)), where first is
 * (F, c, G G') and L(E, d, Q) = (F E, F d, F Q + Q F'). */
LANE_INLINE void transition_summed(size_t n, const reference_system *sys,
                                   const lane *restrict coefficients, lane h, lane *restrict step,
                                   lane *restrict work)
{
    const lane *F = coefficients + sys->F, *c = coefficients + sys->c, *G = coefficients + sys->G;
    lane *first = work, *product = first + system_step_size(n), *full = product + n * n;
    lane *E = step, *d = E + n * n, *Q = d + n;
    for (size_t i = 0; i < n * n; i++)
        first[i] = h * F[i];
    for (size_t j = 0; j < n; j++) {
        first[n * n + j] = h * c[j];
        for (size_t i = 0; i <= j; i++)
            first[n * n + n + packed_at(i, j)] =
                h * ud_dot(sys->noises, G + i * sys->noises, G + j * sys->noises);
    }
    for (size_t i = 0; i < system_step_size(n); i++)
        step[i] = first[i];

    for (size_t k = sys->terms; k > 1; k--) {
        double share = 1 / (double)k;
        transition_multiply_by_F(n, n, sys, first, E, product);
        for (size_t i = 0; i < n * n; i++)
            E[i] = first[i] + share * product[i];
        transition_multiply_by_F(n, 1, sys, first, d, product);
        for (size_t i = 0; i < n; i++)
            d[i] = first[n * n + i] + share * product[i];
        transition_unpack(n, Q, full);
        transition_multiply_by_F(n, n, sys, first, full, product);
        for (size_t j = 0; j < n; j++)
            for (size_t i = 0; i <= j; i++)
                Q[packed_at(i, j)] = first[n * n + n + packed_at(i, j)] +
                                     share * (product[i * n + j] + product[j * n + i]);
    }
}

LANE_INLINE lane transition_rate(size_t n, const reference_system *sys, const lane *coefficients)
{
    if (sys->planned)
        return lane_of(sys->rate);
    /* The rows of Y only integrate, so they do not limit the gap. */
    lane rate = lane_of(0);
    for (size_t i = 0; i < sys->states; i++) {
        lane row = lane_of(0);
        for (size_t j = 0; j < n; j++)
            row += lane_abs(coefficients[sys->F + i * n + j]);
        rate = lane_select(row > rate, row, rate);
    }
    return rate;
}

/* The step over dt >= 0. Each lane has its own number s of halvings, and 2^s is returned, since the
 * doublings multiply roundings by as much. work holds 3 steps. */
LANE_INLINE lane transition_over(size_t n, const reference_system *sys,
                                 const lane *restrict coefficients, lane dt, lane *restrict step,
                                 lane *restrict work)
{
    lane rate = transition_rate(n, sys, coefficients), h = dt;
    while (!sys->finite && lane_any(h * rate > SYSTEM_SERIES_REACH))
        h = lane_select(h * rate > SYSTEM_SERIES_REACH, h * 0.5, h);

    if (sys->planned) {
        for (size_t i = 0; i < system_step_size(n); i++)
            step[i] = lane_of(0);
        transition_planned(sys, coefficients, h * rate, step);
    } else {
        transition_summed(n, sys, coefficients, h, step, work);
    }

    lane stretch = lane_of(1);
    /* h is 0 only for no gap, or for an F so large that its rate overflowed. */
    for (; lane_any((h < dt) & (h > 0)); h *= 2) {
        transition_double(n, (h < dt) & (h > 0), step, work);
        stretch = lane_select(h < dt, 2 * stretch, stretch);
    }
    transition_add_identity(n, step, 1);
    return stretch;
}

/* The step that `steps` gives outright, and its noise's factor. Returns where Q is no covariance.
 */
LANE_INLINE lane_mask transition_given(size_t n, const reference_system *sys,
                                       const lane *restrict coefficients, lane *restrict step,
                                       lane *restrict noise)
{
    lane *Q = step + n * n + n;
    memcpy(step, coefficients + sys->F, n * n * sizeof(lane));
    memcpy(step + n * n, coefficients + sys->c, n * sizeof(lane));
    lane_mask lopsided = ud_pack(n, coefficients + sys->G, Q);
    return lopsided | ud_factor(n, Q, noise, true);
}
