/* The climb to the nearest peak of a likelihood, for maximise.c alone. */
#pragma once

#include <math.h>
#include <nlopt.h>

#include "core/fit/maximise.h"

#define FIRST_WIDTH 0.1 /* of z, before its curvature is known */
#define MAX_WIDTH 1.0   /* where the likelihood is flat */

/* Where the likelihood jumps, its curvature shows only over several widths, and to gain less than
 * this many nats would only be to creep up to the edge of a jump. */
#define JUMP_STEP 4.0
#define JUMP_TOLERANCE 0.1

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
} climber;

static inline bool climb_is_free(const climber *s, size_t i)
{
    return isinf(s->problem->min[i]) && isinf(s->problem->max[i]);
}

/* Parameter i at the coordinate z. */
double climb_x(const climber *s, size_t i, double z);

/* Gives parameter i coordinates in which it is now at x. */
void climb_place(climber *s, size_t i, double x);

/* Queues the point z, and returns its x for the caller to change. */
double *climb_queue(climber *s, const double *z);

/* The queued points' log-likelihoods, valid until the next call. */
const double *climb_evaluate(climber *s);

double climb_loglik(climber *s, const double *z);

/* Climbs until a round gains less than the tolerance, and returns 0. If the rounds run out first,
 * it returns what the last one gained. */
double climb_to_peak(climber *s);

/* Puts a parameter on its bound if that costs nothing. */
bool climb_try_bound(climber *s, size_t i);

/* The inverse of the observed information, over the parameters inside their bounds. */
void climb_covariance(climber *s, const bool *on_bound, double *covariance);
