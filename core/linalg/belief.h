/* One Gaussian law that may be exactly diffuse, in doubles:
 *
 *     Z = mean + N(0, U D U') + A delta,     with nothing known of delta */
#pragma once

#include <stdbool.h>

#include "core/base/arena.h"
#include "core/base/rng.h"

typedef struct {
    size_t n;
    double *law;  /* the mean, then the packed factor */
    size_t rank;  /* of A */
    double *A;    /* rank columns of n, each contiguous; room for n */
    double *gain; /* n: of the last belief_observe */
    double *work;
} belief;

belief belief_new(size_t n, arena *pool);

/* Sets the law of the first `count` entries from a count x count cov, where inf on the diagonal is
 * diffuse; the others are 0. False if cov is not symmetric and positive semi-definite. */
bool belief_set(belief *b, size_t count, const double *mean, const double *cov);

/* A <- M A, for an n x n M. */
void belief_map_diffuse(belief *b, const double *M);

/* Whether h'Z is not yet determined. */
bool belief_is_diffuse_along(const belief *b, const double *h);

/* Conditions on a reading h'Z + N(0, r) that lies v above its prediction. Returns its predicted
 * variance: 0 if it was known, and infinite if it was diffuse. */
double belief_observe(belief *b, const double *h, double r, double v);

/* The n x n covariance, leaving A aside. */
void belief_covariance(const belief *b, double *cov);

/* Puts NaN in whatever is not determined of the first `count` entries' mean and count x count cov.
 */
void belief_hide_diffuse(const belief *b, size_t count, double *mean, double *cov);

/* The mean and rows x rows covariance of H Z, with NaN where not determined. */
void belief_project(const belief *b, size_t rows, const double *H, double *mean, double *cov);

/* x += a draw of N(0, U D U'), for a packed factor. */
void belief_add_noise(rng *random, size_t n, const double *ud, double *x);

/* For a reading h'Z that lies v from its prediction, the independent noise that makes v about one
 * deviation: for each entry that the reading is correlated with, in proportion to its variance.
 * Being independent, it lets a level jump without kicking its slope, yet leaves the slope free to
 * be learned again. cov is n x n. */
void belief_shift_variances(size_t n, const double *cov, const double *h, double v, double *added);
