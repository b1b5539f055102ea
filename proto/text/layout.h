/* All that is decided about a recording before its first row is read, and how a row then reads. */
#pragma once

#include "proto/text/notes.h"
#include "proto/text/time_column.h"
#include "proto/text/value_columns.h"

typedef struct {
    const filterd_recording_options *options;
    table found;
    time_column time;
    value_columns values;
    size_t key_column;  /* TABLE_NONE without --key, and where the key is the table's number */
    bool *taken;        /* for each column: it holds a wanted field, the key or the time */
    size_t needed;      /* cells that a row must have */
    size_t fullest;     /* the value that most rows have */
    bool names_streams; /* each row gives its stream's key, as it stands, with no --key */
    bool newest_first;
    bool plain_time; /* named fields by `t` in seconds, as filterd writes them: nothing to note */
} recording_layout;

/* Leaves the reader at the top, and notes what was decided. The caller frees `found`, even on
 * failure. */
bool layout_find(recording_layout *layout, csv_reader *reader,
                 const filterd_recording_options *options, const filterd_wanted *wanted,
                 const notes *log, filterd_error *error);

/* `index` counts the readable rows from 0. The error, which must not be NULL, has no line. */
bool layout_read_row(recording_layout *layout, const csv_row *row, size_t index, written_time *time,
                     double *values, filterd_error *error);

/* What a row that cannot be read is. */
typedef enum {
    LAYOUT_BAD_ROW,
    LAYOUT_COMMENT,
    LAYOUT_SAME_HEADER, /* with the columns that are read in the same places */
    LAYOUT_OTHER_HEADER,
} layout_stray;

layout_stray layout_classify(const recording_layout *layout, const csv_row *row);
