/* Which columns of a table hold the time, and how they spell it. */
#pragma once

#include "proto/text/number_column.h"

#define TIME_MAX_COLUMNS 6 /* year, month, day, hour, minute, second */

/* The names that a time column goes by, best first. */
#define TIME_COLUMN_NAMES "timestamp", "datetime", "time", "date", "t"

typedef struct {
    size_t count; /* 0 with --time none: the rows are counted */
    size_t columns[TIME_MAX_COLUMNS];
    enum {
        TIME_TEXT,
        TIME_PATTERN,
        TIME_COUNT,
        TIME_SPREADSHEET
    } spelling;
    int64_t unit;         /* of a count, in nanoseconds */
    number_column number; /* likewise */
    bool day_first;
    bool needs_order;                       /* it has dates such as 01/02/2024 */
    int day_first_line, month_first_line;   /* of a date that reads only that way; or 0 */
    const char *choice_note, *reading_note; /* what was assumed, for the user; or NULL */
} time_column;

/* `taken` marks, per column, those that hold a field or the key. */
bool time_column_find(time_column *time, const table *found, const bool *taken,
                      const filterd_recording_options *options, filterd_error *error);

/* If needs_order is set, every row is surveyed and then the order of day and month is settled. */
void time_column_survey(time_column *time, const csv_row *row);
bool time_column_settle(time_column *time, const table *found, filterd_error *error);

/* `index` counts the rows from 0. */
bool time_column_read(const time_column *time, const csv_row *row, size_t index,
                      const filterd_recording_options *options, int64_t *t, filterd_error *error);
