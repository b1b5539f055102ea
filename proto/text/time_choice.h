/* Which columns of a table hold the time. */
#pragma once

#include "proto/text/table.h"

#define TIME_MAX_COLUMNS 6 /* year, month, day, hour, minute, second */
#define TIME_TEXT_SIZE 160

/* The names that a time column goes by, best first. */
#define TIME_COLUMN_NAMES "timestamp", "datetime", "time", "date", "t"

typedef struct {
    size_t count; /* 0 with --time none: the rows are counted */
    size_t columns[TIME_MAX_COLUMNS];
    size_t clock_digits; /* 4 or 6 for a time of day that is written as a number, 930 for 09:30 */
    size_t zone_column;  /* or TABLE_NONE */
    bool guessed;        /* no name or flag says that this is the time */
} time_choice;

/* `taken` marks the columns that hold a field or the key. `given` is --time, or NULL. */
bool time_choose(time_choice *time, const table *found, const bool *taken, const char *given,
                 filterd_error *error);

/* The row's time cells as one text, which is a cell itself or lies in `buffer`. */
const char *time_text(const time_choice *time, const csv_row *row, char buffer[TIME_TEXT_SIZE]);

/* The TIMESTAMP_ bits of a sample that is mostly dates or times of day; else 0. */
unsigned time_text_kind(const time_choice *time, const table *found);

/* The zone that a header such as "Date Time, GMT-05:00" names, in the table's pool; or NULL. */
const char *time_header_zone(const table *found, const char *header);

/* Whether a header has a word such as time, date or epoch. */
bool time_is_in_header(const char *header);
