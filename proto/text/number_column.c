#include "proto/text/number_column.h"

#include <ctype.h>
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

number_column number_column_with_units(const table *found, size_t column)
{
    const char *header = table_cell(&found->header, column);
    return (number_column){.column = column,
                           .takes_units = true,
                           .kelvin = strcasestr(header, "temp") ||
                                     cell_has_word(header, WORDS("t", "k", "kelvin"))};
}

bool number_column_has_unit(const number_column *column)
{
    return column->with_unit > column->numbers;
}

bool number_column_mixes_units(const number_column *column)
{
    return column->with_other_unit > 1 &&
           column->with_other_unit + column->with_unit > column->numbers;
}

/* Cuts the K, M or B of 121.68K or $2M from the unit, and returns its power of ten; else 0. */
static int take_multiplier(const number_column *column, char unit[CELL_UNIT_SIZE])
{
    char *letter = unit + (*unit == '$');
    if (!*letter || letter[1] || !strchr(column->kelvin ? "kMB" : "kKMB", *letter))
        return 0;
    int power = *letter == 'B' ? 9 : *letter == 'M' ? 6 : 3;
    *letter = 0;
    return power;
}

void number_column_survey(number_column *column, const csv_row *row,
                          const filterd_recording_options *options)
{
    char number[CELL_NUMBER_SIZE], unit[CELL_UNIT_SIZE] = "";
    const char *cell = table_cell(row, column->column);
    unsigned evidence;
    if (is_missing(cell, options))
        return;
    if (cell_is_number(cell, &evidence)) {
        column->numbers++;
    } else if (column->takes_units && cell_split_unit(cell, number, unit)) {
        cell_is_number(cell = number, &evidence);
        column->multiplied += take_multiplier(column, unit) != 0;
        bool same = !*column->unit || strcmp(unit, column->unit) == 0;
        if (*unit)
            memcpy(same ? column->unit : column->other_unit, unit, sizeof unit);
        ++*(!*unit ? &column->numbers : same ? &column->with_unit : &column->with_other_unit);
    } else if (!column->words++) {
        cell_quote(cell, column->word);
    }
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

/* Reads a cell that is no plain number. Leaves the error as it is if that does not help. */
static bool read_with_unit(const number_column *column, const char *cell,
                           const filterd_recording_options *options, double *value)
{
    char number[CELL_NUMBER_SIZE], unit[CELL_UNIT_SIZE], plain[CELL_NUMBER_SIZE];
    if (!column->takes_units || !cell_split_unit(cell, number, unit))
        return false;
    int power = take_multiplier(column, unit);
    if ((power && !column->multiplied) ||
        (*unit && !(number_column_has_unit(column) && strcmp(unit, column->unit) == 0)) ||
        !number_column_plain(column, number, options, plain, NULL))
        return false;
    /* As text, so that 121.68K is the nearest double to 121680. */
    if (power && !strpbrk(plain, "eE"))
        snprintf(strchr(plain, 0), sizeof "e9", "e%c", '0' + power);
    else if (power)
        return false;
    return number_parse_plain(plain, value);
}

bool number_column_read(const number_column *column, const char *cell,
                        const filterd_recording_options *options, double *value,
                        filterd_error *error)
{
    char plain[CELL_NUMBER_SIZE];
    *value = NAN;
    if (is_missing(cell, options))
        return true;
    /* Most cells need no respelling. */
    bool points = options->decimal ? *options->decimal == '.' : !(column->evidence & CELL_COMMA);
    if (!points || !isdigit((unsigned char)cell[*cell == '-']) ||
        !number_parse_plain(cell, value)) {
        *value = NAN;
        if (number_column_plain(column, cell, options, plain, error))
            *value = strtod(plain, NULL);
        else if (!read_with_unit(column, cell, options, value))
            return false;
    }
    /* --missing -999 also stands for -999.0. */
    for (size_t i = 0; i < options->missing.count; i++) {
        double marker;
        if (filterd_number_parse(options->missing.items[i], &marker) && marker == *value)
            *value = NAN;
    }
    return true;
}
