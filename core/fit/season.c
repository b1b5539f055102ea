/* The power at frequency f is |sum e exp(2 pi i f t)|^2 / sum e^2. Where the residuals e are noise,
 * it is exponential with mean 1. */
#include "core/fit/season.h"

#include <complex.h>
#include <math.h>
#include <stdlib.h>

#include "core/base/memory.h"

#define DAY 86400e9
#define CLIP 4           /* deviations: a spike has power at every frequency */
#define SIGNIFICANT 6.0  /* noise passes this once in 400 tries */
#define LEAST_CYCLES 2.0 /* in the recording, to tell a season from a trend */
#define LEAST_TICKS 2.2  /* in a cycle, to tell it from its aliases */
#define OVERSAMPLING 4   /* frequencies tried within the width of a peak */
#define MAX_FREQUENCIES 16384
#define TURNS 16

typedef struct {
    size_t count;
    double *phase, *e; /* the time as a share of the span, and the clipped residual */
    double span, energy, most_cycles;
} residual_set;

static double power_at(const residual_set *set, double cycles)
{
    double complex sum = 0;
    for (size_t i = 0; i < set->count; i++)
        sum += set->e[i] * cexp(2 * M_PI * I * cycles * set->phase[i]);
    return creal(sum * conj(sum)) / set->energy;
}

/* Adds e exp(i k angle) to each sum k. One turn must wait for the last, so several go together. */
static void add_turns(double e, double angle, size_t size, double *restrict re, double *restrict im)
{
    double x[TURNS], y[TURNS], c = cos(TURNS * angle), s = sin(TURNS * angle);
    double complex turn = cexp(I * angle), start = e;
    for (size_t j = 0; j < TURNS; j++, start *= turn) {
        x[j] = creal(start);
        y[j] = cimag(start);
    }
    for (size_t k = 0; k < size; k += TURNS)
#pragma omp simd
        for (size_t j = 0; j < TURNS; j++) {
            re[k + j] += x[j];
            im[k + j] += y[j];
            double turned = x[j] * c - y[j] * s;
            y[j] = x[j] * s + y[j] * c;
            x[j] = turned;
        }
}

/* The number of cycles with most power, or 0 if noise could give as much among so many tries. */
static double strongest(const residual_set *set)
{
    size_t size = (size_t)fmin(set->most_cycles * OVERSAMPLING, MAX_FREQUENCIES), best = 0;
    size_t room = memory_round_up(size, TURNS);
    double *re = memory_new(2 * room, sizeof *re), *im = re + room, best_power = 0;
    for (size_t i = 0; i < set->count; i++)
        add_turns(set->e[i], 2 * M_PI * set->phase[i] / OVERSAMPLING, size, re, im);
    for (size_t k = (size_t)(LEAST_CYCLES * OVERSAMPLING); k < size; k++) {
        double power = (re[k] * re[k] + im[k] * im[k]) / set->energy;
        best = power > best_power ? k : best;
        best_power = fmax(power, best_power);
    }
    free(re);
    return best_power > SIGNIFICANT + log((double)size) ? (double)best / OVERSAMPLING : 0;
}

/* The strongest cycle may be a harmonic of the season. */
static double fundamental(const residual_set *set, double cycles)
{
    for (int k = SEASON_MAX_HARMONIC; k > 1; k--)
        if (cycles / k >= LEAST_CYCLES && power_at(set, cycles / k) > SIGNIFICANT)
            return cycles / k;
    return cycles;
}

/* Returns the summed power of its significant harmonics; 0 if its own cycle is not among them. */
static double find_harmonics(const residual_set *set, season *found)
{
    double cycles = set->span / found->period, total = 0;
    for (int k = 1; cycles >= LEAST_CYCLES && k <= SEASON_MAX_HARMONIC; k++) {
        double power = k * cycles <= set->most_cycles ? power_at(set, k * cycles) : 0;
        if (power > SIGNIFICANT) {
            found->harmonics |= 1U << (k - 1);
            total += power;
        }
    }
    return found->harmonics & 1 ? total : 0;
}

static size_t rank_seasons(const residual_set *set, season out[SEASON_MAX_FOUND])
{
    season candidates[] = {{DAY / 24, "hourly", 0},
                           {DAY, "daily", 0},
                           {7 * DAY, "weekly", 0},
                           {365.25 * DAY, "yearly", 0},
                           {0, NULL, 0}};
    size_t calendar = COUNT_OF(candidates) - 1, count = 0;
    double powers[COUNT_OF(candidates)] = {0}, peak = strongest(set);
    double cycles = peak ? fundamental(set, peak) : 0;
    for (size_t i = 0; i < calendar; i++) {
        powers[i] = find_harmonics(set, &candidates[i]);
        if (powers[i] && fabs(cycles - set->span / candidates[i].period) < 1)
            cycles = 0;
    }
    if (cycles) {
        candidates[calendar].period = set->span / cycles;
        powers[calendar] = find_harmonics(set, &candidates[calendar]);
    }
    for (; count < SEASON_MAX_FOUND; count++) {
        size_t best = 0;
        for (size_t i = 1; i <= calendar; i++)
            best = powers[i] > powers[best] ? i : best;
        if (!powers[best])
            break;
        out[count] = candidates[best];
        powers[best] = 0;
    }
    return count;
}

size_t season_find(const int64_t *t, const double *residuals, size_t count,
                   season out[SEASON_MAX_FOUND])
{
    if (count < 2 || t[count - 1] == t[0])
        return 0;
    residual_set set = {.phase = memory_new(2 * count, sizeof(double)),
                        .span = (double)((uint64_t)t[count - 1] - (uint64_t)t[0])};
    set.e = set.phase + count;
    double mean = 0;
    size_t times = 0;
    for (size_t i = 0; i < count; i++) {
        times += i && t[i] != t[i - 1];
        if (isnan(residuals[i]))
            continue;
        set.phase[set.count] = (double)((uint64_t)t[i] - (uint64_t)t[0]) / set.span;
        mean += set.e[set.count++] = fmin(fmax(residuals[i], -CLIP), CLIP);
    }
    for (size_t i = 0; i < set.count; i++) {
        set.e[i] -= mean / (double)set.count;
        set.energy += set.e[i] * set.e[i];
    }
    set.most_cycles = (double)times / LEAST_TICKS;
    size_t found = set.energy > 0 ? rank_seasons(&set, out) : 0;
    free(set.phase);
    return found;
}
