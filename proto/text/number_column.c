#include "proto/text/number_column.h"

#include <math.h>
#include <stdlib.h>

#include "proto/text/number.h"

#define CERTAIN (CELL_POINT | CELL_COMMA)

static bool is_missing(const char *cell, const filterd_recording_options *options)
{
    for (size_t i = 0; i < options->missing.count; i++)
        if (strcasecmp(cell, options->missing.items[i]) == 0)
            return true;
    return cell_is_missing(cell);
}

void number_column_survey(number_column *column, const csv_row *row,
                          const filterd_recording_options *options)
{
    const char *cell = table_cell(row, column->column);
    unsigned evidence;
    if (is_missing(cell, options))
        return;
    if (cell_is_number(cell, &evidence))
        column->numbers++;
    else
        column->words++;
    if (options->decimal)
        return;
    column->evidence |= evidence;
    column->ones |= evidence == CELL_MAYBE_POINT && cell[1] == '.';
    column->hundreds |= strspn(cell, "0123456789") == 3 && !cell[3];
}

bool number_column_in_doubt(const number_column *column)
{
    return (column->evidence & CELL_MAYBE_COMMA || (column->ones && column->hundreds)) &&
           !(column->evidence & CERTAIN);
}

void number_column_settle(number_column *column, unsigned file_evidence)
{
    file_evidence &= CERTAIN;
    if (!(column->evidence & CERTAIN) && file_evidence != CERTAIN)
        column->evidence |= file_evidence;
}

bool number_column_plain(const number_column *column, const char *cell,
                         const filterd_recording_options *options, char plain[CELL_NUMBER_SIZE],
                         filterd_error *error)
{
    char shown[CELL_QUOTE_SIZE];
    unsigned known = column->evidence & CERTAIN, evidence;
    char mark = (char)(options->decimal ? *options->decimal : known == CELL_COMMA ? ',' : '.');
    bool open = !options->decimal && (known == CERTAIN || (!known && strchr(cell, ',')));
    if (!open && cell_plain_number(cell, mark, plain))
        return true;
    if (options->decimal || !cell_is_number(cell, &evidence))
        return filterd_fail(error, 0, "'%s' is not a number", cell_quote(cell, shown));
    if (evidence & (CELL_MAYBE_POINT | CELL_MAYBE_COMMA))
        return filterd_fail(error, 0,
                            "'%s' may have decimals or thousands; give the decimal mark with "
                            "--decimal , or --decimal .",
                            cell_quote(cell, shown));
    return cell_plain_number(cell, evidence == CELL_COMMA ? ',' : '.', plain);
}

bool number_column_read(const number_column *column, const char *cell,
                        const filterd_recording_options *options, double *value,
                        filterd_error *error)
{
    char plain[CELL_NUMBER_SIZE];
    *value = NAN;
    if (is_missing(cell, options))
        return true;
    if (!number_column_plain(column, cell, options, plain, error))
        return false;
    *value = strtod(plain, NULL);
    /* --missing -999 also stands for -999.0. */
    for (size_t i = 0; i < options->missing.count; i++) {
        double marker;
        if (filterd_number_parse(options->missing.items[i], &marker) && marker == *value)
            *value = NAN;
    }
    return true;
}
