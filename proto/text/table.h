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
    int skipped; /* the line of a row without data, such as units, below the header; or 0 */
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

/* The column whose name fits best, or TABLE_NONE. Fails if two fit equally well. */
bool table_column(const table *found, const char *name, size_t *column, filterd_error *error);

/* The column names, for a message. Lives as long as the table. */
const char *table_names(const table *found);

/* Cuts a comma-separated list into a row. */
csv_row table_split(arena *pool, const char *list, const char *separators);
