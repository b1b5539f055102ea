/* The reference filter's scratch: a block of streams of one system, in groups that lie side by side
 * in SIMD lanes.
 *
 * A tick is predict, innovate, update and report. Between them, rare work is done on one stream as
 * a belief. */
#pragma once

#include <stdint.h>

#include "core/base/cpu.h"
#include "core/reference/system.h"

/* The most streams in a block: a multiple of every width. */
#define LANES_BLOCK 32

/* Larger states gain more from vectors along a row than across streams. */
#define LANES_MAX_SIZE 16

/* Bits of `faults`. */
enum {
    LANES_BAD_Q = 1,      /* not symmetric and positive semi-definite */
    LANES_BAD_R = 2,      /* likewise */
    LANES_OVERFLOW = 4,   /* the law is not finite */
    LANES_CONTRADICTS = 8 /* a reading that was known exactly is another */
};

typedef struct reference_lanes reference_lanes;

/* Each works on the first `groups` groups. */
typedef struct {
    size_t width;
    /* step and noise from coefficients and dt; then law <- each stream's, one step on. Clears
     * faults. */
    void (*predict)(reference_lanes *lanes);
    /* The first group's step <- the same step taken 2^LANES_SETTLE times. */
    void (*settle)(reference_lanes *lanes);
    /* The innovation in result, from y. */
    void (*innovate)(reference_lanes *lanes);
    /* Conditions law on the innovations that are not NaN, and gives nis and loglik. */
    void (*update)(reference_lanes *lanes);
    /* The mean and covariance of X in result. */
    void (*report)(reference_lanes *lanes);
    /* Moves `count` numbers from an array to rows[k] + at, for each stream k. */
    void (*scatter)(const reference_lanes *lanes, size_t count, const double *array,
                    double *const *rows, size_t at);
} lanes_kernel;

#define LANES_SETTLE 40

struct reference_lanes {
    const reference_system *sys;
    const lanes_kernel *kernel;
    size_t width, capacity; /* streams in a group, and in the block */
    size_t count, groups;   /* in use */
    /* Stream k's law before the tick lies at from[k] + from_at, for all lanes of those groups. */
    double *const *from;
    size_t from_at;
    bool wants_spread;
    bool faulty; /* some lane has had a fault since predict began */

    /* Stream k's entry i lies at [i * LANES_BLOCK + k]. */
    double *y; /* channels: readings, or with `path` their moves; NaN if missing */
    double *dt;
    double *step_dt;  /* the dt that step was computed for */
    uint64_t *faults; /* the bits above */

    /* Stream k's entry i lies at [place[k] + i * width], and groups lie `stride` apart. */
    size_t place[LANES_BLOCK], stride;
    double *coefficients; /* as sys lays them out, the constant ones filled in */
    double *law;          /* system_law_size */
    double *step;         /* system_step_size */
    double *noise;        /* the factor of the step's Q */
    double *result;       /* mean, cov, innovation, nis and loglik, as in an estimate */
    double *spread;       /* channels: each innovation's variance, alone or given those before */
    double *held;         /* what the kernel keeps between its passes over the groups */
    /* The readings with their noises made independent, which the update takes in turn. Where R is
     * diagonal these are just H, R and the innovations. */
    double *row_h;     /* channels x n */
    double *row_noise; /* channels x channels, of which the diagonal counts */
    double *row_v;     /* channels */

    double *work; /* for one group at a time */
    arena *pool;
};

/* The kernel that suits the system on a processor of that level. */
const lanes_kernel *lanes_kernel_for(const reference_system *sys, cpu_level level);

/* Borrows the system. */
reference_lanes *lanes_new(const reference_system *sys, const lanes_kernel *kernel);
void lanes_free(reference_lanes *lanes);

/* Copy `count` entries of stream k out of, or into, an array. */
void lanes_read(const reference_lanes *lanes, const double *array, size_t k, size_t count,
                double *out);
void lanes_write(const reference_lanes *lanes, double *array, size_t k, size_t count,
                 const double *in);

static inline size_t lanes_innovation_at(const reference_system *sys)
{
    return sys->states + sys->states * sys->states;
}

static inline size_t lanes_result_size(const reference_system *sys)
{
    return lanes_innovation_at(sys) + sys->channels + 2;
}

/* Each is kernel.c, compiled for one instruction set and width. */
CPU_DECLARE(lanes_kernel, lanes_wide);
CPU_DECLARE(lanes_kernel, lanes_single);
