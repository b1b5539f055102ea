/* What a tick gives: an estimate, or the reason for refusing it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef enum {
    FILTERD_REFERENCE,
    FILTERD_FILTERFORMER,
    FILTERD_VARIATIONAL,
    FILTERD_ENGINES
} filterd_engine_kind;

typedef enum {
    FILTERD_ACCEPTED,
    FILTERD_REFUSED_LATE,
    FILTERD_REFUSED_INFINITE,
    FILTERD_REFUSED_FORMULA,
    FILTERD_REFUSED_SAME_TIME,
    FILTERD_REFUSED_MEMORY,
    FILTERD_STATUSES
} filterd_status;

/* These bits are stored and sent: new ones go at the end. */
enum {
    FILTERD_FLAG_WAITING = 1 << 0,
    FILTERD_FLAG_DIFFUSE = 1 << 1,
    FILTERD_FLAG_SAME_TIME = 1 << 2,
    FILTERD_FLAG_RESET = 1 << 3,
    FILTERD_FLAG_OUTLIER = 1 << 4,
    FILTERD_FLAG_SHIFT = 1 << 5,
    FILTERD_FLAG_LATE = 1 << 6,
    FILTERD_FLAG_GAP = 1 << 7,
    FILTERD_FLAG_THINNED = 1 << 8,
    FILTERD_FLAG_WARMING = 1 << 9,
    FILTERD_FLAG_STALE = 1 << 10,
    FILTERD_FLAG_UNFAMILIAR = 1 << 11,
    FILTERD_FLAG_PAST_HORIZON = 1 << 12,
    FILTERD_FLAG_OUT_OF_RANGE = 1 << 13,
    FILTERD_FLAG_COUNT = 14
};

/* The names that users see. */
const char *filterd_engine_name(filterd_engine_kind kind);
const char *filterd_status_code(filterd_status status);
const char *filterd_flag_name(unsigned bit); /* of the flag 1 << bit */

/* Where one engine's numbers lie in an estimate's values. An offset of 0 means that it has no such
 * part, since y lies there. With n states and m channels: */
typedef struct {
    size_t states;                      /* n; 0 if the model lacks the engine */
    size_t mean, cov;                   /* n; n x n */
    size_t innovation, nis, loglik;     /* m; 1; 1. Reference and variational */
    size_t w2;                          /* 1. Filterformer, beside an exact reference */
    size_t denoised_mean, denoised_cov; /* m; m x m. Variational */
} filterd_engine_layout;

/* The values are y, then each engine's parts in the order above, then the outputs. */
typedef struct {
    filterd_engine_layout engine[FILTERD_ENGINES];
    size_t out;
    size_t size;
} filterd_layout;

typedef struct {
    filterd_status status;
    const char *cause; /* of a refusal, which leaves the rest unset; lives as long as the model */
    uint64_t seq;
    int64_t t;
    uint32_t flags;
    uint32_t engines;        /* bit `kind`: that engine ran. The others' values are NaN */
    uint64_t alarms;         /* bit i: the spec's alarm i is on */
    uint64_t alarms_changed; /* by this tick */
    double *values;          /* as the model's layout says; NaN stands for nil */
} filterd_estimate;
