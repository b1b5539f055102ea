#include "proto/text/value_columns.h"

#include "proto/text/time_choice.h"

#define LEAST_COUNTER 8 /* steps of 1 that are no chance */

static bool maps(const char *pair, const char *field)
{
    size_t length = strcspn(pair, "=");
    return strlen(field) == length && strncasecmp(pair, field, length) == 0;
}

const char *value_column_name(const filterd_recording_options *options, const char *field)
{
    for (size_t i = 0; i < options->map.count; i++)
        if (maps(options->map.items[i], field))
            return strchr(options->map.items[i], '=') + 1;
    return field;
}

bool value_columns_check_maps(const filterd_recording_options *options,
                              const filterd_wanted *wanted, filterd_error *error)
{
    for (size_t i = 0; i < options->map.count; i++) {
        size_t j = 0;
        while (j < wanted->count && !maps(options->map.items[i], wanted->names[j]))
            j++;
        if (j == wanted->count)
            return filterd_fail(error, 0, "--map %s: there is no such field",
                                options->map.items[i]);
    }
    return true;
}

bool value_columns_find(value_columns *values, const table *found, const filterd_wanted *wanted,
                        const filterd_recording_options *options, bool *taken, filterd_error *error)
{
    if (!value_columns_check_maps(options, wanted, error))
        return false;
    for (size_t i = 0; i < wanted->count; i++) {
        const char *field = wanted->names[i], *name = value_column_name(options, field);
        size_t column;
        if (!table_column(found, name, &column, error))
            return false;
        /* An optional `x` does not take the column `X` from a field of exactly that name. */
        if (column != TABLE_NONE && taken[column] && wanted->optional[i] && name == field &&
            strcmp(found->header.cells[column], name) != 0)
            column = TABLE_NONE;
        if (column != TABLE_NONE)
            taken[column] = true;
        else if (!wanted->optional[i] || name != field)
            return filterd_fail(error, found->header.line,
                                "there is no column '%s'; --map %s=COLUMN reads it from one of %s",
                                name, field, table_names(found));
        values->items[values->count++] = number_column_with_units(found, column);
    }
    return true;
}

/* Why a column of numbers is no measurement, or NULL. */
static const char *bookkeeping(const table *found, size_t column)
{
    const char *header = found->header.cells[column];
    table_steps steps = table_steps_of(found, column);
    bool whole = steps.numbers && steps.whole == steps.numbers;
    if (whole && cell_names_id(header))
        return "an id";
    if (whole &&
        ((steps.ones >= LEAST_COUNTER && 10 * steps.ones >= 9 * steps.count) ||
         strcmp(header, "#") == 0 ||
         cell_is_named(header, WORDS("record", "index", "row", "seq", "no", "nr", "table"))))
        return "a counter";
    if ((time_is_in_header(header) && steps.numbers && steps.least >= 1e7) ||
        (whole && cell_is_named(header, WORDS("year", "month", "day", "hour", "minute", "second",
                                              "week", "weekday", "doy"))))
        return "another time";
    return NULL;
}

static const char *not_numbers(const table *found, const number_column *column)
{
    char shown[CELL_QUOTE_SIZE];
    if (number_column_mixes_units(column))
        return arena_printf(found->pool, "in both %s and %s", column->unit, column->other_unit);
    if (column->words <= column->numbers + column->with_unit)
        return NULL;
    return arena_printf(found->pool, "text such as '%s'", cell_quote(column->word, shown));
}

static bool take_columns(value_columns *values, const table *found,
                         const filterd_recording_options *options, const bool *taken,
                         bool even_bookkeeping, filterd_error *error)
{
    char shown[CELL_QUOTE_SIZE];
    values->left_out = NULL;
    for (size_t i = 0, listed = 0; i < found->header.count; i++) {
        const char *header = found->header.cells[i];
        number_column column = number_column_with_units(found, i);
        for (size_t j = 0; !taken[i] && j < found->count; j++)
            number_column_survey(&column, &found->rows[j], options);
        bool numeric = column.numbers + column.with_unit;
        if (taken[i] || (!*header && !numeric))
            continue;
        const char *reason = not_numbers(found, &column);
        if (!reason && !even_bookkeeping)
            reason = bookkeeping(found, i);
        if (!reason && !*header)
            reason = "it has no name";
        if (reason && ++listed <= FILTERD_MAX_WANTED)
            values->left_out =
                arena_printf(found->pool, "%s%s%s (%s)", values->left_out ? values->left_out : "",
                             values->left_out ? ", " : "",
                             *header ? cell_quote(header, shown)
                                     : arena_printf(found->pool, "column %zu", i + 1),
                             reason);
        if (reason)
            continue;
        if (values->count == FILTERD_MAX_WANTED)
            return filterd_fail(error, 0, "there are over %d numeric columns; name those to read",
                                FILTERD_MAX_WANTED);
        values->lenient[values->count] = !numeric;
        values->items[values->count++] = number_column_with_units(found, i);
    }
    return true;
}

bool value_columns_take_all(value_columns *values, const table *found,
                            const filterd_recording_options *options, const bool *taken,
                            filterd_error *error)
{
    /* Where a counter is all there is, it must be what the file is about. */
    for (int pass = 0; pass < 2 && !values->count; pass++)
        if (!take_columns(values, found, options, taken, pass, error))
            return false;
    return values->count ||
           filterd_fail(error, 0, "no column but the time holds numbers%s%s",
                        values->left_out ? ": " : "", values->left_out ? values->left_out : "");
}
