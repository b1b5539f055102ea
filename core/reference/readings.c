#include "core/reference/readings.h"

#include "core/linalg/ud.h"

enum {
    /* Past this exponent, products of entries would leave the range of doubles. */
    LARGEST_DOUBLE = 400,
    /* A loss that doubles cannot bear. */
    TOO_MUCH = WIDE_HARDWARE
};

static readings empty_set(wide_pool *pool, size_t n, size_t count)
{
    return (readings){pool, n, count, wide_new(pool, count * (n + 1)), wide_new(pool, count), 0};
}

/* The bits that must cancel in an entry of a row for it to count as 0. */
static long cancel_for(const readings *set, bool exact)
{
    long bits = set->pool->bits;
    return exact ? WIDE_EXACT_CANCEL : bits == WIDE_HARDWARE ? bits - 8 : bits / 2;
}

/* row -= times other. */
static void eliminate(const readings *set, wide *row, const wide *times, const wide *other,
                      bool exact)
{
    wide_eliminate(set->n, row, times, other, cancel_for(set, exact));
    wide_add_scaled(1, row + set->n, -1, times, other + set->n);
}

bool readings_of_tick(readings *set, wide_pool *pool, const reference_system *sys,
                      const double *coefficients, const double *y)
{
    size_t n = sys->n, m = sys->channels, count = 0, read[FILTERD_MAX_CHANNELS];
    double *R = wide_bytes(pool, 2 * packed_size(m) * sizeof *R), *ud = R + packed_size(m);
    bool lopsided = ud_pack(m, coefficients + sys->R, R);
    for (size_t j = 0; j < m; j++)
        if (!isnan(y[j]))
            read[count++] = j;
    *set = empty_set(pool, n, count);
    for (size_t j = 0; j < count; j++) {
        wide *row = readings_row(set, j);
        for (size_t i = 0; i < n; i++)
            wide_set_double(row + i, coefficients[sys->H + read[j] * n + i]);
        wide_subtract(row + n, wide_constants(pool, 1, y + read[j]),
                      wide_constants(pool, 1, coefficients + sys->h0 + read[j]));
        for (size_t i = 0; i <= j; i++)
            R[packed_at(i, j)] = R[packed_at(read[i], read[j])];
    }
    bool negative = ud_factor(count, R, ud, true);
    for (size_t j = count; j-- > 0;) {
        wide_set_double(set->r + j, ud[packed_at(j, j)]);
        for (size_t i = 0; i < j; i++)
            if (ud[packed_at(i, j)] != 0)
                eliminate(set, readings_row(set, i), wide_constants(pool, 1, ud + packed_at(i, j)),
                          readings_row(set, j), ud[packed_at(i, i)] == 0);
    }
    return !lopsided && !negative;
}

readings readings_copy(wide_pool *pool, const readings *set)
{
    readings copy = empty_set(pool, set->n, set->count);
    wide_set(set->count * (set->n + 1), copy.rows, set->rows);
    wide_set(set->count, copy.r, set->r);
    return copy;
}

/* Gentleman's rotation without roots, in variances so that they may be 0. With c = b_k / a_k, the
 * reading b - c a lacks entry k and has the variance t = r_b + c^2 r_a, and (r_b a + c r_a b) / t
 * is independent of it, with the variance r_a r_b / t. */
static void rotate(readings *set, size_t k, wide *b, wide *r_b, wide *work)
{
    size_t n = set->n;
    wide *a = readings_row(set, k), *r_a = set->r + k;
    wide *c = work, *share = c + 1, *t = share + 1, *old = t + 1;
    wide_divide(c, b + k, a + k);
    wide_multiply(share, c, r_a);
    wide_multiply(t, share, c);
    wide_add(t, t, r_b);
    wide_set(n + 1 - k, old + k, a + k);
    if (wide_sign(r_a)) {
        wide_divide(share, share, t);
        wide_divide(r_b, r_b, t);
        wide_multiply(r_a, r_a, r_b);
        for (size_t i = k + 1; i <= n; i++)
            wide_multiply(a + i, a + i, r_b);
        wide_add_scaled(n - k, a + k + 1, 1, share, b + k + 1);
    } else {
        /* Nothing bounds c, so a's other entries may swamp b's. */
        for (size_t i = k + 1; i < n; i++)
            if (wide_sign(a + i))
                set->loss = TOO_MUCH;
    }
    wide_eliminate(n - k - 1, b + k + 1, c, old + k + 1, cancel_for(set, !wide_sign(t)));
    wide_add_scaled(1, b + n, -1, c, old + n);
    wide_set_double(b + k, 0);
    wide_set(1, r_b, t);
}

/* Scales a row by a power of two, so that its variance or else its largest entry is near 1. */
static void normalise(readings *set, size_t i)
{
    wide *row = readings_row(set, i);
    long largest = -WIDE_BEYOND, r = wide_exponent(set->r + i);
    for (size_t k = 0; k < set->n; k++)
        largest = wide_max(largest, wide_exponent(row + k));
    long shift = wide_sign(set->r + i) ? r / 2 : largest;
    if (wide_max(largest, r) == WIDE_BEYOND || largest - shift > LARGEST_DOUBLE) {
        set->loss = wide_max(set->loss, TOO_MUCH);
        if (set->pool->bits == WIDE_HARDWARE)
            return;
    }
    if (shift > -WIDE_BEYOND && shift < WIDE_BEYOND / 2) {
        wide_shift(set->n + 1, row, -shift);
        wide_shift(1, set->r + i, -2 * shift);
    }
}

/* Rotations leave in each column roundings of its largest entry. That costs as many bits as the
 * column's pivot is smaller, unless the law already knows the state better than the roundings could
 * tell. */
static long merge_loss(const readings *set, const double *variances)
{
    long thin = 0, sharp = 0;
    for (size_t k = 0; k < set->n; k++) {
        long largest = -WIDE_BEYOND, pivot = wide_exponent(readings_row(set, k) + k);
        for (size_t i = 0; i <= k; i++)
            if (wide_sign(set->r + i))
                largest = wide_max(largest, wide_exponent(readings_row(set, i) + k));
        if (largest == -WIDE_BEYOND)
            continue;
        if (pivot == -WIDE_BEYOND || wide_sign(set->r + k))
            thin = wide_max(thin, wide_min(largest - pivot, WIDE_MAX_BITS));
        if (variances[k] != 0)
            sharp = wide_max(sharp, largest + ilogb(fmin(variances[k], DBL_MAX)) / 2);
    }
    return wide_min(thin, sharp);
}

readings readings_merge(const readings *first, const readings *second, const double *variances)
{
    size_t n = first->n, kept = 0;
    readings set = empty_set(first->pool, n, n); /* row k begins at entry k, or is all 0 */
    wide *b = wide_new(set.pool, 2 * n + 6), *r_b = b + n + 1;
    for (size_t i = 0; i < first->count + second->count; i++) {
        const readings *from = i < first->count ? first : second;
        size_t at = i < first->count ? i : i - first->count;
        wide_set(n + 1, b, readings_row(from, at));
        wide_set(1, r_b, from->r + at);
        for (size_t k = 0; k < n; k++) {
            if (wide_exponent(b + k) == -WIDE_BEYOND)
                continue;
            if (wide_exponent(readings_row(&set, k) + k) != -WIDE_BEYOND) {
                rotate(&set, k, b, r_b, r_b + 1);
                continue;
            }
            wide_set(n + 1, readings_row(&set, k), b);
            wide_set(1, set.r + k, r_b);
            break;
        }
    }
    for (size_t k = 0; k < n; k++)
        normalise(&set, k);
    long loss = merge_loss(&set, variances);
    /* With MPFR, half of the bits may cancel before an entry is taken for 0. */
    set.loss = wide_max(set.loss, set.pool->bits == WIDE_HARDWARE ? loss : 2 * loss);
    for (size_t k = 0; k < n; k++)
        if (wide_exponent(readings_row(&set, k) + k) != -WIDE_BEYOND) {
            wide_set(n + 1, readings_row(&set, kept), readings_row(&set, k));
            wide_set(1, set.r + kept++, set.r + k);
        }
    set.count = kept;
    return set;
}

/* z - H d = H Phi Z + N(0, S), with S = H Q H' + R, and S's factor makes the noises independent. */
readings readings_before(const readings *set, const wide_step *step)
{
    size_t n = set->n, count = set->count;
    wide_pool *pool = set->pool;
    readings next = empty_set(pool, n, count);
    wide *H = wide_new(pool, count * n), *columns = wide_new(pool, n * n);
    long *terms = wide_bytes(pool, 2 * count * sizeof *terms), *least = terms + count;
    long deepest = 2L * WIDE_EXACT_CANCEL + 4 * step->growth;
    next.loss = wide_max(set->loss, step->loss + 2 * step->growth);
    for (size_t i = 0; i < n * n; i++)
        wide_set(1, columns + i, step->Phi + i % n * n + i / n);
    for (size_t i = 0; i < count; i++) {
        wide *h = H + i * n, *row = readings_row(&next, i);
        bool exact = !wide_sign(set->r + i);
        wide_set(n, h, readings_row(set, i));
        wide_dot(row + n, n, h, step->d);
        wide_subtract(row + n, readings_row(set, i) + n, row + n);
        terms[i] = wide_exponent(set->r + i);
        for (size_t k = 0; k < n; k++) {
            if (wide_dot(row + k, n, h, columns + k * n) - wide_exponent(row + k) >=
                cancel_for(set, false))
                wide_set_double(row + k, 0);
            terms[i] =
                wide_max(terms[i], 2 * wide_exponent(h + k) + wide_exponent(step->Q + k * n + k));
        }
        least[i] = exact ? terms[i] - deepest : -WIDE_BEYOND;
    }

    wide *S = wide_sandwich(pool, count, n, H, step->Q);
    for (size_t i = 0; i < count; i++)
        wide_add(S + i * count + i, S + i * count + i, set->r + i);
    wide_factor(pool, count, S, least);
    for (size_t j = count; j-- > 0;) {
        const wide *pivot = S + j * count + j;
        wide_set(1, next.r + j, pivot);
        for (size_t i = 0; i < j; i++)
            eliminate(&next, readings_row(&next, i), S + j * count + i, readings_row(&next, j),
                      !wide_sign(S + i * count + i));
        /* A pivot is at least its row's own variance. */
        long floor = wide_max(wide_exponent(set->r + j), least[j]);
        if (terms[j] > -WIDE_BEYOND / 2)
            next.loss = wide_max(next.loss, terms[j] - wide_max(wide_exponent(pivot), floor));
    }
    for (size_t i = 0; i < count; i++)
        normalise(&next, i);
    return next;
}
