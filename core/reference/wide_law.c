#include "core/reference/wide_law.h"

#include <float.h>
#include <math.h>

#include "core/linalg/packed.h"

enum {
    /* A reading may see the diffuse part this much more faintly than any before it. That is a
     * season of a year read each 100 ns; a fainter sight is the rounding of the model's own
     * numbers. */
    FAINTER = 48,
    /* A's bits beyond those that faint sights need, and the most that growth adds up to. */
    CLEAN_SPARE = 128,
    CLEAN_MOST = WIDE_MAX_BITS / 2,
    /* Up to here bits are too cheap to be worth saving by a guess at how faint sights will be. */
    CLEAN_CHEAP = 1024,
    /* A difference within this many bits of the last one is rounding. */
    ROUNDING = 8,
    /* A variance that falls this much further than anything explains is taken as zero. */
    VANISHED = 128,
    /* Nothing below this exponent shows in a double. */
    UNDERFLOW = DBL_MIN_EXP - DBL_MANT_DIG
};

static void note_peaks(wide_law *law)
{
    for (size_t i = 0; i < law->n; i++) {
        law->peak[i] = wide_exponent(law->cov + i * law->n + i);
        law->mean_peak[i] = wide_exponent(law->mean + i);
    }
}

static wide_law empty_law(wide_pool *pool, size_t n, size_t rank)
{
    long *peaks = wide_bytes(pool, 2 * n * sizeof *peaks);
    return (wide_law){.pool = pool,
                      .n = n,
                      .rank = rank,
                      .mean = wide_new(pool, n),
                      .cov = wide_new(pool, n * n),
                      .A = wide_new(pool, rank * n),
                      .peak = peaks,
                      .mean_peak = peaks + n};
}

long wide_law_bits(size_t rank, const filter_spill *spill)
{
    wide_law_head head = {.clean = rank ? CLEAN_SPARE + 2L * FAINTER * (long)rank : 0};
    if (spill && spill->size >= sizeof head)
        memcpy(&head, spill->data, sizeof head);
    else if (!rank)
        return WIDE_HARDWARE;
    /* Thinness is usually a little less than the loss, and a second try costs more than 64 bits. */
    long thin = wide_min(wide_max(head.thin, 0), WIDE_MAX_BITS);
    long bits =
        wide_max(wide_bits_for(thin + 48, WIDE_HARDWARE), head.rank || rank ? head.clean : 0);
    return (wide_min(bits, WIDE_MAX_BITS) + 63) / 64 * 64;
}

wide_law wide_law_of(wide_pool *pool, size_t n, const double *law, size_t rank, const double *A)
{
    wide_law made = empty_law(pool, n, rank);
    made.cov = wide_expand(pool, n, law + n);
    made.clean = wide_law_bits(rank, NULL);
    for (size_t i = 0; i < n; i++)
        wide_set_double(made.mean + i, law[i]);
    for (size_t i = 0; i < rank * n; i++)
        wide_set_double(made.A + i, A[i]);
    note_peaks(&made);
    for (size_t i = 0; i < n; i++)
        if (law[n + packed_at(i, i)] > 0)
            made.thin = wide_max(made.thin, made.peak[i] - ilogb(law[n + packed_at(i, i)]));
    made.slack = made.thin = wide_min(made.thin, 2L * WIDE_EXACT_CANCEL);
    return made;
}

wide_law wide_law_of_noise(wide_pool *pool, size_t n, const wide *cov)
{
    wide_law made = empty_law(pool, n, 0);
    wide_set(n * n, made.cov, cov);
    note_peaks(&made);
    return made;
}

wide_law wide_law_copy(const wide_law *law)
{
    size_t n = law->n;
    wide_law made = *law, room = empty_law(law->pool, n, law->rank);
    wide_set(n, made.mean = room.mean, law->mean);
    wide_set(n * n, made.cov = room.cov, law->cov);
    wide_set(law->rank * n, made.A = room.A, law->A);
    made.peak = memcpy(room.peak, law->peak, 2 * n * sizeof *law->peak);
    made.mean_peak = room.mean_peak;
    return made;
}

static void mirror_lower(wide_law *law)
{
    for (size_t i = 0; i < law->n; i++)
        for (size_t j = 0; j < i; j++)
            wide_set(1, law->cov + j * law->n + i, law->cov + i * law->n + j);
}

static bool within(int64_t value, int64_t most)
{
    return value >= 0 && value <= most;
}

/* After the head come the mean, A, and the rows of cov's lower triangle. */
bool wide_law_load(wide_law *law, wide_pool *pool, size_t n, const filter_spill *spill)
{
    bytes_reader in = {spill->data, spill->size, false};
    wide_law_head head = {0};
    bytes_read(&in, &head, sizeof head);
    if (!within(head.rank, (int64_t)n) || !within(head.thin, WIDE_MAX_BITS) ||
        !within(head.clean, WIDE_MAX_BITS) || !within(head.faint, WIDE_MAX_BITS))
        return false;
    *law = empty_law(pool, n, (size_t)head.rank);
    law->slack = law->thin = head.thin;
    law->clean = head.clean;
    law->faint = head.faint;
    law->unrounded = true;
    bool whole =
        wide_load(head.bits, n, law->mean, &in) && wide_load(head.bits, law->rank * n, law->A, &in);
    for (size_t i = 0; whole && i < n; i++)
        whole = wide_load(head.bits, i + 1, law->cov + i * n, &in);
    mirror_lower(law);
    note_peaks(law);
    return whole && !in.size;
}

void wide_law_save(const wide_law *law, filterd_bytes *out)
{
    wide_law_head head = {law->pool->bits, (int64_t)law->rank, law->thin, law->clean, law->faint};
    filterd_bytes_append(out, &head, sizeof head);
    wide_save(law->pool, law->n, law->mean, out);
    wide_save(law->pool, law->rank * law->n, law->A, out);
    for (size_t i = 0; i < law->n; i++)
        wide_save(law->pool, i + 1, law->cov + i * law->n, out);
}

/* Drops columns of zeros, and scales the others so that their largest entries are near 1. */
static void tidy_columns(wide_law *law)
{
    size_t n = law->n, kept = 0;
    for (size_t k = 0; k < law->rank; k++) {
        long largest = -WIDE_BEYOND;
        for (size_t i = 0; i < n; i++)
            largest = wide_max(largest, wide_exponent(law->A + k * n + i));
        if (largest == -WIDE_BEYOND)
            continue;
        if (largest == WIDE_BEYOND)
            law->loss = WIDE_BEYOND;
        wide_set(n, law->A + kept * n, law->A + k * n);
        wide_shift(n, law->A + kept++ * n, -largest);
    }
    law->rank = kept;
}

/* Each step makes the next sight of A fainter by about what its slowest state moves. */
static long faintness_of(size_t n, const wide *Phi)
{
    long faintest = 0;
    for (size_t i = 0; i < n; i++) {
        double own = fabs(wide_double(Phi + i * n + i) - 1);
        long move = own > 0 ? ilogb(fmin(own, 1)) : -WIDE_BEYOND;
        for (size_t j = 0; j < n; j++)
            if (j != i)
                move = wide_max(
                    move, (wide_exponent(Phi + i * n + j) + wide_exponent(Phi + j * n + i)) / 2);
        if (move > -WIDE_BEYOND / 4)
            faintest = wide_max(faintest, -move);
    }
    return faintest ? wide_min(faintest + 12, FAINTER) : FAINTER;
}

static void predict_diffuse(wide_law *law, const wide_step *step)
{
    size_t n = law->n;
    long needed = CLEAN_SPARE + 2 * (law->faint + faintness_of(n, step->Phi) * (long)law->rank);
    law->clean = wide_min(law->clean, wide_max(needed, CLEAN_CHEAP));
    /* Growth turns the columns towards each other, and they must still be told apart. */
    law->clean = wide_max(law->clean, wide_min(law->clean + 4 * step->growth, CLEAN_MOST));
    law->loss = wide_max(law->loss, law->clean - CLEAN_SPARE);
    wide *A = wide_new(law->pool, law->rank * n);
    for (size_t k = 0; k < law->rank; k++)
        for (size_t i = 0; i < n; i++) {
            long terms = wide_dot(A + k * n + i, n, step->Phi + i * n, law->A + k * n);
            if (wide_exponent(A + k * n + i) <= terms - law->clean / 2)
                wide_set_double(A + k * n + i, 0);
        }
    law->A = A;
    tidy_columns(law);
}

/* The size that h'Z's variance would have if none of its terms cancelled. */
static long terms_of(const wide_law *law, const wide *h)
{
    long terms = -WIDE_BEYOND;
    for (size_t i = 0; i < law->n; i++)
        if (wide_sign(h + i))
            terms = wide_max(terms, 2 * wide_exponent(h + i) + law->peak[i]);
    return terms;
}

void wide_law_predict(wide_law *law, const wide_step *step)
{
    size_t n = law->n;
    wide_law next = empty_law(law->pool, n, 0);
    long grown = 4 * step->growth;
    for (size_t i = 0; i < n; i++) {
        long terms = wide_dot(next.mean + i, n, step->Phi + i * n, law->mean);
        wide_add(next.mean + i, next.mean + i, step->d + i);
        next.mean_peak[i] = wide_max(terms, wide_exponent(step->d + i));
        next.peak[i] =
            wide_max(terms_of(law, step->Phi + i * n), wide_exponent(step->Q + i * n + i));
        if (law->peak[i] > -WIDE_BEYOND)
            grown = wide_max(grown, next.peak[i] - law->peak[i]);
        if (law->unrounded && wide_sign(step->Q + i * n + i)) /* however little, noise is real */
            law->slack = wide_max(law->slack, next.peak[i] - wide_exponent(step->Q + i * n + i));
        if (!step->decays_exactly) {
            next.peak[i] = wide_max(next.peak[i], law->peak[i]);
            next.mean_peak[i] = wide_max(next.mean_peak[i], law->mean_peak[i]);
        }
    }
    law->cov = wide_sandwich(law->pool, n, n, step->Phi, law->cov);
    for (size_t i = 0; i < n * n; i++)
        wide_add(law->cov + i, law->cov + i, step->Q + i);
    law->mean = next.mean;
    law->peak = next.peak;
    law->mean_peak = next.mean_peak;
    law->slack += grown;
    law->loss = wide_max(law->loss, step->loss + 4 * step->growth);
    if (law->rank)
        predict_diffuse(law, step);
}

/* A reading, with what conditioning on it needs. */
typedef struct {
    wide_reading reading;
    wide *g;    /* P h */
    wide *seen; /* per column of A: h'a, with 0 for rounding */
    size_t pivot;
    long cancelled; /* in the column that h sees best */
    long terms;
} sight;

/* The pivot is `rank` if h sees no column. */
static void look_at_columns(const wide_law *law, const wide *h, bool exact, sight *at)
{
    wide *seen = at->seen = wide_new(law->pool, law->rank);
    at->pivot = law->rank;
    at->cancelled = law->faint + (exact ? WIDE_EXACT_CANCEL : FAINTER);
    for (size_t k = 0; k < law->rank; k++) {
        long lost = wide_dot(seen + k, law->n, h, law->A + k * law->n) - wide_exponent(seen + k);
        if (lost >= law->clean / 2) {
            wide_set_double(seen + k, 0);
        } else if (wide_sign(seen + k) && lost < at->cancelled) {
            at->cancelled = lost;
            at->pivot = k;
        }
    }
    /* The largest is the pivot, so that no column is swamped by a multiple of another. */
    for (size_t k = 0; at->pivot < law->rank && k < law->rank; k++)
        if (wide_exponent(seen + k) > wide_exponent(seen + at->pivot))
            at->pivot = k;
}

/* The reading fixes one entry of delta and says nothing else. With a its column, the gain is
 * K = a / h'a, the other columns lose what h sees of them, and with g = P h
 * P <- P - g K' - K (g - s K)'. The last term is left to the caller, with g changed to suit. */
static void spend_column(wide_law *law, const sight *at, wide *K)
{
    size_t n = law->n, pivot = at->pivot;
    const wide *seen = at->seen;
    law->faint = wide_max(law->faint, at->cancelled);
    for (size_t i = 0; i < n; i++) {
        wide_divide(K + i, law->A + pivot * n + i, seen + pivot);
        wide_set_double(law->A + pivot * n + i, 0);
        law->peak[i] = wide_max(law->peak[i], 2 * wide_exponent(K + i) + at->terms);
    }
    for (size_t k = 0; k < law->rank; k++)
        if (k != pivot)
            wide_eliminate(n, law->A + k * n, seen + k, K, law->clean / 2);
    tidy_columns(law);
    for (size_t i = 0; i < n; i++)
        wide_add_scaled(i + 1, law->cov + i * n, -1, at->g + i, K);
    wide_add_scaled(n, at->g, -1, at->reading.s, K);
}

/* Whether a predicted variance is only rounding. */
static bool is_known(wide_law *law, const wide *h, const wide *s, long terms, bool exact)
{
    long size = wide_exponent(s), present = -WIDE_BEYOND;
    if (!exact || terms <= -WIDE_BEYOND / 2)
        return wide_sign(s) <= 0;
    for (size_t i = 0; i < law->n; i++)
        present =
            wide_max(present, 2 * wide_exponent(h + i) + wide_exponent(law->cov + i * law->n + i));
    long least = wide_max(present, terms - WIDE_EXACT_CANCEL) - 2L * WIDE_EXACT_CANCEL - law->slack;
    law->loss = wide_max(law->loss, terms - (wide_sign(s) > 0 ? wide_max(size, least) : least));
    return wide_sign(s) <= 0 || size <= least;
}

static void note_sharpness(wide_law *law, long terms, long least)
{
    if (least != -WIDE_BEYOND)
        law->sharpness = wide_max(law->sharpness, terms - least);
    law->loss = wide_max(law->loss, law->sharpness);
    law->slack = wide_max(law->slack, law->sharpness);
}

static sight look(wide_law *law, const wide *h, const wide *z, const wide *r, long least)
{
    size_t n = law->n;
    wide *v = wide_new(law->pool, 2), *s = v + 1;
    sight at = {{READING_PREDICTED, v, s, wide_max(wide_dot(v, n, h, law->mean), wide_exponent(z))},
                .g = wide_product(law->pool, 1, n, n, h, law->cov),
                .terms = wide_max(terms_of(law, h), wide_exponent(r))};
    wide_subtract(v, z, v);
    wide_dot(s, n, h, at.g);
    wide_add(s, s, r);

    bool exact = least == -WIDE_BEYOND;
    note_sharpness(law, at.terms, least);
    law->noiseless |= !wide_sign(r);
    look_at_columns(law, h, exact, &at);
    if (at.pivot < law->rank)
        at.reading.kind = READING_DIFFUSE;
    else if (is_known(law, h, s, at.terms, exact))
        at.reading.kind = READING_KNOWN;
    return at;
}

wide_reading wide_law_peek(wide_law *law, const wide *h, const wide *z, const wide *r)
{
    return look(law, h, z, r, wide_exponent(r)).reading;
}

wide_reading wide_law_observe(wide_law *law, const wide *h, const wide *z, const wide *r,
                              long least)
{
    size_t n = law->n;
    sight at = look(law, h, z, r, least);
    law->exact |= least == -WIDE_BEYOND;
    if (at.reading.kind == READING_KNOWN)
        return at.reading;
    wide *K = wide_new(law->pool, n), *v = at.reading.v;
    if (at.reading.kind == READING_DIFFUSE) {
        spend_column(law, &at, K);
        note_sharpness(law, terms_of(law, h), least);
    } else {
        for (size_t i = 0; i < n; i++)
            wide_divide(K + i, at.g + i, at.reading.s);
    }
    for (size_t i = 0; i < n; i++) {
        wide_add_scaled(i + 1, law->cov + i * n, -1, K + i, at.g);
        law->mean_peak[i] = wide_max(law->mean_peak[i], wide_exponent(K + i) + wide_exponent(v));
    }
    mirror_lower(law);
    wide_add_scaled(n, law->mean, 1, v, K);
    return at.reading;
}

void wide_law_project(const wide_law *law, size_t rows, const wide *H, double *cov)
{
    const wide *S = wide_sandwich(law->pool, rows, law->n, H, law->cov);
    for (size_t i = 0; i < rows * rows; i++)
        cov[i] = wide_double(S + i);
}

void wide_law_widen(wide_law *law, const double *variances)
{
    for (size_t i = 0; i < law->n; i++) {
        wide *variance = law->cov + i * law->n + i;
        wide_add(variance, variance, wide_constants(law->pool, 1, variances + i));
        law->peak[i] = wide_max(law->peak[i], wide_exponent(variance));
    }
}

static void clear_variance(wide_law *law, size_t i)
{
    for (size_t j = 0; j < law->n; j++) {
        wide_set_double(law->cov + i * law->n + j, 0);
        wide_set_double(law->cov + j * law->n + i, 0);
    }
}

void wide_law_clear(wide_law *law, size_t i)
{
    clear_variance(law, i);
    wide_set_double(law->mean + i, 0);
    for (size_t k = 0; k < law->rank; k++)
        wide_set_double(law->A + k * law->n + i, 0);
    law->peak[i] = law->mean_peak[i] = -WIDE_BEYOND;
}

/* How far a variance may fall below its peak before it counts as zero. Faint sights of a diffuse
 * part can leave a law as thin as A's bits allow for, even where no reading's terms show it. */
static long deepest_fall(const wide_law *law)
{
    if (law->exact)
        return law->slack + 2L * WIDE_EXACT_CANCEL;
    return wide_max(law->slack + VANISHED, law->clean - CLEAN_SPARE);
}

void wide_law_settle(wide_law *law)
{
    size_t n = law->n;
    long deepest = deepest_fall(law), mean_loss = 0;
    for (size_t i = 0; i < n; i++) {
        const wide *variance = law->cov + i * n + i;
        if (wide_exponent(variance) == WIDE_BEYOND || wide_exponent(law->mean + i) == WIDE_BEYOND)
            law->loss = WIDE_BEYOND;
        if (law->peak[i] > -WIDE_BEYOND / 2) {
            long fall = wide_sign(variance) > 0 ? law->peak[i] - wide_exponent(variance) : deepest;
            law->loss = wide_max(law->loss, wide_min(fall, deepest));
            if (fall >= deepest)
                clear_variance(law, i);
        }
        long size = wide_max(wide_exponent(law->mean + i), wide_exponent(variance) / 2);
        long fall = law->mean_peak[i] - wide_max(size, UNDERFLOW);
        if (size > -WIDE_BEYOND / 4)
            mean_loss = wide_max(mean_loss, fall);
        else if (fall > 0) /* a certain 0 may be what is left of something larger */
            mean_loss = wide_max(mean_loss, wide_min(fall, deepest));
    }
    law->loss += mean_loss;
}

void wide_law_round(wide_law *law, double *rounded, double *A)
{
    size_t n = law->n;
    wide *P = wide_new(law->pool, n * n);
    long *least = wide_bytes(law->pool, n * sizeof *least);
    long deepest = wide_min(deepest_fall(law), law->pool->bits - ROUNDING);
    /* A pivot that underflowed would take with it what it explains of the other states. */
    for (size_t i = 0; i < n; i++)
        least[i] = wide_max(law->peak[i] - deepest, DBL_MIN_EXP);
    wide_set(n * n, P, law->cov);
    wide_factor(law->pool, n, P, least);
    law->thin = 0;
    for (size_t j = 0; j < n; j++) {
        const wide *variance = law->cov + j * n + j, *pivot = P + j * n + j;
        rounded[j] = wide_double(law->mean + j);
        for (size_t i = 0; i <= j; i++)
            rounded[n + packed_at(i, j)] = wide_double(P + j * n + i);
        if (wide_sign(pivot))
            law->thin = wide_max(law->thin, wide_exponent(variance) - wide_exponent(pivot));
        law->singular |= wide_sign(variance) && !wide_sign(pivot);
        if (wide_sign(variance))
            law->loss = wide_max(law->loss, wide_sign(pivot) ? law->peak[j] - wide_exponent(pivot)
                                                             : deepest_fall(law));
    }
    for (size_t i = 0; i < law->rank * n; i++)
        A[i] = wide_double(law->A + i);
}

bool wide_law_report(const wide_law *law, size_t count, double *mean, double *cov)
{
    bool any = false;
    for (size_t i = 0; i < count; i++) {
        mean[i] = wide_double(law->mean + i);
        for (size_t j = 0; j < count; j++)
            cov[i * count + j] = wide_double(law->cov + i * law->n + j);
    }
    for (size_t i = 0; i < count; i++) {
        bool unknown = law->faint && !isfinite(cov[i * count + i]);
        for (size_t k = 0; k < law->rank; k++)
            unknown |= wide_sign(law->A + k * law->n + i) != 0;
        for (size_t j = 0; unknown && j < count; j++)
            mean[i] = cov[i * count + j] = cov[j * count + i] = NAN;
        any |= unknown;
    }
    return any;
}
