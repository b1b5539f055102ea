/* The shape of a conditionally Gaussian system, and what can be worked out from it once.
 *
 * The filter's state Z is X, followed with `path` by each channel's move since it was last read:
 *
 *     dZ = (c + F Z) dt + G dW     or, by steps,     Z' = c + F Z + N(0, Q)
 *     y = h0 + H Z + N(0, R)       where `path` has h0 = 0, H = [0 I] and R = 0 */
#pragma once

#include <stdbool.h>

#include "core/base/arena.h"

/* The series of a transition is summed over gaps of at most this, in units of 1 / |F|. */
#define SYSTEM_SERIES_REACH 0.25

/* So many series are summed together: they stay in registers, and hide each other's latency. */
#define SYSTEM_CHUNK 9

/* With more drivers than this, a plan would cost more than it saves. */
#define SYSTEM_MAX_DRIVERS 10

/* With a constant F, a step is linear in c and G G'. A driver is an entry of those that varies. */
typedef struct {
    size_t i, j; /* (G G')_ij, or c_i if j is n */
} system_driver;

/* Series in x = rate dt, whose sums are added to entries of (Phi - I, d, Q). */
typedef struct {
    size_t count; /* of the entries in use */
    size_t entry[SYSTEM_CHUNK];
    size_t driver[SYSTEM_CHUNK];   /* 1 + the one that multiplies it, or 0 for none */
    double (*terms)[SYSTEM_CHUNK]; /* of x, x^2, ... */
} system_chunk;

typedef struct {
    size_t n, states, channels, noises; /* sizes of Z, X, y and W */
    bool path, steps;

    /* All coefficients lie in one array, row-major, at these offsets. Q is G's, with steps. */
    size_t c, F, G, h0, H, R, prior_mean, prior_cov, size;
    double *value; /* of the constant ones */
    bool *varies;  /* the others come with each tick */

    /* Set by system_plan. */
    bool diagonal_noise;
    bool may_be_exact; /* with `samples`: R may be singular */
    bool always_noisy; /* R is constant, diagonal and positive */
    size_t terms;      /* of the series in dt */
    bool finite;       /* F is nilpotent, so the series is exact at any gap */
    bool planned;      /* F is constant and there are few drivers, so the rest is set */
    double rate;       /* |F|, or 1 if the series is finite */
    system_driver drivers[SYSTEM_MAX_DRIVERS];
    system_chunk *chunks; /* hold every series that is not zero */
    size_t driver_count, chunk_count;
} reference_system;

/* Sets the offsets from the sizes, and allocates value and varies. */
void system_lay_out(reference_system *sys, arena *pool);

/* Once value and varies are filled in. */
void system_plan(reference_system *sys, arena *pool);

bool system_varies(const reference_system *sys, size_t offset, size_t count);

/* Just above the spectral radius of |F|, which unlike a norm does not depend on the states' units.
 */
double system_rate(size_t n, const double *F);

/* A law is the mean, then the packed factor of the covariance. */
static inline size_t system_law_size(size_t n)
{
    return n + n * (n + 1) / 2;
}

/* A step Z' = Phi Z + d + N(0, Q) is Phi (n x n), d, then Q packed. */
static inline size_t system_step_size(size_t n)
{
    return n * n + system_law_size(n);
}
