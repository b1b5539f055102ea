/* The filter's arithmetic. Compiled once for each instruction set and width, as LANES_KERNEL, with
 * the commonest sizes unrolled. */

#ifndef __clang__
/* A copy loop turned into a call to memmove would keep its array out of registers. */
#pragma GCC optimize("no-tree-loop-distribute-patterns")
#endif

#include "core/reference/lanes.h"
#include "core/reference/transition.h"

#define LOG_2PI 1.8378770664093454836

/* The largest size that is compiled as a constant. */
#ifndef LANES_UNROLLED
#define LANES_UNROLLED (LANES == 1 ? 0 : 4)
#endif

/* Scratch for size n. At an unrolled size it is a local array, which can live in registers. */
#define SCRATCH(name, n, lanes)                                                                    \
    lane name##_local[4 * (2 * LANES_UNROLLED * LANES_UNROLLED + LANES_UNROLLED) + 1];             \
    lane *const name = (n) <= LANES_UNROLLED ? name##_local : (lane *)(lanes)->work

LANE_INLINE void add_fault(const reference_lanes *lanes, lane_mask where, int fault)
{
    *(lane *)lanes->faults += lane_where(where, lane_of(fault));
}

LANE_INLINE void given_step(size_t n, const reference_lanes *lanes)
{
    const lane *coefficients = (const lane *)lanes->coefficients;
    lane *step = (lane *)lanes->step, *Q = step + n * n + n;
    memcpy(step, coefficients + lanes->sys->F, n * n * sizeof(lane));
    memcpy(step + n * n, coefficients + lanes->sys->c, n * sizeof(lane));
    lane_mask bad = ud_pack(n, coefficients + lanes->sys->G, Q);
    add_fault(lanes, bad | ud_factor(n, Q, (lane *)lanes->noise, true), LANES_BAD_Q);
}

LANE_INLINE void predict_sized(size_t n, const reference_lanes *lanes)
{
    const reference_system *sys = lanes->sys;
    lane *step = (lane *)lanes->step, *noise = (lane *)lanes->noise;
    SCRATCH(work, n, lanes);
    lane *mean = (lane *)lanes->law, dt = *(lane *)lanes->dt;
    *(lane *)lanes->faults = lane_of(0);

    /* Regular ticks find the step of the last ones still there. */
    if (!sys->constant_dynamics || lane_any(dt != *(lane *)lanes->step_dt)) {
        *(lane *)lanes->step_dt = dt;
        if (sys->steps) {
            given_step(n, lanes);
        } else {
            transition_over(n, sys, (const lane *)lanes->coefficients, dt, step,
                            (lane *)lanes->work);
            ud_factor(n, step + n * n + n, noise, false);
        }
    }
    transition_multiply(n, 1, step, mean, work);
    for (size_t i = 0; i < n; i++)
        mean[i] = work[i] + step[n * n + i];
    ud_propagate(n, mean + n, step, noise, work);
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

LANE_INLINE void innovate_sized(size_t n, const reference_lanes *lanes)
{
    const reference_system *sys = lanes->sys;
    const lane *coefficients = (const lane *)lanes->coefficients, *mean = (const lane *)lanes->law;
    lane *innovation = (lane *)lanes->result + lanes_innovation_at(sys), *f = (lane *)lanes->work;
    size_t m = sys->channels;
    for (size_t j = 0; j < m; j++) {
        const lane *h = coefficients + sys->H + j * n;
        innovation[j] = ((lane *)lanes->y)[j] - coefficients[sys->h0 + j] - ud_dot(n, h, mean);
        if (!lanes->wants_spread)
            continue;
        lane spread = coefficients[sys->R + j * m + j];
        ud_project(n, mean + n, h, f);
        for (size_t k = 0; k < n; k++)
            spread += mean[n + packed_at(k, k)] * f[k] * f[k];
        ((lane *)lanes->spread)[j] = spread;
    }
}

/* Factors the part of R that was read, and takes the correlation out of the rows. */
static lane_mask decorrelate_rows(const reference_lanes *lanes, const lane *innovation)
{
    size_t m = lanes->sys->channels;
    lane *R = (lane *)lanes->work, *ud = R + packed_size(m);
    lane_mask bad = ud_pack(m, (const lane *)lanes->coefficients + lanes->sys->R, R);
    for (size_t j = 0; j < m; j++)
        for (size_t i = 0; i <= j; i++)
            R[packed_at(i, j)] =
                lane_where(lane_finite(innovation[i] - innovation[j]), R[packed_at(i, j)]);
    bad |= ud_factor(m, R, ud, true);
    ud_decorrelate(m, ud, lanes->sys->n + 1, (lane *)lanes->rows);
    for (size_t j = 0; j < m; j++)
        ((lane *)lanes->row_noise)[j] = ud[packed_at(j, j)];
    return bad;
}

/* A missing reading becomes a row of zeros, which changes nothing. */
LANE_INLINE void prepare_rows(size_t n, const reference_lanes *lanes, const lane *innovation)
{
    const reference_system *sys = lanes->sys;
    const lane *coefficients = (const lane *)lanes->coefficients;
    size_t m = sys->channels;
    lane_mask bad = {0};
    for (size_t j = 0; j < m; j++) {
        lane_mask read = lane_finite(innovation[j]);
        lane *row = (lane *)lanes->rows + j * (n + 1);
        for (size_t i = 0; i < n; i++)
            row[i] = lane_where(read, coefficients[sys->H + j * n + i]);
        row[n] = lane_where(read, innovation[j]);
        lane r = lane_where(read, coefficients[sys->R + j * m + j]);
        ((lane *)lanes->row_noise)[j] = r;
        bad |= r < 0;
    }
    if (!sys->diagonal_noise)
        bad |= decorrelate_rows(lanes, innovation);
    add_fault(lanes, bad, LANES_BAD_R);
}

/* The size of the terms that went into row j's innovation, to tell its rounding from a real one. */
LANE_INLINE lane innovation_terms(size_t n, const reference_lanes *lanes, size_t j,
                                  const lane *shift)
{
    const reference_system *sys = lanes->sys;
    const lane *h = (const lane *)lanes->rows + j * (n + 1);
    lane terms = lane_abs(((const lane *)lanes->y)[j]) +
                 lane_abs(((const lane *)lanes->coefficients)[sys->h0 + j]);
    for (size_t i = 0; i < n; i++)
        terms += lane_abs(h[i]) * (lane_abs(((const lane *)lanes->law)[i]) + lane_abs(shift[i]));
    return terms;
}

/* A channel of `path` that was read has not moved since, and that is certain. */
LANE_INLINE void rebase(size_t n, const reference_lanes *lanes, const lane *innovation)
{
    lane *mean = (lane *)lanes->law, *ud = mean + n;
    for (size_t i = lanes->sys->states; i < n; i++) {
        lane_mask unread = lane_not(lane_finite(innovation[i - lanes->sys->states]));
        mean[i] = lane_where(unread, mean[i]);
        for (size_t k = i; k < n; k++)
            ud[packed_at(i, k)] = lane_where(unread, ud[packed_at(i, k)]);
    }
}

LANE_INLINE void update_rows(size_t n, const reference_lanes *lanes, bool exact)
{
    const reference_system *sys = lanes->sys;
    size_t m = sys->channels;
    lane *innovation = (lane *)lanes->result + lanes_innovation_at(sys);

    SCRATCH(shift, n, lanes);
    lane *mean = (lane *)lanes->law, *gain = shift + n, *f = gain + n, *ud = f + n;
    for (size_t i = 0; i < packed_size(n); i++)
        ud[i] = mean[n + i];
    for (size_t i = 0; i < n; i++)
        shift[i] = lane_of(0);
    /* The determinant of the innovations' covariance is det 2^power, so that it cannot overflow. */
    lane nis = lane_of(0), count = nis, power = nis, det = lane_of(1);
    lane_mask any_known = {0}, contradicts = {0};
    for (size_t j = 0; j < m; j++) {
        lane_mask read = lane_finite(innovation[j]);
        if (LANES == 1 && !lane_any(read))
            continue;
        const lane *row = (const lane *)lanes->rows + j * (n + 1);
        lane r = ((const lane *)lanes->row_noise)[j], v = row[n] - ud_dot(n, row, shift), inverse;
        lane s = ud_observe(n, ud, row, r, exact, gain, &inverse, f);
        for (size_t i = 0; i < n; i++)
            shift[i] += gain[i] * v;

        lane exponent;
        det *= lane_split(lane_select(s > 0, s, lane_of(1)), &exponent);
        power += exponent;
        nis += v * inverse * v;
        count += lane_where(read, lane_of(1));
        lane_mask known = read & (s == 0);
        any_known |= known;
        if (lane_any(known))
            contradicts |=
                known & (lane_abs(v) > UD_CANCELLED * innovation_terms(n, lanes, j, shift));
    }
    for (size_t i = 0; i < n; i++)
        mean[i] += shift[i];
    for (size_t i = 0; i < packed_size(n); i++)
        mean[n + i] = ud[i];
    rebase(n, lanes, innovation);

    lane loglik = -0.5 * (count * LOG_2PI + lane_log(det, power) + nis);
    lane_mask unscored = any_known | (count == 0);
    innovation[m] = lane_select(unscored, lane_of(NAN), nis);
    innovation[m + 1] = lane_select(unscored, lane_of(NAN), loglik);
    add_fault(lanes, contradicts, LANES_CONTRADICTS);
}

/* Whether a reading can lack noise is the system's property, not a lane's, so that neighbours never
 * decide which instructions a stream meets. */
LANE_INLINE void update_sized(size_t n, const reference_lanes *lanes)
{
    prepare_rows(n, lanes, (const lane *)lanes->result + lanes_innovation_at(lanes->sys));
    if (lanes->sys->may_be_exact)
        update_rows(n, lanes, true);
    else
        update_rows(n, lanes, false);
}

LANE_INLINE void report_sized(size_t n, const reference_lanes *lanes)
{
    size_t states = lanes->sys->states;
    const lane *mean = (const lane *)lanes->law;
    lane *result = (lane *)lanes->result, zero = lane_of(0);
    SCRATCH(work, n, lanes);
    if (states == n)
        ud_expand(n, n, mean + n, result + n, work);
    else
        ud_expand(n, states, mean + n, result + states, (lane *)lanes->work);
    for (size_t i = 0; i < n; i++) {
        zero += 0 * mean[i] +
                0 * (i < states ? result[states + i * states + i] : mean[n + packed_at(i, i)]);
        if (i < states)
            result[i] = mean[i];
    }
    add_fault(lanes, zero != 0, LANES_OVERFLOW);
}

#if LANES >= 4
/* Rows become lanes, and back, in blocks of 4 x 4. */
typedef double quad __attribute__((vector_size(32), aligned(8)));
typedef int64_t quad_order __attribute__((vector_size(32)));

#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (quad_order){__VA_ARGS__})
#endif

LANE_INLINE void transpose(const double *const from[4], double *const to[4])
{
    quad a = *(const quad *)from[0], b = *(const quad *)from[1];
    quad c = *(const quad *)from[2], d = *(const quad *)from[3];
    quad even_ab = SHUFFLE(a, b, 0, 4, 2, 6), odd_ab = SHUFFLE(a, b, 1, 5, 3, 7);
    quad even_cd = SHUFFLE(c, d, 0, 4, 2, 6), odd_cd = SHUFFLE(c, d, 1, 5, 3, 7);
    *(quad *)to[0] = SHUFFLE(even_ab, even_cd, 0, 1, 4, 5);
    *(quad *)to[1] = SHUFFLE(odd_ab, odd_cd, 0, 1, 4, 5);
    *(quad *)to[2] = SHUFFLE(even_ab, even_cd, 2, 3, 6, 7);
    *(quad *)to[3] = SHUFFLE(odd_ab, odd_cd, 2, 3, 6, 7);
}
#endif

/* The last block of a count overlaps the one before it. */
static void gather(size_t count, const double *const *rows, double *array)
{
#if LANES >= 4
    for (size_t next = 0; count >= 4 && next < count; next += 4)
        for (size_t k = 0, i = next + 4 < count ? next : count - 4; k < LANES; k += 4) {
            double *at = array + i * LANES + k;
            transpose(
                (const double *[]){rows[k] + i, rows[k + 1] + i, rows[k + 2] + i, rows[k + 3] + i},
                (double *[]){at, at + LANES, at + 2 * LANES, at + 3 * LANES});
        }
    if (count >= 4)
        return;
#endif
    for (size_t i = 0; i < count; i++)
        for (size_t k = 0; k < LANES; k++)
            array[i * LANES + k] = rows[k][i];
}

static void scatter(size_t count, const double *array, double *const *rows)
{
#if LANES >= 4
    for (size_t next = 0; count >= 4 && next < count; next += 4)
        for (size_t k = 0, i = next + 4 < count ? next : count - 4; k < LANES; k += 4) {
            const double *at = array + i * LANES + k;
            transpose((const double *[]){at, at + LANES, at + 2 * LANES, at + 3 * LANES},
                      (double *[]){rows[k] + i, rows[k + 1] + i, rows[k + 2] + i, rows[k + 3] + i});
        }
    if (count >= 4)
        return;
#endif
    for (size_t i = 0; i < count; i++)
        for (size_t k = 0; k < LANES; k++)
            rows[k][i] = array[i * LANES + k];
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

const lanes_kernel LANES_KERNEL = {LANES,  predict, settle, innovate,
                                   update, report,  gather, scatter};
