/* The search runs on free coordinates z, which map onto the bounds. Each round measures the
 * curvature along every z, and gives NLopt's quasi-Newton method coordinates in which it is 1.
 * Points that do not depend on each other are evaluated in one call, where they cost less. */
#include "core/fit/climb.h"

#include <lapacke.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/memory.h"

#define MAX_ROUNDS 40
#define STEPS_A_ROUND 40 /* then the curvature is measured again */
#define REACH 2.5        /* of z in one round: a factor of up to 150 in a bounded parameter */
#define START_Z 2.0      /* where sinh turns from linear to exponential */
#define WIDTH_TRIES 12
#define GRADIENT_STEP 1e-4  /* in widths: its bias, and the rounding of 1e-9 nats, are both tiny */
#define HESSIAN_STEP 0.05   /* in widths */
#define LEVEL_SHARE 0.02    /* of the tolerance: a ridge gains more than its slope promises */
#define NEAR_BOUND 10.0     /* widths */
#define FLAT_CURVATURE 1e-5 /* an eigenvalue below this, in widths, is rounding */
#define FLAT_SHARE 1e-3     /* of a parameter in such a direction leaves it undetermined */

/* With a bound, x = bound +- scale sinh(z)^2: logarithmic far from it, so that a start may be wrong
 * by orders of magnitude, yet reaching it at z = 0, so that the search cannot stall short of it. A
 * second bound is approached as z grows. `origin` is the bound, and the scale's sign the side. */
double climb_x(const climber *s, size_t i, double z)
{
    double min = s->problem->min[i], max = s->problem->max[i];
    if (isinf(min) && isinf(max))
        return s->origin[i] + s->scale[i] * sinh(z);
    double distance = s->scale[i] * sinh(z) * sinh(z);
    double x = s->origin[i] + distance / (1 + fabs(distance) / (max - min));
    return fmin(fmax(x, min), max);
}

void climb_place(climber *s, size_t i, double x)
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

double *climb_queue(climber *s, const double *z)
{
    double *x = s->points + s->count++ * s->n;
    for (size_t i = 0; i < s->n; i++)
        x[i] = climb_x(s, i, z[i]);
    return x;
}

/* Queues z with its coordinate i moved. */
static double *climb_queue_moved(climber *s, const double *z, size_t i, double by)
{
    double *x = climb_queue(s, z);
    x[i] = climb_x(s, i, z[i] + by);
    return x;
}

const double *climb_evaluate(climber *s)
{
    if (s->count)
        s->problem->loglik(s->problem->context, s->points, s->count, s->values);
    s->count = 0;
    return s->values;
}

double climb_loglik(climber *s, const double *z)
{
    climb_queue(s, z);
    return *climb_evaluate(s);
}

static void keep_if_best(climber *s, const double *z, size_t i, double by, double value)
{
    if (value > s->best) {
        s->best = value;
        memcpy(s->z, z, s->n * sizeof *z);
        s->z[i] += by;
    }
}

/* The probes also lead away from a saddle, such as a start on a bound. */
static void measure_widths(climber *s)
{
    double from[MAXIMISE_MAX_SIZE], middle = s->best, reach = s->problem->jumps ? JUMP_STEP : 1;
    bool settled[MAXIMISE_MAX_SIZE] = {false};
    memcpy(from, s->z, s->n * sizeof *from);
    for (int tries = 0; tries < WIDTH_TRIES; tries++) {
        for (size_t i = 0; i < s->n; i++)
            for (int side = 1; !settled[i] && side >= -1; side -= 2)
                climb_queue_moved(s, from, i, side * fmin(reach * s->width[i], MAX_WIDTH));
        const double *value = climb_evaluate(s);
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
    climber *s = context;
    double z[MAXIMISE_MAX_SIZE] = {0};
    for (size_t i = 0; i < s->n; i++)
        z[i] = s->centre[i] + s->width[i] * u[i];
    climb_queue(s, z);
    for (size_t i = 0; gradient && i < s->n; i++)
        climb_queue_moved(s, z, i, GRADIENT_STEP * s->width[i]);
    double value = *climb_evaluate(s);
    keep_if_best(s, z, 0, 0, value);
    for (size_t i = 0; gradient && i < n; i++)
        gradient[i] = (s->values[1 + i] - value) / GRADIENT_STEP;
    double promise = 0; /* the gain that is left, if the curvature is 1 in every direction */
    /* Beside an impossible region, the slope is taken on the other side. */
    for (size_t i = 0; gradient && i < n && i < s->n; i++) {
        if (!isfinite(gradient[i]) && isfinite(value)) {
            climb_queue_moved(s, z, i, -GRADIENT_STEP * s->width[i]);
            gradient[i] = (value - *climb_evaluate(s)) / GRADIENT_STEP;
        }
        gradient[i] = isfinite(gradient[i]) ? gradient[i] : 0;
        promise += gradient[i] * gradient[i] / 2;
    }
    if (gradient && value >= s->best && promise < s->tolerance * LEVEL_SHARE)
        nlopt_force_stop(s->optimiser);
    return value;
}

static void run_nlopt(climber *s, nlopt_algorithm algorithm, int steps)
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
static void face_nearer_bound(climber *s, size_t i)
{
    double x = climb_x(s, i, s->z[i]), range = s->problem->max[i] - s->problem->min[i];
    if (fabs(x - s->origin[i]) > range / 2) {
        climb_place(s, i, x);
        s->best = climb_loglik(s, s->z);
    }
}

double climb_to_peak(climber *s)
{
    double gain = INFINITY, tolerance = fmax(s->tolerance, s->problem->jumps ? JUMP_TOLERANCE : 0);
    for (int round = 0; gain >= tolerance && round < MAX_ROUNDS; round++) {
        double before = s->best;
        for (size_t i = 0; i < s->n; i++)
            face_nearer_bound(s, i);
        measure_widths(s);
        double probed = s->best;
        run_nlopt(s, NLOPT_LD_SLSQP, STEPS_A_ROUND);
        /* Where the probes gained and the gradient did not, the surface has kinks or edges. */
        if (s->best - probed < tolerance && probed - before > 10 * tolerance)
            run_nlopt(s, NLOPT_LN_NELDERMEAD, STEPS_A_ROUND * (int)s->n);
        gain = s->best - before;
        double x[MAXIMISE_MAX_SIZE];
        for (size_t i = 0; i < s->n; i++)
            x[i] = climb_x(s, i, s->z[i]);
        if (round && gain > 1 && s->problem->unbounded &&
            s->problem->unbounded(s->problem->context, x))
            return INFINITY;
    }
    return gain < tolerance ? 0 : gain;
}

bool climb_try_bound(climber *s, size_t i)
{
    if (climb_is_free(s, i) || fabs(s->z[i]) > NEAR_BOUND * s->width[i])
        return false;
    climb_queue_moved(s, s->z, i, -s->z[i]);
    climb_queue_moved(s, s->z, i, copysign(MAX_WIDTH, s->z[i]));
    const double *value = climb_evaluate(s);
    /* One that the data say nothing about stays where it is. */
    if (value[0] < s->best - s->tolerance || value[1] > s->best - s->tolerance)
        return false;
    s->z[i] = 0;
    s->best = value[0];
    return true;
}

/* The lower triangle of the observed information, in widths, from second differences along each
 * coordinate and along each sum of two. */
static void measure_information(climber *s, const size_t *inner, size_t m, double *information)
{
    double step = s->problem->jumps ? JUMP_STEP : HESSIAN_STEP;
    for (size_t a = 0; a < m; a++)
        for (size_t b = 0; b <= a; b++)
            for (int side = 1; side >= -1; side -= 2) {
                size_t i = inner[a], j = inner[b];
                double *x = climb_queue_moved(s, s->z, i, side * step * s->width[i]);
                x[j] = climb_x(s, j, s->z[j] + side * step * s->width[j]);
            }
    const double *value = climb_evaluate(s);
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

void climb_covariance(climber *s, const bool *on_bound, double *covariance)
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
        slope[a] =
            (climb_x(s, i, s->z[i] + step) - climb_x(s, i, s->z[i] - step)) / (2 * GRADIENT_STEP);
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
