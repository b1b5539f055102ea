/* The filter's arithmetic. Compiled once for each instruction set and width, as LANES_KERNEL, with
 * the commonest sizes unrolled.
 *
 * One group's tick is a long chain of divisions, each waiting for the last. So the work is cut into
 * short passes over all the groups, whose chains the processor can overlap. */

#ifndef __clang__
/* A copy loop turned into a call to memmove would keep its array out of registers. */
#pragma GCC optimize("no-tree-loop-distribute-patterns")
/* Groups never overlap, so carrying numbers from one to the next only wastes registers. */
#pragma GCC optimize("no-predictive-commoning")
#if LANES > 1
#pragma GCC optimize("no-tree-vectorize")
#endif
#endif

#include "core/linalg/transpose.h"
#include "core/reference/lanes.h"
#include "core/reference/transition.h"

#define LOG_2PI 1.8378770664093454836

/* The largest size that is compiled as a constant. */
#ifndef LANES_UNROLLED
#define LANES_UNROLLED (LANES == 1 ? 0 : 4)
#endif

/* Scratch for size n. At an unrolled size it is a local array, which can live in registers. */
#define SCRATCH(name, n, lanes)                                                                    \
    lane name##_local[4 * LANES_UNROLLED + 1];                                                     \
    lane *const name = (n) <= LANES_UNROLLED ? name##_local : (lane *)(lanes)->work

/* Group g's part of an array. */
#define GROUP(array) ((lane *)(lanes->array + g * lanes->stride))

LANE_INLINE lane *readings(const reference_lanes *lanes, size_t g, size_t channel)
{
    return (lane *)(lanes->y + channel * LANES_BLOCK) + g;
}

LANE_INLINE void add_fault(reference_lanes *lanes, size_t g, lane_mask where, unsigned fault)
{
    if (__builtin_expect(!lane_any(where), true))
        return;
    lanes->faulty = true;
    ((lane_bits *)lanes->faults)[g] |=
        lane_to_bits(lane_where(where, lane_from_bits((lane_bits){0} + fault)));
}

LANE_INLINE void given_step(size_t n, reference_lanes *lanes, size_t g)
{
    const lane *coefficients = GROUP(coefficients);
    lane *step = GROUP(step), *Q = step + n * n + n;
    memcpy(step, coefficients + lanes->sys->F, n * n * sizeof(lane));
    memcpy(step + n * n, coefficients + lanes->sys->c, n * sizeof(lane));
    lane_mask bad = ud_pack(n, coefficients + lanes->sys->G, Q);
    add_fault(lanes, g, bad | ud_factor(n, Q, GROUP(noise), true), LANES_BAD_Q);
}

LANE_INLINE void find_steps(size_t n, reference_lanes *lanes)
{
    const reference_system *sys = lanes->sys;
    uint64_t unfactored = 0;
    for (size_t g = 0; g < lanes->groups; g++) {
        lane dt = ((lane *)lanes->dt)[g], *step_dt = (lane *)lanes->step_dt + g;
        /* Regular ticks find the step of the last ones still there. */
        if (sys->constant_dynamics && !lane_any(dt != *step_dt))
            continue;
        *step_dt = dt;
        if (sys->steps) {
            given_step(n, lanes, g);
        } else {
            transition_over(n, sys, GROUP(coefficients), dt, GROUP(step), (lane *)lanes->work);
            unfactored |= UINT64_C(1) << g;
        }
    }
    for (; unfactored; unfactored &= unfactored - 1) {
        size_t g = (size_t)__builtin_ctzll(unfactored);
        ud_factor(n, GROUP(step) + n * n + n, GROUP(noise), false);
    }
}

/* Up to the factor's last column, which is found first. */
LANE_INLINE void begin_step(size_t n, lane *restrict law, const lane *restrict step,
                            const lane *restrict noise, lane *restrict rows, lane *restrict work)
{
    for (size_t i = 0; i < n; i++)
        work[i] = ud_dot_onto(step[n * n + i], n, step + i * n, law);
    for (size_t i = 0; i < n; i++)
        law[i] = work[i];
    ud_propagate_begin(n, law + n, step, rows);
    ud_propagate_columns(n, n - 1, n, law + n, noise, rows, work);
}

LANE_INLINE void predict_sized(size_t n, reference_lanes *lanes)
{
    SCRATCH(work, n, lanes);
    if (lanes->faulty)
        memset(lanes->faults, 0, LANES_BLOCK * sizeof *lanes->faults);
    lanes->faulty = false;
    find_steps(n, lanes);
    for (size_t g = 0; g < lanes->groups; g++) {
        transpose(true, system_law_size(n), lanes->from + g * LANES, lanes->from_at, GROUP(law));
        begin_step(n, GROUP(law), GROUP(step), GROUP(noise), GROUP(held), work);
    }
    for (size_t g = 0; g < lanes->groups; g++)
        ud_propagate_columns(n, 0, n - 1, GROUP(law) + n, GROUP(noise), GROUP(held), work);
}

static void settle(reference_lanes *lanes)
{
    size_t n = lanes->sys->n;
    lane *step = (lane *)lanes->step;
    transition_add_identity(n, step, -1);
    for (int i = 0; i < LANES_SETTLE; i++)
        transition_double(n, lane_of(0) < 1, step, (lane *)lanes->work);
    transition_add_identity(n, step, 1);
    *(lane *)lanes->step_dt = lane_of(NAN);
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
        for (size_t g = 0; lanes->wants_spread && g < lanes->groups; g++) {
            const lane *ud = GROUP(law) + n;
            lane spread = GROUP(coefficients)[sys->R + j * m + j];
            ud_project(n, ud, GROUP(coefficients) + h, f);
            for (size_t k = 0; k < n; k++)
                spread += ud[packed_at(k, k)] * f[k] * f[k];
            GROUP(spread)[j] = spread;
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
    add_fault(lanes, g, bad | ud_factor(m, R, ud, true), LANES_BAD_R);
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
    add_fault(lanes, g, known & (lane_abs(v) > UD_CANCELLED * terms), LANES_CONTRADICTS);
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
        if (noise != UD_NOISY && __builtin_expect(lane_any((s == 0) | (r < 0)), false)) {
            add_fault(lanes, g, r < 0, LANES_BAD_R);
            check_known(lanes, g, j, s == 0, v);
            *nis = lane_select(s == 0, lane_of(NAN), *nis);
        }
    }
}

/* nis and loglik, which are nil if nothing was read or a reading was known. */
LANE_INLINE void score(reference_lanes *lanes, size_t g, lane nis)
{
    size_t m = lanes->sys->channels;
    lane *innovation = GROUP(result) + lanes_innovation_at(lanes->sys);
    /* The determinant of the innovations' covariance is det 2^power, so that it cannot overflow. */
    lane count = lane_of(0), power = count, det = lane_of(1);
    for (size_t j = 0; j < m; j++) {
        lane exponent;
        det *= lane_split(GROUP(spread)[j], &exponent);
        power += exponent;
        count += lane_where(lane_finite(innovation[j]), lane_of(1));
    }
    lane loglik = -0.5 * (count * LOG_2PI + lane_log(det, power) + nis);
    lane_mask scored = (count > 0) & (nis >= 0);
    innovation[m] = lane_select(scored, nis, lane_of(NAN));
    innovation[m + 1] = lane_select(scored, loglik, lane_of(NAN));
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
        score(lanes, g, GROUP(held)[n]);
    }
    for (size_t g = 0; sys->path && g < lanes->groups; g++)
        rebase(n, lanes, g);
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
        add_fault(lanes, g, zero != other_zero, LANES_OVERFLOW);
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
    static void name(reference_lanes *lanes)                                                       \
    {                                                                                              \
        size_t n = lanes->sys->n;                                                                  \
        if (!LANES_UNROLLED || n > LANES_UNROLLED)                                                 \
            name##_sized(n, lanes);                                                                \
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

static void scatter(const reference_lanes *lanes, size_t count, const double *array,
                    double *const *rows, size_t at)
{
    size_t k = 0;
    for (; k + LANES <= lanes->count; k += LANES, array += lanes->stride)
        transpose(false, count, rows + k, at, (lane *)array);
    for (; k < lanes->count; k++, array++)
        for (size_t i = 0; i < count; i++)
            rows[k][at + i] = array[i * LANES];
}

const lanes_kernel LANES_KERNEL = {LANES, predict, settle, innovate, update, report, scatter};
