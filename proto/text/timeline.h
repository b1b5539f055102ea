/* Turns one stream's written times, in order, into UTC. Some take the rows before them to read: a
 * local time in the hour that repeats, and a time of day after midnight. */
#pragma once

#include "proto/text/time_column.h"

/* Starts as {0}. */
typedef struct {
    bool started;
    int64_t last, step; /* the last time, and its distance from the one before; 0 if it went back */
    int64_t days;       /* the midnights that have passed, in nanoseconds */
} timeline;

typedef enum {
    TIMELINE_PLACED,
    TIMELINE_REPEATED, /* placed, at the time of the row before */
    TIMELINE_NEXT_DAY, /* placed, after a midnight */
    TIMELINE_REFUSED,  /* this row has no place */
    TIMELINE_STOPPED,  /* nor have those after it, without a flag */
} timeline_outcome;

/* The error is set for the last two outcomes, without a line. */
timeline_outcome timeline_place(timeline *line, written_time written, bool clock_only, int64_t *t,
                                filterd_error *error);
