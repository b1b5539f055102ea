/* What a learned filter, the Filterformer or the variational model, sees of a tick. */
#pragma once

#include "core/model/filter.h"

/* A stream's path just after a tick, once it no longer waits. Valid while its block is. */
typedef struct {
    bool first;           /* the stream starts, or starts again, here */
    double age;           /* since then, in the model's time unit, with max_gap applied */
    double dt;            /* since the previous tick, likewise; 0 at the first */
    int64_t t;            /* nanoseconds since 1970 */
    const double *y;      /* per channel; NaN if missing, gated or, with `path`, read before at t */
    const double *last;   /* per channel: the latest value; NaN until there is one */
    const double *inputs; /* per field: likewise */
    const double *features; /* per feature */
    const double *own;      /* per info->own_param: this stream's value */
    /* The reference's law after this tick, as its part of an estimate: mean, cov, innovation, nis
     * and loglik. NULL if the model has no reference. */
    const double *reference;
    const filter_block *block; /* for a filter that runs a reference of its own */
    size_t seat;
} learned_view;

/* For a seat that is not refused, during `commit`. */
learned_view learned_view_of(const filter_block *block, size_t k);
