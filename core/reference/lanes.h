/* The usual ticks of a block, filtered in doubles: its streams lie side by side in SIMD lanes, in
 * groups of the kernel's width. */
#pragma once

#include "core/base/cpu.h"
#include "core/model/filter.h"
#include "core/model/system.h"

/* Larger states gain more from vectors along a row than across streams. */
#define LANES_MAX_SIZE 16

typedef struct reference_lanes reference_lanes;

typedef struct {
    size_t width;
    /* For the first `groups` groups: law <- each stream's, one step on and given y. Sets result and
     * unusual. */
    void (*filter)(reference_lanes *lanes);
    /* The same for each tick of lanes->sweep in turn, until one is unusual. It leaves the law after
     * the last that was not, and no result. */
    void (*sweep)(reference_lanes *lanes);
    /* Moves `size` numbers from an array to rows[k] + at, for each of the first `count` streams. */
    void (*scatter)(const reference_lanes *lanes, size_t size, const double *array,
                    double *const *rows, size_t count, size_t at);
} lanes_kernel;

struct reference_lanes {
    const reference_system *sys;
    const lanes_kernel *kernel;
    size_t width, groups; /* streams in a group, and groups in use */
    /* Stream k's law before the tick lies at from[k] + from_at, or with NULL in `law`, and its gap
     * at dt[k], for all lanes of those groups. */
    double *const *from;
    size_t from_at;
    const double *dt;
    double gate; /* the square of its sigmas, or 0 */
    double *z2;  /* NULL, or as y: each squared innovation over its own predicted variance */

    /* Streams whose results must not be used: the gate would act, a reading contradicts what is
     * known, Q or R is no covariance, or doubles overflowed or lost too many bits. */
    seat_set unusual;

    /* Readings, or with `path` their moves; NaN if missing. Stream k's lie FILTER_BLOCK apart. */
    double *y;

    size_t *varying, varying_count; /* the entries of c, F and G that vary */

    /* Stream k's entry i lies at [place[k] + i * width], and groups lie `stride` apart. */
    size_t place[FILTER_BLOCK], stride;
    double *coefficients; /* as sys lays them out, the constant ones filled in */
    double *law;          /* system_law_size */
    double *step;         /* system_step_size */
    double *step_of;      /* the dt and the varying entries that step was found for */
    double *noise;        /* the factor of the step's Q */
    double *result;       /* mean, cov, innovation, nis and loglik, as in an estimate */
    double *spread;       /* channels: each innovation's variance, given those before */
    double *before; /* the predicted D, and the squares of the old and predicted means summed */
    double *held;   /* what the kernel keeps between its passes over the groups */
    /* The readings with their noises made independent, which the update takes in turn. Where R is
     * diagonal these are just H, R and the innovations. */
    double *row_h;     /* channels x n */
    double *row_noise; /* channels x channels, of which the diagonal counts */
    double *row_v;     /* channels */

    filter_sweep *sweep; /* or NULL */
    /* For a sweep, per group: the law before the tick, and then each reading's gain and 1 / s. */
    double *swept;

    double *work; /* for one group at a time */
    arena *pool;
};

/* The kernel that suits the system on a processor of that level. */
const lanes_kernel *lanes_kernel_for(const reference_system *sys, cpu_level level);

/* How many streams a block of the system should have. */
size_t lanes_capacity(const reference_system *sys, const lanes_kernel *kernel);

/* Borrows the system. */
reference_lanes *lanes_new(const reference_system *sys, const lanes_kernel *kernel);
void lanes_free(reference_lanes *lanes);

/* Copies `count` entries of stream k out of an array. */
void lanes_read(const reference_lanes *lanes, const double *array, size_t k, size_t count,
                double *out);

static inline size_t lanes_innovation_at(const reference_system *sys)
{
    return sys->states + sys->states * sys->states;
}

static inline size_t lanes_swept_size(const reference_system *sys)
{
    return system_law_size(sys->n) + sys->channels * (sys->n + 1);
}

static inline size_t lanes_result_size(const reference_system *sys)
{
    return lanes_innovation_at(sys) + sys->channels + 2;
}

/* Each is kernel.c, compiled for one instruction set and width. */
CPU_DECLARE(lanes_kernel, lanes_wide);
CPU_DECLARE(lanes_kernel, lanes_single);
