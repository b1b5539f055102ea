/* The search runs on free coordinates z, which map onto the bounds. Each round measures the
 * curvature along every z, and gives NLopt's quasi-Newton method coordinates in which it is 1.
 * Points that do not depend on each other are evaluated in one call, where they cost less. */
#include "core/fit/maximise.h"

#include <lapacke.h>
#include <math.h>
#include <nlopt.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/memory.h"
#include "core/base/rng.h"

#define MAX_ROUNDS 40
#define STEPS_A_ROUND 40 /* then the curvature is measured again */
#define REACH 2.5        /* of z in one round: a factor of up to 150 in a bounded parameter */
#define START_Z 2.0      /* where sinh turns from linear to exponential */
#define FIRST_WIDTH 0.1  /* of z, before its curvature is known */
#define MAX_WIDTH 1.0    /* where the likelihood is flat */
#define WIDTH_TRIES 12
#define GRADIENT_STEP 1e-4  /* in widths: its bias, and the rounding of 1e-9 nats, are both tiny */
#define HESSIAN_STEP 0.05   /* in widths */
#define LEVEL_SHARE 0.02    /* of the tolerance: a ridge gains more than its slope promises */
#define NEAR_BOUND 10.0     /* widths */
#define FLAT_CURVATURE 1e-5 /* an eigenvalue below this, in widths, is rounding */
#define FLAT_SHARE 1e-3     /* of a parameter in such a direction leaves it undetermined */

/* Where the likelihood jumps, its curvature shows only over several widths, and to gain less than
 * this many nats would only be to creep up to the edge of a jump. */
#define JUMP_STEP 4.0
#define JUMP_TOLERANCE 0.1

#define MAX_SCANS 6
#define SCAN_POWERS 32 /* of ten: variances of data in units of 1e-15 to 1e15 */
#define SCAN_BATCH 4
#define SCAN_LEVEL 0.1        /* nats that a power of ten may lose on level ground */
#define SCAN_FROM_BOUND 1e-8  /* of its scale: where a parameter on its bound starts a scan */
#define SCAN_ROUNDING 1e-12   /* of a log-likelihood, which is huge at a start in the wrong units */
#define RESTART_TOLERANCE 0.1 /* nats: enough to tell one peak from another */

typedef struct {
    const maximise_problem *problem;
    size_t n;
    double tolerance;
    double origin[MAXIMISE_MAX_SIZE], scale[MAXIMISE_MAX_SIZE];
    double *points, *values; /* queued: count x n, and room for their results */
    size_t count;
    nlopt_opt optimiser;               /* during a climb */
    double z[MAXIMISE_MAX_SIZE], best; /* the best point so far */
    double centre[MAXIMISE_MAX_SIZE];  /* of this round */
    double width[MAXIMISE_MAX_SIZE];   /* a step of z that loses about half a nat */
} search;

typedef struct {
    double x, loglik; /* the best point of a scan */
    double edge;      /* where its latest walk began to lose; NaN if it never did */
} scan_point;

/* With a bound, x = bound +- scale sinh(z)^2: logarithmic far from it, so that a start may be wrong
 * by orders of magnitude, yet reaching it at z = 0, so that the search cannot stall short of it. A
 * second bound is approached as z grows. `origin` is the bound, and the scale's sign the side. */
static double to_x(const search *s, size_t i, double z)
{
    double min = s->problem->min[i], max = s->problem->max[i];
    if (isinf(min) && isinf(max))
        return s->origin[i] + s->scale[i] * sinh(z);
    double distance = s->scale[i] * sinh(z) * sinh(z);
    double x = s->origin[i] + distance / (1 + fabs(distance) / (max - min));
    return fmin(fmax(x, min), max);
}

static void place(search *s, size_t i, double x)
{
    double min = s->problem->min[i], max = s->problem->max[i], range = max - min;
    s->width[i] = FIRST_WIDTH;
    if (isinf(min) && isinf(max)) {
        s->origin[i] = x;
        s->scale[i] = x ? fabs(x) : 1;
        s->z[i] = 0;
        return;
    }
    s->origin[i] = x - min <= max - x ? min : max;
    double distance = fabs(x - s->origin[i]);
    s->z[i] = distance ? START_Z : 0;
    distance = distance ? distance / (1 - distance / range) : fmin(range, 1);
    s->scale[i] = (s->origin[i] == min ? distance : -distance) / pow(sinh(START_Z), 2);
}

/* Queues the point z, and returns its x for the caller to change. */
static double *queue(search *s, const double *z)
{
    double *x = s->points + s->count++ * s->n;
    for (size_t i = 0; i < s->n; i++)
        x[i] = to_x(s, i, z[i]);
    return x;
}

/* Queues z with its coordinate i moved. */
static double *queue_moved(search *s, const double *z, size_t i, double by)
{
    double *x = queue(s, z);
    x[i] = to_x(s, i, z[i] + by);
    return x;
}

/* The queued points' log-likelihoods, valid until the next call. */
static const double *evaluate(search *s)
{
    if (s->count)
        s->problem->loglik(s->problem->context, s->points, s->count, s->values);
    s->count = 0;
    return s->values;
}

static double loglik_at(search *s, const double *z)
{
    queue(s, z);
    return *evaluate(s);
}

static void keep_if_best(search *s, const double *z, size_t i, double by, double value)
{
    if (value > s->best) {
        s->best = value;
        memcpy(s->z, z, s->n * sizeof *z);
        s->z[i] += by;
    }
}

/* The probes also lead away from a saddle, such as a start on a bound. */
static void measure_widths(search *s)
{
    double from[MAXIMISE_MAX_SIZE], middle = s->best, reach = s->problem->jumps ? JUMP_STEP : 1;
    bool settled[MAXIMISE_MAX_SIZE] = {false};
    memcpy(from, s->z, s->n * sizeof *from);
    for (int tries = 0; tries < WIDTH_TRIES; tries++) {
        for (size_t i = 0; i < s->n; i++)
            for (int side = 1; !settled[i] && side >= -1; side -= 2)
                queue_moved(s, from, i, side * fmin(reach * s->width[i], MAX_WIDTH));
        const double *value = evaluate(s);
        for (size_t i = 0; i < s->n; i++) {
            if (settled[i])
                continue;
            double width = s->width[i], step = fmin(reach * width, MAX_WIDTH);
            double bend = fabs(value[0] + value[1] - 2 * middle) * pow(width / step, 2);
            keep_if_best(s, from, i, step, *value++);
            keep_if_best(s, from, i, -step, *value++);
            double factor = isfinite(bend) ? fmin(fmax(1 / sqrt(bend), 0.02), 10) : 0.2;
            s->width[i] = fmin(width * factor, MAX_WIDTH);
            settled[i] = s->width[i] > width / 2 && s->width[i] < width * 2;
        }
    }
}

static double objective(unsigned n, const double *u, double *gradient, void *context)
{
    search *s = context;
    double z[MAXIMISE_MAX_SIZE] = {0};
    for (size_t i = 0; i < s->n; i++)
        z[i] = s->centre[i] + s->width[i] * u[i];
    queue(s, z);
    for (size_t i = 0; gradient && i < s->n; i++)
        queue_moved(s, z, i, GRADIENT_STEP * s->width[i]);
    double value = *evaluate(s);
    keep_if_best(s, z, 0, 0, value);
    for (size_t i = 0; gradient && i < n; i++)
        gradient[i] = (s->values[1 + i] - value) / GRADIENT_STEP;
    double promise = 0; /* the gain that is left, if the curvature is 1 in every direction */
    /* Beside an impossible region, the slope is taken on the other side. */
    for (size_t i = 0; gradient && i < n && i < s->n; i++) {
        if (!isfinite(gradient[i]) && isfinite(value)) {
            queue_moved(s, z, i, -GRADIENT_STEP * s->width[i]);
            gradient[i] = (value - *evaluate(s)) / GRADIENT_STEP;
        }
        gradient[i] = isfinite(gradient[i]) ? gradient[i] : 0;
        promise += gradient[i] * gradient[i] / 2;
    }
    if (gradient && value >= s->best && promise < s->tolerance * LEVEL_SHARE)
        nlopt_force_stop(s->optimiser);
    return value;
}

static void climb(search *s, nlopt_algorithm algorithm, int steps)
{
    double u[MAXIMISE_MAX_SIZE] = {0}, lower[MAXIMISE_MAX_SIZE], upper[MAXIMISE_MAX_SIZE], value;
    for (size_t i = 0; i < s->n; i++) {
        s->centre[i] = s->z[i];
        upper[i] = REACH / s->width[i];
        lower[i] = -upper[i];
    }
    nlopt_opt optimiser = s->optimiser = nlopt_create(algorithm, (unsigned)s->n);
    nlopt_set_max_objective(optimiser, objective, s);
    nlopt_set_lower_bounds(optimiser, lower);
    nlopt_set_upper_bounds(optimiser, upper);
    nlopt_set_initial_step1(optimiser, 1);
    nlopt_set_ftol_abs(optimiser, s->tolerance / 2);
    nlopt_set_maxeval(optimiser, steps);
    nlopt_optimize(optimiser, u, &value); /* however it ends, the best point has been kept */
    nlopt_destroy(optimiser);
}

/* Only the bound at the origin can be reached, so a parameter that has crossed the middle of its
 * range takes the other for its origin. */
static void face_nearer_bound(search *s, size_t i)
{
    double x = to_x(s, i, s->z[i]), range = s->problem->max[i] - s->problem->min[i];
    if (fabs(x - s->origin[i]) > range / 2) {
        place(s, i, x);
        s->best = loglik_at(s, s->z);
    }
}

static bool is_free(const search *s, size_t i)
{
    return isinf(s->problem->min[i]) && isinf(s->problem->max[i]);
}

/* Climbs until a round gains less than the tolerance, and returns 0. If the rounds run out first,
 * it returns what the last one gained. */
static double search_locally(search *s)
{
    double gain = INFINITY, tolerance = fmax(s->tolerance, s->problem->jumps ? JUMP_TOLERANCE : 0);
    for (int round = 0; gain >= tolerance && round < MAX_ROUNDS; round++) {
        double before = s->best;
        for (size_t i = 0; i < s->n; i++)
            face_nearer_bound(s, i);
        measure_widths(s);
        double probed = s->best;
        climb(s, NLOPT_LD_SLSQP, STEPS_A_ROUND);
        /* Where the probes gained and the gradient did not, the surface has kinks or edges. */
        if (s->best - probed < tolerance && probed - before > 10 * tolerance)
            climb(s, NLOPT_LN_NELDERMEAD, STEPS_A_ROUND * (int)s->n);
        gain = s->best - before;
        double x[MAXIMISE_MAX_SIZE];
        for (size_t i = 0; i < s->n; i++)
            x[i] = to_x(s, i, s->z[i]);
        if (round && gain > 1 && s->problem->unbounded &&
            s->problem->unbounded(s->problem->context, x))
            return INFINITY;
    }
    return gain < tolerance ? 0 : gain;
}

/* Tries a parameter at `from` + distance x ratio^k, for k = 1, 2 and so on, while the likelihood
 * rises. Away from `from` it also crosses level ground, where the parameter is still too small to
 * matter. It goes no further, since absurd variances are slow to filter. Keeps the best in *top. */
static void walk(search *s, size_t i, double from, double distance, double ratio, scan_point *top)
{
    const maximise_problem *p = s->problem;
    double before = s->best;
    top->edge = NAN;
    for (int k = 0; k < SCAN_POWERS;) {
        for (int end = k + SCAN_BATCH; k < end; k++) {
            double x = from + (distance *= ratio);
            if (x > p->min[i] && x < p->max[i])
                queue(s, s->z)[i] = x;
        }
        size_t count = s->count;
        const double *values = evaluate(s);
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
static double scan_distance(const search *s, size_t i)
{
    double distance = to_x(s, i, s->z[i]) - (is_free(s, i) ? 0 : s->origin[i]);
    return distance ? distance : s->scale[i] * SCAN_FROM_BOUND;
}

static bool is_flat(const search *s, size_t i)
{
    return s->width[i] >= MAX_WIDTH || (!is_free(s, i) && fabs(s->z[i]) < s->width[i]);
}

/* Moves a parameter by a power of ten, counted from its bound or else from 0, if that gains more
 * than `least`. */
static bool scan(search *s, size_t i, double least)
{
    double from = is_free(s, i) ? 0 : s->origin[i], distance = scan_distance(s, i);
    scan_point top = {.loglik = s->best};
    walk(s, i, from, distance, 0.1, &top);
    walk(s, i, from, distance, 10, &top);
    if (is_free(s, i))
        walk(s, i, from, -distance / 10, 10, &top);
    if (!(top.loglik - s->best > least))
        return false;
    s->best = top.loglik;
    place(s, i, top.x);
    return true;
}

static bool scan_each(search *s, maximise_scan which, double least)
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
static bool restart(search *s, rng *random)
{
    search other = *s;
    other.tolerance = fmax(s->tolerance, RESTART_TOLERANCE);
    for (size_t i = 0; i < s->n; i++) {
        scan_point top = {.loglik = s->best, .edge = NAN};
        if (is_flat(s, i) && !is_free(s, i))
            walk(s, i, s->origin[i], scan_distance(s, i), 10, &top);
        if (!isnan(top.edge))
            place(&other, i, top.edge);
        other.z[i] += rng_normal(random) * (is_free(s, i) ? s->width[i] : 1);
        other.width[i] = FIRST_WIDTH;
    }
    other.best = loglik_at(&other, other.z);
    if (isfinite(other.best))
        search_locally(&other);
    if (!(other.best > s->best + other.tolerance))
        return false;
    other.tolerance = s->tolerance;
    *s = other;
    return true;
}

/* Puts a parameter on its bound if that costs nothing. */
static bool try_bound(search *s, size_t i)
{
    if (is_free(s, i) || fabs(s->z[i]) > NEAR_BOUND * s->width[i])
        return false;
    queue_moved(s, s->z, i, -s->z[i]);
    queue_moved(s, s->z, i, copysign(MAX_WIDTH, s->z[i]));
    const double *value = evaluate(s);
    /* One that the data say nothing about stays where it is. */
    if (value[0] < s->best - s->tolerance || value[1] > s->best - s->tolerance)
        return false;
    s->z[i] = 0;
    s->best = value[0];
    return true;
}

/* The lower triangle of the observed information, in widths, from second differences along each
 * coordinate and along each sum of two. */
static void measure_information(search *s, const size_t *inner, size_t m, double *information)
{
    double step = s->problem->jumps ? JUMP_STEP : HESSIAN_STEP;
    for (size_t a = 0; a < m; a++)
        for (size_t b = 0; b <= a; b++)
            for (int side = 1; side >= -1; side -= 2) {
                size_t i = inner[a], j = inner[b];
                double *x = queue_moved(s, s->z, i, side * step * s->width[i]);
                x[j] = to_x(s, j, s->z[j] + side * step * s->width[j]);
            }
    const double *value = evaluate(s);
    for (size_t a = 0; a < m; a++) {
        for (size_t b = 0; b <= a; b++, value += 2)
            information[a * m + b] = (2 * s->best - value[0] - value[1]) / (step * step);
        for (size_t b = 0; b < a; b++)
            information[a * m + b] =
                (information[a * m + b] - information[a * m + a] - information[b * m + b]) / 2;
    }
    /* A parameter beside an impossible region is left undetermined, like a flat one. */
    for (size_t k = 0; k < m * m; k++)
        information[k] = isfinite(information[k]) ? information[k] : 0;
}

/* The inverse of the observed information, over the parameters inside their bounds. */
static void find_covariance(search *s, const bool *on_bound, double *covariance)
{
    size_t inner[MAXIMISE_MAX_SIZE], m = 0;
    double eigenvalues[MAXIMISE_MAX_SIZE], slope[MAXIMISE_MAX_SIZE]; /* of x, in a width */
    for (size_t i = 0; i < s->n; i++)
        if (!on_bound[i])
            inner[m++] = i;
    for (size_t k = 0; k < s->n * s->n; k++)
        covariance[k] = NAN;
    double *vectors = memory_new(m * m + 1, sizeof *vectors);
    measure_information(s, inner, m, vectors);
    if (m && LAPACKE_dsyev(LAPACK_ROW_MAJOR, 'V', 'L', (int)m, vectors, (int)m, eigenvalues))
        m = 0;
    for (size_t a = 0; a < m; a++) {
        size_t i = inner[a];
        double step = GRADIENT_STEP * s->width[i];
        slope[a] = (to_x(s, i, s->z[i] + step) - to_x(s, i, s->z[i] - step)) / (2 * GRADIENT_STEP);
        for (size_t k = 0; k < m; k++)
            if (eigenvalues[k] <= FLAT_CURVATURE && pow(vectors[a * m + k], 2) >= FLAT_SHARE)
                slope[a] = NAN;
    }
    for (size_t a = 0; a < m; a++)
        for (size_t b = 0; b < m; b++) {
            double sum = 0;
            for (size_t k = 0; k < m; k++)
                if (eigenvalues[k] > FLAT_CURVATURE)
                    sum += vectors[a * m + k] * vectors[b * m + k] / eigenvalues[k];
            covariance[inner[a] * s->n + inner[b]] = sum * slope[a] * slope[b];
        }
    free(vectors);
}

double maximise(const maximise_problem *problem, double *x, double *spread, double *covariance)
{
    size_t n = problem->size, most_points = SCAN_BATCH + n * (covariance ? n + 1 : 2);
    search s = {.problem = problem,
                .n = n,
                .tolerance = problem->tolerance,
                .points = memory_new(most_points * n, sizeof(double)),
                .values = memory_new(most_points, sizeof(double))};
    for (size_t i = 0; i < n; i++)
        place(&s, i, x[i]);
    s.best = loglik_at(&s, s.z);

    for (int k = 0; problem->scan == MAXIMISE_SCAN_ALL && k < MAX_SCANS; k++)
        if (!scan_each(&s, problem->scan, problem->far_gain))
            break;
    double gain = search_locally(&s);
    for (int k = 0; k < MAX_SCANS && isfinite(gain) &&
                    scan_each(&s, problem->scan,
                              fmax(10 * problem->tolerance, problem->jumps ? JUMP_TOLERANCE : 0));
         k++)
        gain = search_locally(&s);
    rng random = rng_new(1, 0);
    for (int k = 0; k < problem->restarts && isfinite(gain); k++)
        if (restart(&s, &random))
            gain = search_locally(&s);

    bool on_bound[MAXIMISE_MAX_SIZE];
    for (size_t i = 0; i < n; i++) {
        spread[i] = fabs(to_x(&s, i, s.z[i] + copysign(s.width[i], s.z[i])) - to_x(&s, i, s.z[i]));
        on_bound[i] = try_bound(&s, i);
        x[i] = to_x(&s, i, s.z[i]);
    }
    if (covariance && isfinite(gain))
        find_covariance(&s, on_bound, covariance);
    free(s.points);
    free(s.values);
    return gain;
}
