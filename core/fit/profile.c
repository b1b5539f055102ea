#include "core/fit/profile.h"

#include <complex.h>
#include <math.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "core/fit/fit.h"

#define MOST_TRIED 400  /* harmonics: down to 25 minutes in a week */
#define LEAST_TICKS 2.2 /* in a harmonic's cycle, to tell it from its aliases */
#define SWEEPS 4        /* of least squares by turns; at even times the first is exact */
#define SIGNIFICANT 4.0 /* times the noise's power, which noise passes once in 55 tries */

typedef struct {
    unsigned k;
    double complex amplitude; /* the harmonic is the real part of this times exp(-i k angle) */
} harmonic;

static double angle_at(const profile *shape, int64_t t)
{
    return 2 * M_PI * (double)(t % (int64_t)shape->season.period) / shape->season.period;
}

/* Each reading less the mean over one period round it, which takes out a level that wanders. */
static void remove_level(const filterd_series *readings, double period, double *out)
{
    const int64_t *t = readings->t;
    double span = series_span(readings), sum = 0, origin = readings->values[0];
    for (size_t i = 0, first = 0, end = 0; i < readings->count; i++) {
        double from = fmax(fmin((double)(t[i] - t[0]) - period / 2, span - period), 0);
        for (; end < readings->count && (end <= i || (double)(t[end] - t[0]) < from + period);
             end++)
            sum += readings->values[end] - origin;
        for (; (double)(t[first] - t[0]) < from; first++)
            sum -= readings->values[first] - origin;
        out[i] = readings->values[i] - origin - sum / (double)(end - first);
    }
}

static int strongest_first(const void *a, const void *b)
{
    const harmonic *x = a, *y = b;
    double difference = cabs(y->amplitude) - cabs(x->amplitude);
    return difference ? (difference > 0) - (difference < 0) : (int)x->k - (int)y->k;
}

/* Moves what the residuals hold of each harmonic, in turn, into its amplitude. */
static void sweep(harmonic *harmonics, size_t count, const double *angles, double *residuals,
                  size_t readings)
{
    double complex *wave = memory_new(readings, sizeof *wave);
    for (harmonic *h = harmonics; h < harmonics + count; h++) {
        double complex sum = 0;
        for (size_t i = 0; i < readings; i++) {
            wave[i] = cexp(I * (h->k * angles[i]));
            sum += residuals[i] * wave[i];
        }
        double complex more = 2 * sum / (double)readings;
        h->amplitude += more;
        for (size_t i = 0; i < readings; i++)
            residuals[i] -= creal(more) * creal(wave[i]) + cimag(more) * cimag(wave[i]);
    }
    free(wave);
}

void profile_fit(profile *shape, const filterd_series *readings)
{
    size_t n = readings->count;
    double period = shape->season.period, ticks = period * (double)n / series_span(readings);
    double *residuals = memory_new(2 * n, sizeof *residuals), *angles = residuals + n;
    harmonic harmonics[MOST_TRIED];
    size_t count = (size_t)fmin(ticks / LEAST_TICKS, MOST_TRIED);
    for (size_t k = 0; k < count; k++)
        harmonics[k] = (harmonic){(unsigned)k + 1, 0};
    for (size_t i = 0; i < n; i++)
        angles[i] = angle_at(shape, readings->t[i]);
    remove_level(readings, period, residuals);
    sweep(harmonics, count, angles, residuals, n);

    /* What is left is taken as an autoregression, whose power falls with the frequency. */
    double variance = 0, carry = 0;
    for (size_t i = 0; i < n; i++) {
        variance += residuals[i] * residuals[i] / (double)n;
        carry += i ? residuals[i] * residuals[i - 1] / (double)n : 0;
    }
    carry /= variance;
    size_t kept = 0;
    qsort(harmonics, count, sizeof *harmonics, strongest_first);
    for (const harmonic *h = harmonics; h < harmonics + count && kept < PROFILE_MAX_TERMS; h++) {
        double noise = variance * (1 - carry * carry) /
                       (1 + carry * carry - 2 * carry * cos(2 * M_PI * h->k / ticks));
        if (pow(cabs(h->amplitude), 2) * (double)n / 4 > SIGNIFICANT * noise)
            harmonics[kept++] = (harmonic){h->k, 0};
    }
    remove_level(readings, period, residuals);
    for (int i = 0; i < SWEEPS; i++)
        sweep(harmonics, kept, angles, residuals, n);
    free(residuals);

    shape->count = kept;
    for (size_t k = 0; k < kept; k++)
        shape->terms[k] =
            (struct profile_term){harmonics[k].k, fit_round(cabs(harmonics[k].amplitude), 4),
                                  round(carg(harmonics[k].amplitude) * 1e4) / 1e4};
}

void profile_subtract(const profile *shape, const filterd_series *readings, double *out)
{
    for (size_t i = 0; i < readings->count; i++) {
        double angle = shape->count ? angle_at(shape, readings->t[i]) : 0;
        out[i] = readings->values[i];
        for (const struct profile_term *term = shape->terms; term < shape->terms + shape->count;
             term++)
            out[i] -= term->size * cos(term->k * angle - term->phase);
    }
}
