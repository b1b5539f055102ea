/* What one column of a recording shows without a model: its size, and how it was rounded. */
#pragma once

#include <stdbool.h>

#include "core/fit/series.h"

typedef struct {
    size_t count;                   /* of finite readings */
    double mean, variance, largest; /* the last is of the absolute values */
    double move_square;             /* the mean squared change from one reading to the next */
    double step;                    /* that the readings are rounded to; 0 if they are not */
    bool constant;                  /* no stream's readings ever change */
    size_t ties;                    /* readings at the same time as the one before */
    size_t repeats;                 /* those of them that also have its value */
} column_summary;

/* Over all the series together. */
column_summary column_summarise(const filterd_series *series, size_t count, size_t column);
