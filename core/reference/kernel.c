/* The filter's arithmetic. Compiled once for each instruction set and width, as LANES_KERNEL, with
 * the commonest sizes unrolled. */

#include "core/reference/lanes.h"
#include "core/reference/transition.h"

#define LOG_2PI 1.8378770664093454836

/* The largest size that is compiled as a constant. */
#ifndef LANES_UNROLLED
#define LANES_UNROLLED (LANES == 1 ? 0 : 4)
#endif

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
    lane *step = (lane *)lanes->step, *noise = (lane *)lanes->noise, *work = (lane *)lanes->work;
    lane *mean = (lane *)lanes->law, dt = *(lane *)lanes->dt;
    *(lane *)lanes->faults = lane_of(0);

    /* Regular ticks find the step of the last ones still there. */
    if (!sys->constant_dynamics || lane_any(dt != *(lane *)lanes->step_dt)) {
        *(lane *)lanes->step_dt = dt;
        if (sys->steps) {
            given_step(n, lanes);
        } else {
            transition_over(n, sys, (const lane *)lanes->coefficients, dt, step, work);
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
static lane innovation_terms(const reference_lanes *lanes, size_t j, const lane *shift)
{
    const reference_system *sys = lanes->sys;
    const lane *h = (const lane *)lanes->rows + j * (sys->n + 1);
    lane terms = lane_abs(((const lane *)lanes->y)[j]) +
                 lane_abs(((const lane *)lanes->coefficients)[sys->h0 + j]);
    for (size_t i = 0; i < sys->n; i++)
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

LANE_INLINE void update_sized(size_t n, const reference_lanes *lanes)
{
    const reference_system *sys = lanes->sys;
    size_t m = sys->channels;
    lane *innovation = (lane *)lanes->result + lanes_innovation_at(sys);
    prepare_rows(n, lanes, innovation);

    lane *mean = (lane *)lanes->law, *shift = (lane *)lanes->work, *gain = shift + n, *f = gain + n;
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
        bool exact = !sys->path && lane_any(read & (r == 0));
        lane s = ud_observe(n, mean + n, row, r, exact, gain, &inverse, f);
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
            contradicts |= known & (lane_abs(v) > UD_CANCELLED * innovation_terms(lanes, j, shift));
    }
    for (size_t i = 0; i < n; i++)
        mean[i] += shift[i];
    rebase(n, lanes, innovation);

    lane loglik = -0.5 * (count * LOG_2PI + lane_log(det, power) + nis);
    lane_mask unscored = any_known | (count == 0);
    innovation[m] = lane_select(unscored, lane_of(NAN), nis);
    innovation[m + 1] = lane_select(unscored, lane_of(NAN), loglik);
    add_fault(lanes, contradicts, LANES_CONTRADICTS);
}

LANE_INLINE void report_sized(size_t n, const reference_lanes *lanes)
{
    size_t states = lanes->sys->states;
    const lane *mean = (const lane *)lanes->law;
    lane *result = (lane *)lanes->result, *P = (lane *)lanes->work, zero = lane_of(0);
    ud_expand(n, n, mean + n, P, P + n * n);
    for (size_t i = 0; i < n; i++) {
        zero += 0 * mean[i] + 0 * P[i * n + i];
        if (i >= states)
            continue;
        result[i] = mean[i];
        for (size_t j = 0; j < n; j++)
            if (j < states)
                result[states + i * states + j] = P[i * n + j];
    }
    add_fault(lanes, zero != 0, LANES_OVERFLOW);
}

static void gather(size_t count, const double *const *rows, double *array)
{
    for (size_t i = 0; i < count; i++)
        for (size_t k = 0; k < LANES; k++)
            array[i * LANES + k] = rows[k][i];
}

static void scatter(size_t count, const double *array, double *const *rows)
{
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
