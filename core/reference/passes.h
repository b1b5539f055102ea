/* The filter's arithmetic, for kernel.c: predict, innovate, update and report.
 *
 * One group's tick is a long chain of divisions, each waiting for the last. So the work is cut into
 * short passes over all the groups, whose chains the processor can overlap. */
#pragma once

#include "core/linalg/transpose.h"
#include "core/reference/lanes.h"
#include "core/reference/transition.h"

#define LOG_2PI 1.8378770664093454836

/* A factored variance may fall this far within a tick, which costs its root 24 of its 53 bits. Q is
 * not found as a factor, and every bit that it falls costs one. */
#define DEEPEST_FALL 0x1p48
#define DEEPEST_FALL_OF_Q 0x1p20

/* The most by which doublings may multiply a step's roundings. */
#define MOST_STRETCH 0x1p22

/* The largest size that is compiled as a constant. */
#ifndef LANES_UNROLLED
#define LANES_UNROLLED (LANES == 1 ? 0 : LANES == 2 ? 4 : 6)
#endif

/* Scratch for size n. At an unrolled size it is a local array, which can live in registers. */
#define SCRATCH(name, n, lanes)                                                                    \
    lane name##_local[4 * LANES_UNROLLED + 1];                                                     \
    lane *const name = (n) <= LANES_UNROLLED ? name##_local : (lane *)(lanes)->work

/* Group g's part of an array. */
#define GROUP(array) ((lane *)(lanes->array + g * lanes->stride))

LANE_INLINE lane *readings(const reference_lanes *lanes, size_t g, size_t channel)
{
    return (lane *)(lanes->y + channel * FILTER_BLOCK) + g;
}

/* Group g's law before a sweep's tick. */
LANE_INLINE lane *earlier_law(const reference_lanes *lanes, size_t g)
{
    return (lane *)lanes->swept + g * lanes_swept_size(lanes->sys);
}

/* The n gains of a channel in that tick, and then 1 / s. */
LANE_INLINE lane *kept_gains(size_t n, const reference_lanes *lanes, size_t g, size_t channel)
{
    return earlier_law(lanes, g) + system_law_size(n) + channel * (n + 1);
}

LANE_INLINE void mark_unusual(reference_lanes *lanes, size_t g, lane_mask where)
{
    if (__builtin_expect(!lane_any(where), true))
        return;
    int64_t each[LANES];
    memcpy(each, &where, sizeof each);
    for (size_t k = 0; k < LANES; k++)
        lanes->unusual |= (seat_set)(each[k] != 0) << (g * LANES + k);
}

/* Whether the group's step is for another gap or other coefficients, which it now notes. */
LANE_INLINE bool step_is_stale(reference_lanes *lanes, size_t g)
{
    lane *kept = GROUP(step_of), dt = ((const lane *)lanes->dt)[g];
    lane_mask differs = dt != kept[0];
    kept[0] = dt;
    for (size_t i = 0; i < lanes->varying_count; i++) {
        differs |= GROUP(coefficients)[lanes->varying[i]] != kept[1 + i];
        kept[1 + i] = GROUP(coefficients)[lanes->varying[i]];
    }
    return lane_any(differs);
}

LANE_INLINE void find_steps(size_t n, reference_lanes *lanes)
{
    const reference_system *sys = lanes->sys;
    uint64_t unfactored = 0;
    for (size_t g = 0; g < lanes->groups; g++) {
        if (!step_is_stale(lanes, g))
            continue;
        lane_mask unusual;
        if (sys->steps) {
            unusual = transition_given(n, sys, GROUP(coefficients), GROUP(step), GROUP(noise));
        } else {
            unusual = transition_over(n, sys, GROUP(coefficients), *GROUP(step_of), GROUP(step),
                                      (lane *)lanes->work) > MOST_STRETCH;
            unfactored |= UINT64_C(1) << g;
        }
        mark_unusual(lanes, g, unusual);
        /* It must be found unusual again next time. */
        *GROUP(step_of) = lane_select(unusual, lane_of(NAN), *GROUP(step_of));
    }
    for (; unfactored; unfactored &= unfactored - 1) {
        size_t g = (size_t)__builtin_ctzll(unfactored);
        ud_factor(n, GROUP(step) + n * n + n, GROUP(noise), false);
    }
}

/* Up to the factor's last column, which is found first. */
LANE_INLINE void begin_step(size_t n, lane *restrict law, const lane *restrict step,
                            const lane *restrict noise, lane *restrict rows, lane *restrict means,
                            lane *restrict work)
{
    for (size_t i = 0; i < n; i++)
        work[i] = ud_dot_onto(step[n * n + i], n, step + i * n, law);
    for (size_t i = 0; i < n; i++) {
        means[i] = law[i] * law[i] + work[i] * work[i];
        law[i] = work[i];
    }
    ud_propagate_begin(n, law + n, step, rows);
    ud_propagate_columns(n, n - 1, n, law + n, noise, rows, work);
}

LANE_INLINE void predict_sized(size_t n, reference_lanes *lanes)
{
    SCRATCH(work, n, lanes);
    lanes->unusual = 0;
    find_steps(n, lanes);
    for (size_t g = 0; g < lanes->groups; g++) {
        if (lanes->from)
            transpose(true, system_law_size(n), lanes->from + g * LANES, lanes->from_at,
                      GROUP(law));
        begin_step(n, GROUP(law), GROUP(step), GROUP(noise), GROUP(held), GROUP(before) + n, work);
    }
    for (size_t g = 0; g < lanes->groups; g++) {
        ud_propagate_columns(n, 0, n - 1, GROUP(law) + n, GROUP(noise), GROUP(held), work);
        for (size_t i = 0; i < n; i++)
            GROUP(before)[i] = GROUP(law)[n + packed_at(i, i)];
    }
}

LANE_INLINE void innovate_sized(size_t n, reference_lanes *lanes)
{
    const reference_system *sys = lanes->sys;
    size_t m = sys->channels;
    SCRATCH(f, n, lanes);
    for (size_t j = 0; j < m; j++) {
        size_t h = sys->H + j * n, h0 = sys->h0 + j, v = lanes_innovation_at(sys) + j;
        for (size_t g = 0; g < lanes->groups; g++)
            GROUP(result)
        [v] = *readings(lanes, g, j) - GROUP(coefficients)[h0] -
              ud_dot(n, GROUP(coefficients) + h, GROUP(law));
        for (size_t g = 0; (lanes->gate > 0 || lanes->z2) && g < lanes->groups; g++) {
            const lane *ud = GROUP(law) + n;
            lane spread = GROUP(coefficients)[sys->R + j * m + j];
            ud_project(n, ud, GROUP(coefficients) + h, f);
            for (size_t k = 0; k < n; k++)
                spread += ud[packed_at(k, k)] * f[k] * f[k];
            lane square = GROUP(result)[v] * GROUP(result)[v];
            if (lanes->gate > 0)
                mark_unusual(lanes, g, square > lanes->gate * spread);
            if (lanes->z2)
                ((lane *)(lanes->z2 + j * FILTER_BLOCK))[g] = square / spread;
        }
    }
}

/* Factors the part of R that was read, and takes the correlation out of the rows. */
static void decorrelate_rows(reference_lanes *lanes, size_t g)
{
    const reference_system *sys = lanes->sys;
    size_t n = sys->n, m = sys->channels;
    const lane *innovation = GROUP(result) + lanes_innovation_at(sys);
    lane *R = (lane *)lanes->work, *ud = R + packed_size(m);
    lane_mask bad = ud_pack(m, GROUP(coefficients) + sys->R, R);
    for (size_t j = 0; j < m; j++) {
        lane_mask read = lane_finite(innovation[j]);
        for (size_t i = 0; i < n; i++)
            GROUP(row_h)[j * n + i] = lane_where(read, GROUP(coefficients)[sys->H + j * n + i]);
        GROUP(row_v)[j] = lane_where(read, innovation[j]);
        for (size_t i = 0; i <= j; i++)
            R[packed_at(i, j)] = lane_where(read & lane_finite(innovation[i]), R[packed_at(i, j)]);
    }
    mark_unusual(lanes, g, bad | ud_factor(m, R, ud, true));
    ud_decorrelate(m, ud, n, GROUP(row_h));
    ud_decorrelate(m, ud, 1, GROUP(row_v));
    for (size_t j = 0; j < m; j++)
        GROUP(row_noise)[j * m + j] = ud[packed_at(j, j)];
}

/* A reading with no variance was known. It contradicts that if its innovation v is more than the
 * rounding of the terms that went into it. */
static void check_known(reference_lanes *lanes, size_t g, size_t j, lane_mask known, lane v)
{
    const reference_system *sys = lanes->sys;
    lane terms = lane_abs(*readings(lanes, g, j)) + lane_abs(GROUP(coefficients)[sys->h0 + j]);
    for (size_t i = 0; i < sys->n; i++)
        terms += lane_abs(GROUP(row_h)[j * sys->n + i]) *
                 (lane_abs(GROUP(law)[i]) + lane_abs(GROUP(held)[i]));
    mark_unusual(lanes, g, known & (lane_abs(v) > UD_CANCELLED * terms));
}

/* Takes reading j into the factor, and into the mean's shift and nis, which are held. A missing
 * reading becomes a row of zeros with a variance of 1, which changes nothing. */
LANE_INLINE void observe(size_t n, reference_lanes *lanes, size_t j, ud_noise noise)
{
    const reference_system *sys = lanes->sys;
    size_t innovation = lanes_innovation_at(sys) + j, variance = j * sys->channels + j;
    SCRATCH(h, n, lanes);
    lane *gain = h + n, *f = gain + n;
    for (size_t g = 0; g < lanes->groups; g++) {
        lane_mask read = lane_finite(GROUP(result)[innovation]);
        for (size_t i = 0; i < n; i++)
            h[i] = lane_where(read, GROUP(row_h)[j * n + i]);
        lane *shift = GROUP(held), *nis = shift + n, inverse;
        lane r = lane_select(read, GROUP(row_noise)[variance], lane_of(1));
        lane v = lane_where(read, GROUP(row_v)[j]) - ud_dot(n, h, shift);
        if (LANES == 1 && !lane_any(read)) {
            GROUP(spread)[j] = r;
            continue;
        }
        lane s = GROUP(spread)[j] = ud_observe(n, GROUP(law) + n, h, r, noise, gain, &inverse, f);
        for (size_t i = 0; i < n; i++)
            shift[i] += gain[i] * v;
        *nis += v * inverse * v;
        for (size_t i = 0; lanes->sweep && i <= n; i++)
            kept_gains(n, lanes, g, j)[i] = i < n ? gain[i] : inverse;
        if (noise != UD_NOISY && __builtin_expect(lane_any((s == 0) | (r < 0)), false)) {
            mark_unusual(lanes, g, r < 0);
            check_known(lanes, g, j, s == 0, v);
            *nis = lane_select(s == 0, lane_of(NAN), *nis);
        }
    }
}

/* nis and loglik, which are nil if nothing was read or a reading was known. Returns where they or
 * an innovation overflowed. */
LANE_INLINE lane_mask score(reference_lanes *lanes, size_t g, lane nis)
{
    size_t m = lanes->sys->channels;
    lane *innovation = GROUP(result) + lanes_innovation_at(lanes->sys);
    /* The determinant of the innovations' covariance is det 2^power, so that it cannot overflow. */
    lane count = lane_of(0), power = count, det = lane_of(1);
    lane_mask overflow = nis > DBL_MAX;
    for (size_t j = 0; j < m; j++) {
        lane exponent;
        overflow |= (lane_abs(innovation[j]) > DBL_MAX) | (GROUP(spread)[j] > DBL_MAX);
        det *= lane_split(GROUP(spread)[j], &exponent);
        power += exponent;
        count += lane_where(lane_finite(innovation[j]), lane_of(1));
    }
    lane loglik = -0.5 * (count * LOG_2PI + lane_log(det, power) + nis);
    lane_mask scored = (count > 0) & (nis >= 0);
    innovation[m] = lane_select(scored, nis, lane_of(NAN));
    innovation[m + 1] = lane_select(scored, loglik, lane_of(NAN));
    return overflow;
}

/* A channel of `path` that was read has not moved since, and that is certain. */
LANE_INLINE void rebase(size_t n, reference_lanes *lanes, size_t g)
{
    const lane *innovation = GROUP(result) + lanes_innovation_at(lanes->sys);
    lane *mean = GROUP(law), *ud = mean + n;
    for (size_t i = lanes->sys->states; i < n; i++) {
        lane_mask unread = lane_not(lane_finite(innovation[i - lanes->sys->states]));
        mean[i] = lane_where(unread, mean[i]);
        for (size_t k = i; k < n; k++)
            ud[packed_at(i, k)] = lane_where(unread, ud[packed_at(i, k)]);
    }
}

/* Whether a reading can lack noise is the system's property, not a lane's, so that neighbours never
 * decide which instructions a stream meets. */
LANE_INLINE void update_sized(size_t n, reference_lanes *lanes)
{
    const reference_system *sys = lanes->sys;
    for (size_t g = 0; g < lanes->groups; g++) {
        for (size_t i = 0; i <= n; i++)
            GROUP(held)[i] = lane_of(0);
        if (!sys->diagonal_noise)
            decorrelate_rows(lanes, g);
    }
    for (size_t j = 0; j < sys->channels; j++)
        if (sys->may_be_exact)
            observe(n, lanes, j, UD_EXACT);
        else if (sys->always_noisy)
            observe(n, lanes, j, UD_NOISY);
        else
            observe(n, lanes, j, UD_ANY);
    for (size_t g = 0; g < lanes->groups; g++) {
        for (size_t i = 0; i < n; i++)
            GROUP(law)[i] += GROUP(held)[i];
        mark_unusual(lanes, g, score(lanes, g, GROUP(held)[n]));
    }
    for (size_t g = 0; sys->path && g < lanes->groups; g++)
        rebase(n, lanes, g);
}

/* Where one of these readings is so much more precise than its terms that their roundings show. One
 * without noise is as precise as the step's noise Q leaves it, and can tell any law that is `thin`.
 */
LANE_INLINE lane_mask resolves(const reference_system *sys, const lane *H, const lane *R,
                               const lane *Q, const lane *peak, lane_mask thin)
{
    size_t n = sys->n, m = sys->channels;
    lane_mask sharp = {0};
    for (size_t j = 0; j < m; j++) {
        lane terms = lane_of(0), moved = terms, r = R[j * m + j];
        for (size_t i = 0; i < n; i++) {
            terms += H[j * n + i] * H[j * n + i] * peak[i];
            moved += H[j * n + i] * H[j * n + i] * Q[packed_at(i, i)];
        }
        sharp |= (terms > DEEPEST_FALL * r) &
                 ((r > 0) | thin | ((terms > DEEPEST_FALL * moved) & (moved > 0)));
    }
    return sharp;
}

/* `steps` gives Q outright, so its factor is as good as exact. */
LANE_INLINE double weight_of_Q(const reference_system *sys)
{
    return sys->steps ? 0 : DEEPEST_FALL / DEEPEST_FALL_OF_Q;
}

/* Marks where doubles did not do. Each state's numbers carry roundings of the largest size that it
 * had in the tick, its peak. That matters if it ends far smaller. It also matters if the law is
 * thin, in that the state is far smaller given the later ones, and a reading can tell. */
static __attribute__((noinline)) void mark_imprecise(reference_lanes *lanes, size_t g)
{
    size_t n = lanes->sys->n, states = lanes->sys->states;
    lane *peak = (lane *)lanes->work;
    const reference_system *sys = lanes->sys;
    const lane *mean = GROUP(law), *ud = mean + n, *cov = GROUP(result) + states;
    const lane *Q = GROUP(step) + n * n + n, *predicted = GROUP(before), *means = predicted + n;
    const lane *earlier = ud_weights(n, GROUP(held)), *removed = earlier + n;
    const double Q_weight = weight_of_Q(sys);
    lane_mask thin = {0}, singular = {0}, thin_ahead = {0}, lost = {0}, vanished = {0};
    for (size_t i = 0; i < n; i++) {
        lane q = Q_weight * Q[packed_at(i, i)];
        /* A pivot that was 0 may stay so, unless Q's roundings hide what it has become. */
        thin_ahead |=
            (DEEPEST_FALL * predicted[i] < removed[i] + q) & (predicted[i] + earlier[i] + q > 0);
    }
    for (size_t i = 0; i < n; i++) {
        lane pivot = ud[packed_at(i, i)];
        peak[i] = predicted[i] + removed[i] + earlier[i] +
                  lane_where(thin_ahead, Q_weight * Q[packed_at(i, i)]);
        thin |= (DEEPEST_FALL * pivot < peak[i]) & (pivot > 0);
        singular |= (pivot == 0) & (removed[i] > 0);
        lost |= (pivot < DBL_MIN) & (pivot > 0);
        if (i >= states)
            continue;
        lane variance = cov[i * states + i];
        lane_mask fell = peak[i] > DEEPEST_FALL * variance;
        lost |=
            (fell & (variance > 0)) | (means[i] > DEEPEST_FALL * (mean[i] * mean[i] + variance));
        vanished |= fell;
    }
    /* Only a reading without noise rightly takes a variance to 0. */
    lost |= sys->may_be_exact ? vanished & thin_ahead : vanished;
    thin |= thin_ahead;
    const lane *given = GROUP(coefficients);
    if (lane_any(thin | singular))
        lost |= (thin | singular) & (resolves(sys, given + sys->H, given + sys->R, Q, peak, thin) |
                                     resolves(sys, GROUP(row_h), GROUP(row_noise), Q, peak, thin));
    mark_unusual(lanes, g, lost);
}

/* A cheap test that passes whenever mark_imprecise would mark a lane, and seldom otherwise. */
LANE_INLINE bool may_be_imprecise(size_t n, size_t states, const reference_lanes *lanes, size_t g)
{
    const lane *mean = GROUP(law), *Q = GROUP(step) + n * n + n, *predicted = GROUP(before);
    const lane *earlier = ud_weights(n, GROUP(held)), *removed = earlier + n;
    const double Q_weight = weight_of_Q(lanes->sys);
    lane excess = lane_of(0);
    for (size_t i = 0; i < n; i++) {
        lane pivot = mean[n + packed_at(i, i)];
        lane peak = predicted[i] + removed[i] + earlier[i] + Q_weight * Q[packed_at(i, i)];
        lane of_mean = predicted[n + i] - DEEPEST_FALL * mean[i] * mean[i];
        if (i < states)
            peak += lane_abs(of_mean) + of_mean;
        else
            pivot = lane_select(pivot > 0, pivot, predicted[i]);
        lane over = peak - DEEPEST_FALL * (pivot - DBL_MIN);
        excess += lane_abs(over) + over;
    }
    return lane_any(excess != 0);
}

LANE_INLINE void report_states(size_t n, size_t states, reference_lanes *lanes, lane *work)
{
    for (size_t g = 0; g < lanes->groups; g++) {
        const lane *mean = GROUP(law);
        lane *result = GROUP(result), zero = lane_of(0), other_zero = zero;
        ud_expand(n, states, mean + n, result + states, work);
        for (size_t i = 0; i < n; i++) {
            zero += 0 * mean[i];
            other_zero +=
                0 * (i < states ? result[states + i * states + i] : mean[n + packed_at(i, i)]);
            if (i < states)
                result[i] = mean[i];
        }
        mark_unusual(lanes, g, zero != other_zero);
        if (__builtin_expect(may_be_imprecise(n, states, lanes, g), false))
            mark_imprecise(lanes, g);
    }
}

LANE_INLINE void report_sized(size_t n, reference_lanes *lanes)
{
    SCRATCH(work, n, lanes);
    if (lanes->sys->states == n)
        report_states(n, n, lanes, work);
    else
        report_states(n, lanes->sys->states, lanes, (lane *)lanes->work);
}

/* Defines `name` as name_sized, with the size a constant where it is small. */
#define BY_SIZE(name)                                                                              \
    static __attribute__((noinline)) void name(reference_lanes *lanes)                             \
    {                                                                                              \
        size_t n = lanes->sys->n;                                                                  \
        if (!LANES_UNROLLED || n > LANES_UNROLLED)                                                 \
            name##_sized(n, lanes);                                                                \
        else if (n == 6)                                                                           \
            name##_sized(6, lanes);                                                                \
        else if (n == 5)                                                                           \
            name##_sized(5, lanes);                                                                \
        else if (n == 4)                                                                           \
            name##_sized(4, lanes);                                                                \
        else if (n == 3)                                                                           \
            name##_sized(3, lanes);                                                                \
        else if (n == 2)                                                                           \
            name##_sized(2, lanes);                                                                \
        else                                                                                       \
            name##_sized(1, lanes);                                                                \
    }

BY_SIZE(predict)
BY_SIZE(innovate)
BY_SIZE(update)
BY_SIZE(report)
