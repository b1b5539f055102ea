/* What the order of a file's rows shows: that it runs backwards, or holds several series. */
#pragma once

#include "proto/text/table.h"

/* The rows of a table's sample that can be read, with their times. */
typedef struct {
    const table *found;
    size_t count;
    const csv_row **rows;
    int64_t *t;
} timed_rows;

/* Whether the time falls in nearly every step. key_column may be TABLE_NONE. */
bool row_order_newest_first(const timed_rows *sample, size_t key_column);

/* Fails, offering --key, if many rows repeat earlier times and one column tells them apart. */
bool row_order_check_one_series(const timed_rows *sample, const bool *taken, bool newest_first,
                                filterd_error *error);

/* Watches a whole file for the start of a second series, which its sample need not reach. */
typedef struct {
    const table *found;
    size_t count, *columns; /* those that have had one text so far */
    const char **texts;
    size_t rows;
    int64_t first, last;
    bool dated;     /* a time that goes back is not just the next day's */
    int new_header; /* the line of a header that came again since the last row; or 0 */
} series_watch;

/* Lives in the table's pool. */
series_watch series_watch_new(const table *found, const bool *taken, bool dated);

/* Takes the rows in file order. Fails, offering --key, when a column with a name such as `sensor`
 * first changes; or when the time starts over where another first changes, or after a header. */
bool series_watch_row(series_watch *watch, const csv_row *row, int64_t t, filterd_error *error);
