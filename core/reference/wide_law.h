/* One Gaussian law in wide numbers, which may be exactly diffuse:
 *
 *     Z = mean + N(0, cov) + A delta,     with nothing known of delta
 *
 * It is the textbook Kalman filter, and beside it an estimate of the bits that cancellation has
 * cost, by which the caller decides whether to work again with more. All sizes of numbers here are
 * exponents to base 2, and all losses are in bits of a variance. */
#pragma once

#include "core/model/filter.h"
#include "core/model/program.h"
#include "core/reference/step.h"

/* As UD_CANCELLED, in bits: what a reading without noise leaves below this is nothing. */
#define WIDE_EXACT_CANCEL 36

/* What a stream's spill holds before its numbers. It is stored. */
typedef struct {
    int64_t bits;  /* of the numbers */
    int64_t rank;  /* of A */
    int64_t thin;  /* how much less a state's variance is once the later states are given */
    int64_t clean; /* the bits of A that are right; half as many may cancel in what is not zero */
    int64_t faint; /* the most bits that cancelled in what a reading saw of A */
} wide_law_head;

typedef struct {
    wide_pool *pool;
    size_t n, rank;
    wide *mean, *cov, *A; /* n; n x n; rank columns of n, each contiguous */
    long thin, clean, faint;

    /* Per state: the largest variance and the largest mean that went into it. */
    long *peak, *mean_peak;
    long loss;      /* so far */
    long sharpness; /* of that, the most by which a reading is more precise than its terms */
    long
        slack; /* of that, what is known to be real rather than the rounding of a model's numbers */
    bool noiseless; /* it has met a reading without noise of its own, which is sharper still */
    bool singular;  /* some state is a sum of the later ones; wide_law_round finds that */
    bool unrounded; /* it came from a spill, and has none of the roundings of doubles */
    bool exact;     /* readings may have no noise, so what they nearly fix is taken as fixed */
} wide_law;

/* From a mean and packed factor, and rank columns of A. */
wide_law wide_law_of(wide_pool *pool, size_t n, const double *law, size_t rank, const double *A);

/* A law around 0 with this covariance. */
wide_law wide_law_of_noise(wide_pool *pool, size_t n, const wide *cov);

wide_law wide_law_copy(const wide_law *law);

/* The precision to try first for a law with so many diffuse directions, or for a spilled one. */
long wide_law_bits(size_t rank, const filter_spill *spill);

/* False if the spill is damaged. */
bool wide_law_load(wide_law *law, wide_pool *pool, size_t n, const filter_spill *spill);
void wide_law_save(const wide_law *law, filterd_bytes *out);

void wide_law_predict(wide_law *law, const wide_step *step);

typedef enum {
    READING_PREDICTED,
    READING_DIFFUSE, /* it fixed one entry of delta */
    READING_KNOWN    /* it had no variance, and changed nothing */
} reading_kind;

typedef struct {
    reading_kind kind;
    wide *v, *s;     /* its innovation and predicted variance */
    long mean_terms; /* the largest of z and the terms of its prediction */
} wide_reading;

/* What the law predicts of a reading z = h'Z + N(0, r). Only the losses change. */
wide_reading wide_law_peek(wide_law *law, const wide *h, const wide *z, const wide *r);

/* Conditions on such a reading. Its predicted variance is known to be at least
 * 2^least, which is -WIDE_BEYOND where nothing keeps it from zero. */
wide_reading wide_law_observe(wide_law *law, const wide *h, const wide *z, const wide *r,
                              long least);

/* The covariance of rows x n readings H Z, leaving A aside. */
void wide_law_project(const wide_law *law, size_t rows, const wide *H, double *cov);

/* Adds independent noise with these n variances. */
void wide_law_widen(wide_law *law, const double *variances);

/* Makes entry i certain to be 0. */
void wide_law_clear(wide_law *law, size_t i);

/* After the readings: sets variances that are only rounding to 0, and completes the loss. */
void wide_law_settle(wide_law *law);

/* The mean and packed factor in doubles, and A's columns scaled into their range. Sets `thin`. */
void wide_law_round(wide_law *law, double *rounded, double *A);

/* The first `count` entries' mean and covariance. NaN where not determined, and returns whether any
 * is. While a law is diffuse, a variance too large for a double counts as not determined. */
bool wide_law_report(const wide_law *law, size_t count, double *mean, double *cov);

/* A formula's value with the first `count` entries of the mean as the variables from first_slot on.
 * NaN if it reads what is not determined. */
double wide_law_evaluate(const wide_law *law, size_t count, const program *compiled,
                         const double *variables, size_t first_slot);
