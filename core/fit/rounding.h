/* Readings that are rounded to a step have a noise of at least step^2 / 12. A fit that went below
 * it would take equal readings for exact ones, and gain without end. */
#pragma once

#include "core/base/arena.h"
#include "core/fit/column.h"
#include "core/fit/likelihood.h"

typedef struct {
    column_summary *fields; /* one for each of the spec's */
    double *min, *max;      /* per parameter */
    size_t *cause;          /* per parameter: the field whose rounding narrowed its range */
    double steps[FILTERD_MAX_CHANNELS]; /* the fields' steps, carried through `observe` */
} rounding_bounds;

/* With room for the spec's fields and parameters. */
rounding_bounds rounding_bounds_new(const filterd_spec *spec, arena *pool);

/* Fills them in from the spec and the data. Then, for each channel whose noise `samples.R` the
 * fitted parameters could take below its rounding, narrows the range of one of them so that they
 * cannot. */
void rounding_narrow(const likelihood *data, const double *values, rounding_bounds *bounds);
