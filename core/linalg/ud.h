/* Covariances as P = U D U', with U unit upper triangular, in lanes. A factor is packed, with D on
 * its diagonal. Every threshold is relative, so no result depends on the data's units. */
#pragma once

#include "core/linalg/lane.h"
#include "core/linalg/packed.h"

/* A pivot this small beside its variance is the rounding of a singular matrix. */
#define UD_PIVOT (32 * DBL_EPSILON)

/* Typed matrices may miss being symmetric and positive by this much. */
#define UD_SLACK 1e-8

/* A sum this small beside its terms has cancelled. Far above one rounding, since an exact
 * constraint must still be recognised after millions of steps. */
#define UD_CANCELLED 0x1p-36

/* Orthogonalising leaves a few roundings of a row that depends on the others. */
#define UD_DEPENDENT (16 * DBL_EPSILON * DBL_EPSILON)

/* a - b, or 0 where that is only what rounding left. */
LANE_INLINE lane ud_cancel(lane a, lane b)
{
    lane rest = a - b;
    return lane_where(lane_abs(rest) > UD_CANCELLED * lane_abs(a), rest);
}

/* sum + a'b */
LANE_INLINE lane ud_dot_onto(lane sum, size_t n, const lane *a, const lane *b)
{
#if LANES == 1
#pragma omp simd reduction(+ : sum)
#endif
    for (size_t k = 0; k < n; k++)
        sum += a[k] * b[k];
    return sum;
}

LANE_INLINE lane ud_dot(size_t n, const lane *a, const lane *b)
{
    return n ? ud_dot_onto(a[0] * b[0], n - 1, a + 1, b + 1) : lane_of(0);
}

/* Factors the packed P. With check, returns where it is not positive semi-definite. */
LANE_INLINE lane_mask ud_factor(size_t n, const lane *restrict P, lane *restrict ud, bool check)
{
    lane_mask bad = {0};
    for (size_t k = 0; k < packed_size(n); k++)
        ud[k] = P[k];
    for (size_t j = n; j-- > 0;) {
        lane *column = ud + packed_size(j);
        lane whole = P[packed_at(j, j)];
        /* A matrix that is checked may be singular, and small later pivots magnify its roundings.
         */
        lane terms = lane_abs(whole);
        for (size_t k = j + 1; check && k < n; k++)
            terms += ud[packed_at(j, k)] * ud[packed_at(j, k)] * P[packed_at(k, k)];
        lane_mask kept = column[j] > UD_PIVOT * terms;
        if (check) {
            kept |= column[j] > UD_SLACK * lane_abs(whole);
            bad |= column[j] < -UD_SLACK * whole;
            for (size_t i = 0; i < j; i++)
                bad |= lane_not(kept) &
                       (column[i] * column[i] > UD_SLACK * whole * P[packed_at(i, i)]);
        }
        /* An overflow must show, and not pass for a zero pivot. */
        column[j] = lane_where(kept, column[j]) + 0 * whole;
        lane inverse = lane_invert(column[j]);
        for (size_t k = j; k-- > 0;) {
            lane u = column[k] * inverse;
            for (size_t i = 0; i <= k; i++)
                ud[packed_at(i, k)] -= column[i] * u;
            column[k] = u;
        }
    }
    return bad;
}

/* Packs the n x n matrix A, and returns where it is not symmetric. */
LANE_INLINE lane_mask ud_pack(size_t n, const lane *restrict A, lane *restrict P)
{
    lane_mask bad = {0};
    for (size_t j = 0; j < n; j++)
        for (size_t i = 0; i <= j; i++) {
            lane upper = A[i * n + j], lower = A[j * n + i];
            bad |= lane_abs(upper - lower) > UD_SLACK * lane_abs(upper);
            P[packed_at(i, j)] = upper;
        }
    return bad;
}

/* The leading count x count block of U D U', in full. work holds n. */
LANE_INLINE void ud_expand(size_t n, size_t count, const lane *restrict ud, lane *restrict P,
                           lane *restrict work)
{
    for (size_t j = 0; j < count; j++) {
        work[j] = ud[packed_at(j, j)];
        for (size_t k = j + 1; k < n; k++)
            work[k] = ud[packed_at(j, k)] * ud[packed_at(k, k)];
        for (size_t i = 0; i <= j; i++) {
            lane sum = i == j ? work[j] : ud[packed_at(i, j)] * work[j];
            for (size_t k = j + 1; k < n; k++)
                sum += ud[packed_at(i, k)] * work[k];
            P[i * count + j] = P[j * count + i] = sum;
        }
    }
}

/* f = U' h. */
LANE_INLINE void ud_project(size_t n, const lane *restrict ud, const lane *restrict h,
                            lane *restrict f)
{
    for (size_t j = 0; j < n; j++) {
        lane sum = h[j];
        for (size_t i = 0; i < j; i++)
            sum += ud[packed_at(i, j)] * h[i];
        f[j] = sum;
    }
}

/* P <- A P A' + N, for an n x n A and a factored N, is Thornton's weighted Gram-Schmidt on the rows
 * of [A U, U_N]. The rows' left halves, their right halves (packed), the left's weights and the
 * variance removed from each row lie in UD_ROWS_SIZE numbers. */
#define UD_ROWS_SIZE(n) ((n) * (n) + (n) * ((n) + 1) / 2 + 2 * (n))
#define UD_PROPAGATE_WORK(n) (UD_ROWS_SIZE(n) + 2 * (n))

/* Row i's, from column i + 1 on. */
LANE_INLINE lane *ud_right_half(size_t n, lane *rows, size_t i)
{
    return rows + n * n + packed_size(n - 1 - i);
}

/* The n weights, which are the old D, and then the n variances removed. */
LANE_INLINE lane *ud_weights(size_t n, lane *rows)
{
    return rows + n * n + packed_size(n);
}

LANE_INLINE void ud_propagate_begin(size_t n, const lane *restrict ud, const lane *restrict A,
                                    lane *restrict rows)
{
    lane *weight = ud_weights(n, rows), *removed = weight + n;
    for (size_t i = 0; i < n; i++) {
        ud_project(n, ud, A + i * n, rows + i * n);
        weight[i] = ud[packed_at(i, i)];
        removed[i] = lane_of(0);
    }
}

/* Column j of the new factor, after those to its right. Row j's right half is 1 at column j and 0
 * before, so until now the other rows have the noise's entries there. work holds 2 n. */
LANE_INLINE void ud_propagate_column(size_t n, size_t j, lane *restrict ud,
                                     const lane *restrict noise, lane *restrict rows,
                                     lane *restrict work)
{
    lane *weight = ud_weights(n, rows), *removed = weight + n;
    lane *left_scaled = work, *right_scaled = work + n;
    const lane *l = rows + j * n;
    const lane *r = ud_right_half(n, rows, j);
    size_t later = n - 1 - j;
    for (size_t k = 0; k < n; k++)
        left_scaled[k] = weight[k] * l[k];
    for (size_t k = 0; k < later; k++)
        right_scaled[k] = noise[packed_at(j + 1 + k, j + 1 + k)] * r[k];
    lane own = noise[packed_at(j, j)];
    lane d = ud_dot_onto(own, later, r, right_scaled) + ud_dot(n, l, left_scaled);
    lane_mask independent = lane_not(d <= UD_DEPENDENT * removed[j]);
    ud[packed_at(j, j)] = lane_where(independent, d);
    lane inverse = lane_where(independent, lane_invert(d));
    for (size_t i = 0; i < j; i++) {
        lane *other = ud_right_half(n, rows, i) + j - i;
        lane shared = ud_dot_onto(noise[packed_at(i, j)] * own, later, other, right_scaled) +
                      ud_dot(n, rows + i * n, left_scaled);
        lane u = shared * inverse;
        ud[packed_at(i, j)] = u;
        removed[i] += u * shared;
        for (size_t k = 0; k < n; k++)
            rows[i * n + k] -= u * l[k];
        other[-1] = noise[packed_at(i, j)] - u;
        for (size_t k = 0; k < later; k++)
            other[k] -= u * r[k];
    }
}

/* Columns `first` to end - 1. */
LANE_INLINE void ud_propagate_columns(size_t n, size_t first, size_t end, lane *restrict ud,
                                      const lane *restrict noise, lane *restrict rows,
                                      lane *restrict work)
{
    for (size_t j = end; j-- > first;)
        ud_propagate_column(n, j, ud, noise, rows, work);
}

LANE_INLINE void ud_propagate(size_t n, lane *restrict ud, const lane *restrict A,
                              const lane *restrict noise, lane *restrict work)
{
    ud_propagate_begin(n, ud, A, work);
    ud_propagate_columns(n, 0, n, ud, noise, work, work + UD_ROWS_SIZE(n));
}

/* What is known of a reading's variance r, and so what care it needs. */
typedef enum {
    UD_NOISY, /* it is positive, so no division is by zero */
    UD_ANY,
    UD_EXACT /* where it is 0, cancellation must be recognised */
} ud_noise;

/* Conditions on a reading h'x + N(0, r), by Bierman's update. Gives the gain and 1 / s, and returns
 * the reading's predicted variance s. Where that is 0 the reading was known and nothing changes.
 * f holds n. */
LANE_INLINE lane ud_observe(size_t n, lane *restrict ud, const lane *restrict h, lane r,
                            ud_noise noise, lane *restrict gain, lane *restrict inverse_s,
                            lane *restrict f)
{
    bool exact = noise == UD_EXACT, noisy = noise == UD_NOISY;
    ud_project(n, ud, h, f);
    for (size_t j = 0; exact && j < n; j++) {
        lane terms = lane_abs(h[j]);
        for (size_t i = 0; i < j; i++)
            terms += lane_abs(h[i] * ud[packed_at(i, j)]);
        f[j] = lane_where((r != 0) | (lane_abs(f[j]) > UD_CANCELLED * terms), f[j]);
    }

    lane s = r, inverse = lane_of(0);
    for (size_t j = 0; j < n; j++) {
        lane *column = ud + packed_size(j);
        lane g = column[j] * f[j], pull = f[j] * inverse;
        for (size_t i = 0; i < j; i++) {
            lane u = column[i];
            column[i] = u - gain[i] * pull;
            gain[i] += u * g;
            if (exact)
                column[i] = lane_where(
                    (r != 0) | (lane_abs(column[i]) > UD_CANCELLED * lane_abs(u)), column[i]);
        }
        gain[j] = g;
        lane next = s + f[j] * g;
        inverse = noisy ? 1 / next : lane_invert(next);
        lane shrunk = column[j] * (s * inverse);
        column[j] = noisy ? shrunk : lane_select(next >= DBL_MIN, shrunk, column[j]);
        s = next;
    }
    for (size_t j = 0; j < n; j++)
        gain[j] *= inverse;
    *inverse_s = inverse;
    return noisy ? s : lane_where(s >= DBL_MIN, s);
}

/* rows <- U^-1 rows, for count x width rows and a count x count factor: readings with noise U D U'
 * become readings with independent noises D. */
LANE_INLINE void ud_decorrelate(size_t count, const lane *restrict ud, size_t width,
                                lane *restrict rows)
{
    for (size_t j = count; j-- > 0;)
        for (size_t i = 0; i < j; i++)
            for (size_t k = 0; k < width; k++)
                rows[i * width + k] =
                    ud_cancel(rows[i * width + k], ud[packed_at(i, j)] * rows[j * width + k]);
}
