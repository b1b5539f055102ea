/* Finds the table in a CSV file: its delimiter, its header and a sample of its rows. */
#pragma once

#include "core/base/arena.h"
#include "proto/text/csv.h"
#include "proto/text/recording_options.h"

#define TABLE_NONE ((size_t)-1)

typedef struct {
    char delimiter;
    csv_row header; /* a name for each column, "" for one without */
    bool row_names; /* the first column was given an empty name, as the header was one short */
    size_t count;   /* of the sample: the first rows of data, at least one */
    csv_row *rows;
    size_t above;    /* rows[-above] to rows[-1] are the titles, the header and any row of units */
    bool headless;   /* there is no header, so the columns are named column1, column2 and so on */
    json_rows *json; /* where the file is JSON lines, and not CSV; or NULL */
    arena *pool;
} table;

/* The header is the row that has most of the `expected` names, and failing those the one that looks
 * most like it. The caller frees the table, even on failure, and starts the reader. */
bool table_find(csv_reader *reader, const filterd_recording_options *options,
                const char *const *expected, size_t expected_count, table *out,
                filterd_error *error);
void table_free(table *found);

/* Trims its cells. False if none has any text. */
bool table_trim_row(csv_row *row);

/* The next row with text in it, its cells trimmed; at the end its count is 0. */
bool table_next_row(csv_reader *reader, csv_row *row, filterd_error *error);

/* "" past the row's end. */
const char *table_cell(const csv_row *row, size_t column);

/* False for a row with text beyond the header's last column, or without the `needed` first. */
bool table_row_fits(const table *found, const csv_row *row, size_t needed, filterd_error *error);

/* Always false: the sample's rows have more cells than a header of that width. */
bool table_too_wide(const table *found, size_t header_width, filterd_error *error);

/* Whether a row has a number or a time. */
bool table_row_has_data(const csv_row *row);

/* How a column's plain numbers move through the sample. */
typedef struct {
    size_t numbers, whole;        /* cells */
    size_t count, up, down, ones; /* steps between rows; `ones` are those of exactly 1 */
    double least;
} table_steps;

/* The column may be TABLE_NONE. */
table_steps table_steps_of(const table *found, size_t column);

/* The column whose name fits best, or TABLE_NONE. Fails if two fit equally well. */
bool table_column(const table *found, const char *name, size_t *column, filterd_error *error);

/* The column names, for a message. Lives as long as the table. */
const char *table_names(const table *found);

/* Cuts a comma-separated list into a row. */
csv_row table_split(arena *pool, const char *list, const char *separators);
