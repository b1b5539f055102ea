/* How the time's columns spell it: as text or a count, in which unit, and in which zone. */
#pragma once

#include "proto/text/number_column.h"
#include "proto/text/time_choice.h"
#include "proto/text/zone.h"

#define TIME_MAX_ZONES 64 /* that cells name */

typedef struct {
    const table *found;
    const filterd_recording_options *options;
    time_choice choice;
    enum {
        TIME_TEXT,
        TIME_PATTERN,
        TIME_COUNT,
        TIME_SPREADSHEET
    } spelling;
    const char *pattern;
    const char *offer; /* another way to read it, for the note; or NULL */

    int64_t unit;         /* of a count, in nanoseconds */
    number_column number; /* a count's decimal mark */
    bool epoch;           /* it counts since 1970 in a unit that was guessed, and may change */
    int64_t last_epoch;

    bool day_first, clock_only;
    bool needs_order;                     /* it has dates such as 01/02/2024 */
    int day_first_line, month_first_line; /* of a date that reads only that way; or 0 */

    const zone *place; /* of the times that name none; NULL for UTC, as nothing says otherwise */
    size_t zone_count;
    struct {
        const char *name;
        const zone *place;
    } zones[TIME_MAX_ZONES];
} time_column;

/* A time as its row has it. */
typedef struct {
    int64_t t; /* on the clocks of `place`, if there is one; else UTC */
    const zone *place;
    bool zoneless;   /* a date and time of day that is UTC only by assumption */
    bool other_unit; /* it is a count in another unit than the file began with */
} written_time;

/* `taken` marks the columns that hold a field or the key. Borrows the table and the options. */
bool time_column_find(time_column *time, const table *found, const bool *taken,
                      const filterd_recording_options *options, filterd_error *error);

/* If needs_order is set, every row is surveyed and then the order of day and month is settled. */
void time_column_survey(time_column *time, const csv_row *row);
bool time_column_settle(time_column *time, filterd_error *error);

/* All that was decided, as a sentence in the table's pool. */
const char *time_column_describe(time_column *time);

/* `index` counts the rows from 0. */
bool time_column_read(time_column *time, const csv_row *row, size_t index, written_time *out,
                      filterd_error *error);
