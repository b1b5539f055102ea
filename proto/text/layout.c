#include "proto/text/layout.h"

#include <math.h>

#include "core/base/duration.h"
#include "proto/text/row_order.h"

#define LEAST_VERDICT 5 /* rows; fewer do not show that a whole file is unreadable */

/* JSON has decimal points, and its lines may name their streams. */
static void settle_json_options(recording_layout *layout)
{
    const csv_row *header = &layout->found.header;
    filterd_recording_options *options = arena_alloc(layout->found.pool, 1, sizeof *options);
    *options = *layout->options;
    options->decimal = options->decimal ? options->decimal : ".";
    for (size_t i = 0; i < header->count && !options->one_series; i++)
        if (strcmp(header->cells[i], JSON_ROWS_STREAM) == 0)
            layout->names_streams = !options->key || strcmp(options->key, JSON_ROWS_STREAM) == 0;
    options->key = layout->names_streams ? JSON_ROWS_STREAM : options->key;
    layout->options = options;
}

static bool find_table(recording_layout *layout, csv_reader *reader, const filterd_wanted *wanted,
                       filterd_error *error)
{
    const filterd_recording_options *options = layout->options;
    const char *expected[FILTERD_MAX_WANTED + 16] = {TIME_COLUMN_NAMES, "year"};
    size_t count = 0;
    while (expected[count])
        count++;
    for (size_t i = 0; i < wanted->count; i++)
        expected[count++] = value_column_name(options, wanted->names[i]);
    if (options->time)
        expected[count++] = options->time;
    if (options->key)
        expected[count++] = options->key;
    if (!table_find(reader, options, expected, count, &layout->found, error))
        return false;
    if (layout->found.json)
        settle_json_options(layout);
    return true;
}

static bool find_key(recording_layout *layout, filterd_error *error)
{
    const char *key = layout->options->key;
    const table *found = &layout->found;
    layout->key_column = TABLE_NONE;
    if (key && !table_column(found, key, &layout->key_column, error))
        return false;
    if (layout->key_column != TABLE_NONE)
        layout->taken[layout->key_column] = true;
    else if (key && strcmp(key, "table") != 0)
        return filterd_fail(error, found->header.line,
                            "--key: there is no column '%s'; the columns are %s", key,
                            table_names(found));
    return true;
}

static bool find_columns(recording_layout *layout, const filterd_wanted *wanted,
                         filterd_error *error)
{
    const table *found = &layout->found;
    const filterd_recording_options *options = layout->options;
    bool *taken = layout->taken = arena_alloc(found->pool, found->header.count, sizeof *taken);
    if (!value_columns_find(&layout->values, found, wanted, options, taken, error) ||
        !find_key(layout, error) || !time_column_find(&layout->time, found, taken, options, error))
        return found->headless
                   ? filterd_fail(error, found->rows[0].line,
                                  "there is no header; name the columns with --columns A,B,C")
                   : false;
    const time_choice *time = &layout->time.choice;
    for (size_t i = 0; i < time->count; i++)
        taken[time->columns[i]] = true;
    if (time->zone_column != TABLE_NONE)
        taken[time->zone_column] = true;
    for (size_t i = 0; i < found->header.count; i++)
        layout->needed = taken[i] ? i + 1 : layout->needed;
    return wanted->count || value_columns_take_all(&layout->values, found, options, taken, error);
}

static void survey_row(recording_layout *layout, const csv_row *row)
{
    for (size_t i = 0; i < layout->values.count; i++)
        number_column_survey(&layout->values.items[i], row, layout->options);
    if (layout->time.spelling == TIME_COUNT)
        number_column_survey(&layout->time.number, row, layout->options);
    if (layout->time.needs_order)
        time_column_survey(&layout->time, row);
}

/* Shares what the columns show of the decimal mark. Returns one that is still in doubt, or NULL. */
static const number_column *settle_marks(recording_layout *layout)
{
    value_columns *values = &layout->values;
    unsigned evidence = layout->time.number.evidence;
    for (size_t i = 0; i < values->count; i++)
        evidence |= values->items[i].evidence;
    const number_column *doubtful = NULL;
    for (size_t i = 0; i <= values->count; i++) {
        number_column *column = i < values->count ? &values->items[i] : &layout->time.number;
        number_column_settle(column, evidence);
        if (!doubtful && number_column_in_doubt(column))
            doubtful = column;
    }
    return doubtful;
}

static bool wants_more(recording_layout *layout, const csv_reader *reader)
{
    const time_column *time = &layout->time;
    bool order_shown = time->day_first_line || time->month_first_line;
    return (time->needs_order && !(order_shown && csv_reader_is_pipe(reader))) ||
           settle_marks(layout);
}

static const char *header_of(const recording_layout *layout, const number_column *column,
                             char shown[CELL_QUOTE_SIZE])
{
    return cell_quote(table_cell(&layout->found.header, column->column), shown);
}

/* Reads as far as it takes to settle decimal marks and the order of day and month. */
static bool survey(recording_layout *layout, csv_reader *reader, filterd_error *error)
{
    const table *found = &layout->found;
    char shown[CELL_QUOTE_SIZE];
    for (size_t i = 0; i < found->count; i++)
        survey_row(layout, &found->rows[i]);
    for (size_t i = 0; i < layout->values.count; i++) {
        const number_column *column = &layout->values.items[i];
        if (number_column_mixes_units(column))
            return filterd_fail(error, found->header.line,
                                "column '%s' has numbers in both '%s' and '%s'; save them in one "
                                "unit, or without formatting",
                                header_of(layout, column, shown), column->unit, column->other_unit);
        const number_column *fullest = &layout->values.items[layout->fullest];
        if (column->numbers + column->with_unit > fullest->numbers + fullest->with_unit)
            layout->fullest = i;
    }
    csv_reader_start(reader, found->delimiter, false);
    for (csv_row row; wants_more(layout, reader);) {
        if (!table_next_row(reader, &row, error))
            return false;
        if (!row.count)
            break;
        if (row.line > found->rows[found->count - 1].line)
            survey_row(layout, &row);
    }
    csv_reader_start(reader, found->delimiter, true);

    const number_column *doubtful = settle_marks(layout);
    if (doubtful)
        return filterd_fail(error, found->header.line,
                            "the numbers in column '%s' may have decimals or thousands; give the "
                            "decimal mark with --decimal , or --decimal .",
                            header_of(layout, doubtful, shown));
    return !layout->time.needs_order || time_column_settle(&layout->time, error);
}

bool layout_read_row(recording_layout *layout, const csv_row *row, size_t index, written_time *time,
                     double *values, filterd_error *error)
{
    char shown[CELL_QUOTE_SIZE];
    if (!table_row_fits(&layout->found, row, layout->needed, error) ||
        !time_column_read(&layout->time, row, index, time, error))
        return false;
    for (size_t i = 0; i < layout->values.count; i++) {
        const number_column *column = &layout->values.items[i];
        if (!number_column_read(column, table_cell(row, column->column), layout->options,
                                &values[i], error) &&
            !layout->values.lenient[i])
            return filterd_fail(error, 0, "%s: %s", header_of(layout, column, shown),
                                error->message);
    }
    return true;
}

layout_stray layout_classify(const recording_layout *layout, const csv_row *row)
{
    const table *found = &layout->found;
    const csv_row *header = &found->header;
    bool data = table_row_has_data(row), same = true, names_time = false;
    for (size_t i = 0; i < header->count; i++)
        same &= !layout->taken[i] || strcasecmp(table_cell(row, i), header->cells[i]) == 0;
    for (size_t i = 0; i < layout->values.count; i++) {
        size_t column = layout->values.items[i].column;
        same &= strcasecmp(table_cell(row, column), table_cell(header, column)) == 0;
    }
    if (found->json)
        return LAYOUT_BAD_ROW;
    if (same)
        return LAYOUT_SAME_HEADER;
    if (row->cells[0][0] == '#' && (!data || row->count < layout->needed))
        return LAYOUT_COMMENT;
    const char *time =
        layout->time.choice.count ? header->cells[layout->time.choice.columns[0]] : "";
    for (size_t i = 0; *time && !data && row->count > 1 && i < row->count; i++)
        names_time |= strcasecmp(row->cells[i], time) == 0;
    return names_time && row->count >= layout->needed && *row->cells[1] ? LAYOUT_OTHER_HEADER
                                                                        : LAYOUT_BAD_ROW;
}

/* Reads the sample. Fails with one message if most of its rows would each get one. */
static bool try_sample(recording_layout *layout, timed_rows *sample, filterd_error *error)
{
    const table *found = &layout->found;
    double values[FILTERD_MAX_WANTED];
    size_t refused = 0, read = 0, too_wide = 0;
    filterd_error cause, first = {0};
    for (const csv_row *row = found->rows; row < found->rows + found->count; row++) {
        written_time time;
        if (layout_read_row(layout, row, read, &time, values, &cause)) {
            read++;
            /* Where sensors take turns, each in its own columns, the rows are one series. */
            sample->rows[sample->count] = row;
            sample->t[sample->count] = time.t;
            sample->count += !isnan(values[layout->fullest]);
        } else if (layout_classify(layout, row) == LAYOUT_BAD_ROW) {
            too_wide += row->count > found->header.count && !table_row_fits(found, row, 0, NULL);
            if (!refused++)
                filterd_error_set(&first, row->line, "%s", cause.message);
        }
    }
    layout->time.last_epoch = sample->count ? sample->t[0] : 0;
    if (refused < LEAST_VERDICT || refused <= 3 * read)
        return true;
    if (2 * too_wide > refused)
        return table_too_wide(found, found->header.count, error);
    return filterd_fail(error, first.line, "%s%s. Of the first %zu rows, %zu cannot be read",
                        first.message,
                        strstr(first.message, "not a number") && !strstr(first.message, "time: ")
                            ? "; if it means that there is none, give it with --missing"
                            : "",
                        refused + read, refused);
}

static bool check_rows(recording_layout *layout, filterd_error *error)
{
    const table *found = &layout->found;
    timed_rows sample = {.found = found,
                         .rows = arena_alloc(found->pool, found->count, sizeof *sample.rows),
                         .t = arena_alloc(found->pool, found->count, sizeof *sample.t)};
    if (!try_sample(layout, &sample, error))
        return false;
    layout->newest_first = row_order_newest_first(&sample, layout->key_column);
    if (layout->options->key || layout->options->one_series)
        return true;
    series_watch watch = series_watch_new(found, layout->taken, !layout->time.clock_only);
    bool one = row_order_check_one_series(&sample, layout->taken, layout->newest_first, error);
    for (size_t i = 0; one && i < sample.count; i++)
        one = series_watch_row(&watch, sample.rows[i], sample.t[i], error);
    return one;
}

/* The first of a column's sample that loggers write for "no reading"; or NULL. */
static const char *likely_marker(const recording_layout *layout, const number_column *column)
{
    static const double markers[] = {-999, -999.9, -9999, -9999.9, -99999, -99.99, -99.9};
    for (size_t i = 0; i < layout->found.count; i++) {
        const char *cell = table_cell(&layout->found.rows[i], column->column);
        double value;
        if (strncmp(cell, "-99", 3) != 0 ||
            !number_column_read(column, cell, layout->options, &value, NULL))
            continue;
        for (size_t j = 0; j < sizeof markers / sizeof *markers; j++)
            if (value == markers[j])
                return cell;
    }
    return NULL;
}

static void note_numbers(const recording_layout *layout, const notes *log)
{
    char shown[2][CELL_QUOTE_SIZE];
    const char *units = "", *multiplied = "", *marker = NULL;
    bool points = false;
    arena *pool = layout->found.pool;
    for (size_t i = 0; i < layout->values.count; i++) {
        const number_column *column = &layout->values.items[i];
        const char *name = header_of(layout, column, shown[0]);
        if (number_column_has_unit(column))
            units = arena_printf(pool, "%s, %s (%s)", units, name,
                                 cell_quote(column->unit + (*column->unit == ' '), shown[1]));
        if (column->multiplied)
            multiplied = arena_printf(pool, "%s, %s", multiplied, name);
        /* Semicolons come from the countries where 1.234 is a whole number. */
        points |= layout->found.delimiter == ';' && column->evidence == CELL_MAYBE_POINT;
        marker = marker ? marker : likely_marker(layout, column);
    }
    if (*units)
        notes_add(log, 0, "read without their units:%s", units + 1);
    if (*multiplied)
        notes_add(log, 0, "K, M and B are read as thousands, millions and billions in%s",
                  multiplied + 1);
    if (points)
        notes_add(log, 0,
                  "points are read as decimal marks; --decimal , makes 1.234 a whole number");
    if (marker)
        notes_add(log, 0, "%s is read as a number; if it means that there is none, give --missing",
                  marker);
}

static void note_decisions(recording_layout *layout, const notes *log)
{
    const table *found = &layout->found;
    if (!layout->plain_time)
        notes_add(log, 0, "%s", time_column_describe(&layout->time));
    if (layout->newest_first)
        notes_add(log, 0, "the rows are newest first, and are taken from the last up");
    if (found->headless)
        notes_add(log, 0, "there is no header; --columns A,B,C names the columns");
    else if (found->above && found->rows[-1].line > found->header.line)
        notes_add(log, found->rows[-1].line, "skipped, as it holds no data");
    if (found->row_names)
        notes_add(log, 0, "the first column has no header and is taken as row names");
    if (layout->values.left_out)
        notes_add(log, 0, "left out: %s", layout->values.left_out);
    note_numbers(layout, log);
}

bool layout_find(recording_layout *layout, csv_reader *reader,
                 const filterd_recording_options *options, const filterd_wanted *wanted,
                 const notes *log, filterd_error *error)
{
    layout->options = options;
    if (!filterd_recording_options_check(options, error) ||
        !find_table(layout, reader, wanted, error) || !find_columns(layout, wanted, error) ||
        !survey(layout, reader, error) || !check_rows(layout, error))
        return false;
    const time_column *time = &layout->time;
    layout->plain_time = wanted->count && time->spelling == TIME_COUNT &&
                         time->unit == DURATION_SECOND &&
                         strcmp(layout->found.header.cells[time->choice.columns[0]], "t") == 0;
    note_decisions(layout, log);
    return true;
}
