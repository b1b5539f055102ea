/* A column of numbers. Whether 1,234 is a thousand or a fraction is settled by its other cells, or
 * else by the other columns. */
#pragma once

#include "proto/text/cell.h"
#include "proto/text/table.h"

/* Starts as {column}. */
typedef struct {
    size_t column;
    unsigned evidence; /* the CELL_ bits of all cells seen */
    size_t numbers, words;
    bool ones, hundreds; /* it has cells like 1.120; like 963. Together they suggest thousands */

    /* Its numbers may have one unit, which is left off, and K, M or B, which multiply them. */
    bool takes_units, kelvin;
    size_t with_unit, with_other_unit, multiplied; /* cells; the last count as `numbers` too */
    char unit[CELL_UNIT_SIZE], other_unit[CELL_UNIT_SIZE];
    char word[CELL_QUOTE_SIZE]; /* the first of the `words` */
} number_column;

/* One that takes units. The column may be TABLE_NONE. */
number_column number_column_with_units(const table *found, size_t column);

/* Whether most of its numbers have `unit`; whether they have several. */
bool number_column_has_unit(const number_column *column);
bool number_column_mixes_units(const number_column *column);

void number_column_survey(number_column *column, const csv_row *row,
                          const filterd_recording_options *options);

/* True while it has cells such as 1,234 and nothing to settle them. */
bool number_column_in_doubt(const number_column *column);

/* Lends it the evidence of the whole file, if it has none of its own. */
void number_column_settle(number_column *column, unsigned file_evidence);

/* A cell respelled for strtod. The error has neither line nor column. */
bool number_column_plain(const number_column *column, const char *cell,
                         const filterd_recording_options *options, char plain[CELL_NUMBER_SIZE],
                         filterd_error *error);

/* Likewise its value, which is NaN for a missing one. */
bool number_column_read(const number_column *column, const char *cell,
                        const filterd_recording_options *options, double *value,
                        filterd_error *error);
