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

LANE_INLINE lane ud_dot(size_t n, const lane *a, const lane *b)
{
    lane sum = n ? a[0] * b[0] : lane_of(0);
#if LANES == 1
#pragma omp simd reduction(+ : sum)
#endif
    for (size_t k = 1; k < n; k++)
        sum += a[k] * b[k];
    return sum;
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
        lane_mask kept = column[j] > UD_PIVOT * lane_abs(whole);
        if (check) {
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

#define UD_PROPAGATE_WORK(n) (2 * (n) * (n) + 5 * (n))

/* P <- A P A' + N, for an n x n A and a factored N, by Thornton's weighted Gram-Schmidt on the rows
 * of [A U, U_N]. */
LANE_INLINE void ud_propagate(size_t n, lane *restrict ud, const lane *restrict A,
                              const lane *restrict noise, lane *restrict work)
{
    lane *left = work, *right = left + n * n, *weight = right + n * n;
    lane *left_scaled = weight + n, *right_scaled = left_scaled + n, *removed = right_scaled + n;
    for (size_t i = 0; i < n; i++) {
        ud_project(n, ud, A + i * n, left + i * n);
        right[i * n + i] = lane_of(1);
        for (size_t k = i + 1; k < n; k++)
            right[i * n + k] = noise[packed_at(i, k)];
        weight[i] = ud[packed_at(i, i)];
        removed[i] = lane_of(0);
    }
    for (size_t j = n; j-- > 0;) {
        /* Row j of the right half is zero before column j. */
        const lane *l = left + j * n, *r = right + j * n;
        for (size_t k = 0; k < n; k++)
            left_scaled[k] = weight[k] * l[k];
        for (size_t k = j; k < n; k++)
            right_scaled[k] = noise[packed_at(k, k)] * r[k];
        lane d = ud_dot(n, l, left_scaled) + ud_dot(n - j, r + j, right_scaled + j);
        lane_mask independent = lane_not(d <= UD_DEPENDENT * removed[j]);
        ud[packed_at(j, j)] = lane_where(independent, d);
        lane inverse = lane_where(independent, lane_invert(d));
        for (size_t i = 0; i < j; i++) {
            lane shared = ud_dot(n, left + i * n, left_scaled) +
                          ud_dot(n - j, right + i * n + j, right_scaled + j);
            lane u = shared * inverse;
            ud[packed_at(i, j)] = u;
            removed[i] += u * shared;
            for (size_t k = 0; k < n; k++)
                left[i * n + k] -= u * l[k];
            for (size_t k = j; k < n; k++)
                right[i * n + k] -= u * r[k];
        }
    }
}

/* Conditions on a reading h'x + N(0, r), by Bierman's update. Gives the gain and 1 / s, and returns
 * the reading's predicted variance s. Where that is 0 the reading was known and nothing changes.
 * Set `exact` to have cancellation recognised where r is 0. f holds n. */
LANE_INLINE lane ud_observe(size_t n, lane *restrict ud, const lane *restrict h, lane r, bool exact,
                            lane *restrict gain, lane *restrict inverse_s, lane *restrict f)
{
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
        inverse = lane_invert(next);
        column[j] = lane_select(next >= DBL_MIN, column[j] * (s * inverse), column[j]);
        s = next;
    }
    for (size_t j = 0; j < n; j++)
        gain[j] *= inverse;
    *inverse_s = inverse;
    return lane_where(s >= DBL_MIN, s);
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
