/* The reference filter's scratch: a few streams of one system, side by side in SIMD lanes.
 *
 * Entry i of an array, for the stream in lane k, lies at [i * width + k]. A tick is predict,
 * innovate, update and report; between them, rare work is done on one lane as a belief. */
#pragma once

#include "core/base/cpu.h"
#include "core/reference/system.h"

#define LANES_MAX_WIDTH 8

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

typedef struct {
    size_t width;
    /* step and noise from coefficients and dt; then law <- the law one step on. Clears faults. */
    void (*predict)(reference_lanes *lanes);
    /* step <- the same step taken 2^LANES_SETTLE times. */
    void (*settle)(reference_lanes *lanes);
    /* The innovation in result, from y. */
    void (*innovate)(reference_lanes *lanes);
    /* Conditions law on the innovations that are not NaN, and gives rows, nis and loglik. */
    void (*update)(reference_lanes *lanes);
    /* The mean and covariance of X in result. */
    void (*report)(reference_lanes *lanes);
    /* Moves `count` numbers between an array and one plain row for each lane. */
    void (*gather)(size_t count, const double *const *rows, double *array);
    void (*scatter)(size_t count, const double *array, double *const *rows);
} lanes_kernel;

#define LANES_SETTLE 40

struct reference_lanes {
    const reference_system *sys;
    const lanes_kernel *kernel;
    size_t width;
    bool wants_spread;

    double *coefficients; /* as sys lays them out, the constant ones filled in */
    double *dt;
    double *y;         /* channels: readings, or with `path` their moves; NaN if missing */
    double *law;       /* system_law_size */
    double *step;      /* system_step_size */
    double *noise;     /* the factor of the step's Q */
    double *spread;    /* channels: each innovation's variance, if wants_spread */
    double *rows;      /* channels x (n + 1): readings with independent noise, as (h, innovation) */
    double *row_noise; /* channels: their variances */
    double *result;    /* mean, cov, innovation, nis and loglik, as in an estimate */
    double *faults;    /* sums of the bits above */
    double *step_dt;   /* the dt that step was computed for */
    double *work;
    arena *pool;
};

/* The kernel that suits the system on a processor of that level. */
const lanes_kernel *lanes_kernel_for(const reference_system *sys, cpu_level level);

/* Borrows the system. */
reference_lanes *lanes_new(const reference_system *sys, const lanes_kernel *kernel);
void lanes_free(reference_lanes *lanes);

/* Copy `count` entries of one lane out of, or into, an array. */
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
extern const lanes_kernel lanes_portable_wide, lanes_portable_single, lanes_avx2_wide,
    lanes_avx2_single, lanes_avx512_wide, lanes_avx512_single;
