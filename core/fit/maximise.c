/* The search runs on free coordinates z, which map onto the bounds. Each round measures the
 * curvature along every z, and gives NLopt's quasi-Newton method coordinates in which it is 1. */
#include "core/fit/maximise.h"

#include <lapacke.h>
#include <math.h>
#include <nlopt.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/memory.h"

#define MAX_ROUNDS 40
#define STEPS_A_ROUND 40 /* then the curvature is measured again */
#define REACH 2.5        /* of z in one round: a factor of up to 150 in a bounded parameter */
#define START_Z 2.0      /* where sinh turns from linear to exponential */
#define FIRST_WIDTH 0.1  /* of z, before its curvature is known */
#define MAX_WIDTH 1.0    /* where the likelihood is flat */
#define WIDTH_TRIES 12
#define GRADIENT_STEP 1e-4  /* in widths: its bias, and the rounding of 1e-9 nats, are both tiny */
#define HESSIAN_STEP 0.05   /* in widths */
#define FLAT_CURVATURE 1e-5 /* an eigenvalue below this, in widths, is rounding */
#define FLAT_SHARE 1e-3     /* of a parameter in such a direction leaves it undetermined */

typedef struct {
    const maximise_problem *problem;
    size_t n;
    double origin[MAXIMISE_MAX_SIZE], scale[MAXIMISE_MAX_SIZE];
    double z[MAXIMISE_MAX_SIZE], best; /* the best point so far */
    double centre[MAXIMISE_MAX_SIZE];  /* of this round */
    double width[MAXIMISE_MAX_SIZE];   /* a step of z that loses about half a nat */
} search;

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
        return;
    }
    s->origin[i] = x - min <= max - x ? min : max;
    double distance = fabs(x - s->origin[i]);
    s->z[i] = distance ? START_Z : 0;
    distance = distance ? distance / (1 - distance / range) : fmin(range, 1);
    s->scale[i] = (s->origin[i] == min ? distance : -distance) / pow(sinh(START_Z), 2);
}

static double loglik_at(const search *s, const double *z)
{
    double x[MAXIMISE_MAX_SIZE];
    for (size_t i = 0; i < s->n; i++)
        if (!isfinite(x[i] = to_x(s, i, z[i])))
            return -INFINITY;
    return s->problem->loglik(s->problem->context, x);
}

/* The same, keeping the best point. */
static double visit(search *s, const double *z)
{
    double value = loglik_at(s, z);
    if (value > s->best) {
        s->best = value;
        memcpy(s->z, z, s->n * sizeof *z);
    }
    return value;
}

/* Its probes also lead away from a saddle, such as a start on a bound. */
static void measure_width(search *s, size_t i)
{
    double z[MAXIMISE_MAX_SIZE], middle = s->best, from = s->z[i], *width = &s->width[i];
    memcpy(z, s->z, s->n * sizeof *z);
    for (int tries = 0; tries < WIDTH_TRIES; tries++) {
        z[i] = from + *width;
        double above = visit(s, z);
        z[i] = from - *width;
        double bend = fabs(above + visit(s, z) - 2 * middle);
        double factor = isfinite(bend) ? fmin(fmax(1 / sqrt(bend), 0.02), 10) : 0.2;
        double next = fmin(*width * factor, MAX_WIDTH);
        bool settled = next > *width / 2 && next < *width * 2;
        *width = next;
        if (settled)
            break;
    }
}

static double objective(unsigned n, const double *u, double *gradient, void *context)
{
    search *s = context;
    double z[MAXIMISE_MAX_SIZE];
    for (size_t i = 0; i < s->n; i++)
        z[i] = s->centre[i] + s->width[i] * u[i];
    double value = visit(s, z);
    for (size_t i = 0; gradient && i < n && i < s->n; i++) {
        double kept = z[i];
        gradient[i] = 0;
        for (int side = 1; side >= -1 && isfinite(value); side -= 2) {
            z[i] = kept + side * GRADIENT_STEP * s->width[i];
            double slope = (loglik_at(s, z) - value) / (side * GRADIENT_STEP);
            if (isfinite(slope)) {
                gradient[i] = slope;
                break;
            }
        }
        z[i] = kept;
    }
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
    nlopt_opt optimiser = nlopt_create(algorithm, (unsigned)s->n);
    nlopt_set_max_objective(optimiser, objective, s);
    nlopt_set_lower_bounds(optimiser, lower);
    nlopt_set_upper_bounds(optimiser, upper);
    nlopt_set_initial_step1(optimiser, 1);
    nlopt_set_ftol_abs(optimiser, s->problem->tolerance / 10);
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

/* Puts a parameter on its bound if that costs nothing. */
static bool try_bound(search *s, size_t i)
{
    if (isinf(s->problem->min[i]) && isinf(s->problem->max[i]))
        return false;
    double z[MAXIMISE_MAX_SIZE], kept = s->z[i];
    memcpy(z, s->z, s->n * sizeof *z);
    z[i] = 0;
    double value = loglik_at(s, z);
    z[i] = kept + copysign(MAX_WIDTH, kept);
    /* One that the data say nothing about stays where it is. */
    if (value < s->best - s->problem->tolerance ||
        loglik_at(s, z) > s->best - s->problem->tolerance)
        return false;
    s->z[i] = 0;
    s->best = value;
    return true;
}

/* The second difference along the sum of two coordinates, in widths; along one if j is n. */
static double bend_along(const search *s, size_t i, size_t j)
{
    double z[MAXIMISE_MAX_SIZE], sum = 0;
    for (int side = -1; side <= 1; side += 2) {
        for (size_t k = 0; k < s->n; k++)
            z[k] = s->z[k] + (k == i || k == j ? side * HESSIAN_STEP * s->width[k] : 0);
        sum += s->best - loglik_at(s, z);
    }
    return sum / (HESSIAN_STEP * HESSIAN_STEP);
}

/* From the inverse of the observed information, over the parameters inside their bounds. */
static void standard_errors(const search *s, const bool *on_bound, double *se)
{
    size_t inner[MAXIMISE_MAX_SIZE], m = 0;
    double diagonal[MAXIMISE_MAX_SIZE], eigenvalues[MAXIMISE_MAX_SIZE];
    for (size_t i = 0; i < s->n; i++) {
        se[i] = NAN;
        if (!on_bound[i] && isfinite(diagonal[m] = bend_along(s, i, s->n)))
            inner[m++] = i;
    }
    double *information = memory_new(m * m + 1, sizeof *information);
    for (size_t a = 0; a < m; a++)
        for (size_t b = 0; b <= a; b++)
            information[a * m + b] =
                a == b ? diagonal[a]
                       : (bend_along(s, inner[a], inner[b]) - diagonal[a] - diagonal[b]) / 2;
    bool solved = m && LAPACKE_dsyev(LAPACK_ROW_MAJOR, 'V', 'L', (int)m, information, (int)m,
                                     eigenvalues) == 0;
    for (size_t a = 0; solved && a < m; a++) {
        double variance = 0;
        for (size_t k = 0; k < m; k++) {
            double share = information[a * m + k] * information[a * m + k];
            if (eigenvalues[k] > FLAT_CURVATURE)
                variance += share / eigenvalues[k];
            else if (!(share < FLAT_SHARE))
                variance = NAN;
        }
        size_t i = inner[a];
        double step = GRADIENT_STEP * s->width[i];
        se[i] = sqrt(variance) * fabs(to_x(s, i, s->z[i] + step) - to_x(s, i, s->z[i] - step)) /
                (2 * GRADIENT_STEP);
    }
    free(information);
}

bool maximise(const maximise_problem *problem, double *x, double *spread, double *se)
{
    search s = {.problem = problem, .n = problem->size};
    for (size_t i = 0; i < s.n; i++)
        place(&s, i, x[i]);
    s.best = loglik_at(&s, s.z);

    bool converged = false, on_bound[MAXIMISE_MAX_SIZE];
    for (int round = 0; !converged && round < MAX_ROUNDS; round++) {
        double before = s.best;
        for (size_t i = 0; i < s.n; i++) {
            face_nearer_bound(&s, i);
            measure_width(&s, i);
        }
        double probed = s.best;
        climb(&s, NLOPT_LD_SLSQP, STEPS_A_ROUND);
        /* Where the probes gained more than the gradient did, the surface has kinks or edges. */
        if (s.best - probed < probed - before && probed - before > problem->tolerance)
            climb(&s, NLOPT_LN_NELDERMEAD, STEPS_A_ROUND * (int)s.n);
        converged = !(s.best - before >= problem->tolerance);
    }
    for (size_t i = 0; i < s.n; i++) {
        spread[i] = fabs(to_x(&s, i, s.z[i] + s.width[i]) - to_x(&s, i, s.z[i]));
        on_bound[i] = try_bound(&s, i);
        x[i] = to_x(&s, i, s.z[i]);
    }
    if (se)
        standard_errors(&s, on_bound, se);
    return converged;
}
