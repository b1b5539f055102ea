/* A climb finds the nearest peak. Scans over powers of ten, and restarts, look for a higher one. */
#include "core/fit/maximise.h"

#include <stdlib.h>

#include "core/base/memory.h"
#include "core/base/rng.h"
#include "core/fit/climb.h"

#define MAX_SCANS 6
#define SCAN_POWERS 32 /* of ten: variances of data in units of 1e-15 to 1e15 */
#define SCAN_BATCH 4
#define SCAN_LEVEL 0.1        /* nats that a power of ten may lose on level ground */
#define SCAN_FROM_BOUND 1e-8  /* of its scale: where a parameter on its bound starts a scan */
#define SCAN_ROUNDING 1e-12   /* of a log-likelihood, which is huge at a start in the wrong units */
#define RESTART_TOLERANCE 0.1 /* nats: enough to tell one peak from another */

typedef struct {
    double x, loglik; /* the best point of a scan */
    double edge;      /* where its latest walk began to lose; NaN if it never did */
} scan_point;

/* Tries a parameter at `from` + distance x ratio^k, for k = 1, 2 and so on, while the likelihood
 * rises. Away from `from` it also crosses level ground, where the parameter is still too small to
 * matter. It goes no further, since absurd variances are slow to filter. Keeps the best in *top. */
static void walk(climber *s, size_t i, double from, double distance, double ratio, scan_point *top)
{
    const maximise_problem *p = s->problem;
    double before = s->best;
    top->edge = NAN;
    for (int k = 0; k < SCAN_POWERS;) {
        for (int end = k + SCAN_BATCH; k < end; k++) {
            double x = from + (distance *= ratio);
            if (x > p->min[i] && x < p->max[i])
                climb_queue(s, s->z)[i] = x;
        }
        size_t count = s->count;
        const double *values = climb_evaluate(s);
        for (size_t j = 0; j < count; j++) {
            double least = s->tolerance + SCAN_ROUNDING * fabs(before);
            double x = s->points[j * s->n + i];
            if (!(values[j] - before > (ratio > 1 ? -fmax(least, SCAN_LEVEL) : least))) {
                top->edge = x;
                return;
            }
            before = values[j];
            if (before > top->loglik + least) {
                top->x = x;
                top->loglik = before;
            }
        }
    }
}

/* From its bound, or else from 0; never 0 itself. */
static double scan_distance(const climber *s, size_t i)
{
    double distance = climb_x(s, i, s->z[i]) - (climb_is_free(s, i) ? 0 : s->origin[i]);
    return distance ? distance : s->scale[i] * SCAN_FROM_BOUND;
}

static bool is_flat(const climber *s, size_t i)
{
    return s->width[i] >= MAX_WIDTH || (!climb_is_free(s, i) && fabs(s->z[i]) < s->width[i]);
}

/* Moves a parameter by a power of ten, counted from its bound or else from 0, if that gains more
 * than `least`. */
static bool scan(climber *s, size_t i, double least)
{
    double from = climb_is_free(s, i) ? 0 : s->origin[i], distance = scan_distance(s, i);
    scan_point top = {.loglik = s->best};
    walk(s, i, from, distance, 0.1, &top);
    walk(s, i, from, distance, 10, &top);
    if (climb_is_free(s, i))
        walk(s, i, from, -distance / 10, 10, &top);
    if (!(top.loglik - s->best > least))
        return false;
    s->best = top.loglik;
    climb_place(s, i, top.x);
    return true;
}

static bool scan_each(climber *s, maximise_scan which, double least)
{
    bool moved = false;
    for (size_t i = 0; which != MAXIMISE_SCAN_NONE && i < s->n; i++) {
        if (which == MAXIMISE_SCAN_ALL || is_flat(s, i))
            moved |= scan(s, i, least);
    }
    return moved;
}

/* Signal and noise can often explain the same moves, each with a peak of its own. This searches
 * again with bounded parameters moved by factors of about ten, and takes a clearly higher peak. One
 * that had fallen out of play starts where it begins to matter. */
static bool restart(climber *s, rng *random)
{
    climber other = *s;
    other.tolerance = fmax(s->tolerance, RESTART_TOLERANCE);
    for (size_t i = 0; i < s->n; i++) {
        scan_point top = {.loglik = s->best, .edge = NAN};
        if (is_flat(s, i) && !climb_is_free(s, i))
            walk(s, i, s->origin[i], scan_distance(s, i), 10, &top);
        if (!isnan(top.edge))
            climb_place(&other, i, top.edge);
        other.z[i] += rng_normal(random) * (climb_is_free(s, i) ? s->width[i] : 1);
        other.width[i] = FIRST_WIDTH;
    }
    other.best = climb_loglik(&other, other.z);
    if (isfinite(other.best))
        climb_to_peak(&other);
    if (!(other.best > s->best + other.tolerance))
        return false;
    other.tolerance = s->tolerance;
    *s = other;
    return true;
}

double maximise(const maximise_problem *problem, double *x, double *spread, double *covariance)
{
    size_t n = problem->size, most_points = SCAN_BATCH + n * (covariance ? n + 1 : 2);
    climber s = {.problem = problem,
                 .n = n,
                 .tolerance = problem->tolerance,
                 .points = memory_new(most_points * n, sizeof(double)),
                 .values = memory_new(most_points, sizeof(double))};
    for (size_t i = 0; i < n; i++)
        climb_place(&s, i, x[i]);
    s.best = climb_loglik(&s, s.z);

    for (int k = 0; problem->scan == MAXIMISE_SCAN_ALL && k < MAX_SCANS; k++)
        if (!scan_each(&s, problem->scan, problem->far_gain))
            break;
    double gain = climb_to_peak(&s);
    for (int k = 0; k < MAX_SCANS && isfinite(gain) &&
                    scan_each(&s, problem->scan,
                              fmax(10 * problem->tolerance, problem->jumps ? JUMP_TOLERANCE : 0));
         k++)
        gain = climb_to_peak(&s);
    rng random = rng_new(1, 0);
    for (int k = 0; k < problem->restarts && isfinite(gain); k++)
        if (restart(&s, &random))
            gain = climb_to_peak(&s);

    bool on_bound[MAXIMISE_MAX_SIZE];
    for (size_t i = 0; i < n; i++) {
        spread[i] =
            fabs(climb_x(&s, i, s.z[i] + copysign(s.width[i], s.z[i])) - climb_x(&s, i, s.z[i]));
        on_bound[i] = climb_try_bound(&s, i);
        x[i] = climb_x(&s, i, s.z[i]);
    }
    if (covariance && isfinite(gain))
        climb_covariance(&s, on_bound, covariance);
    free(s.points);
    free(s.values);
    return gain;
}
