#include "proto/text/time_column.h"

#include <math.h>
#include <stdlib.h>

#include "core/base/duration.h"
#include "core/base/memory.h"
#include "proto/text/timestamp.h"

#define TEXT_SIZE 128
#define MILLISECOND INT64_C(1000000)
#define DAY (86400 * DURATION_SECOND)
#define SPREADSHEET_1970 25569 /* its days count from 30 December 1899 */
#define SPREADSHEET_LEAST 1e4  /* 1927; a smaller number under "date" is more likely a year */
#define SPREADSHEET_MOST 8e4   /* 2119 */

/* The time's cells as one text. */
static const char *joined(const time_column *time, const csv_row *row, char text[TEXT_SIZE])
{
    const char *first = table_cell(row, time->columns[0]);
    if (time->count == 1)
        return first;
    int size = snprintf(text, TEXT_SIZE, "%s", first);
    for (size_t i = 1; i < time->count && size < TEXT_SIZE; i++) {
        const char *cell = table_cell(row, time->columns[i]);
        size +=
            snprintf(text + size, (size_t)(TEXT_SIZE - size), "%c%s%s%s",
                     time->count == 2 && strlen(first) != 4 ? ' ' : " -- ::"[i],
                     strlen(cell) == 1 ? "0" : "", cell, i == 3 && time->count == 4 ? ":00" : "");
    }
    return text;
}

/* The same, but a date such as 19580329 that was saved as a number, 19580329.0, is put back. */
static const char *joined_date(const time_column *time, const csv_row *row, char text[TEXT_SIZE])
{
    char plain[CELL_NUMBER_SIZE];
    const char *cell = joined(time, row, text);
    if (!cell_plain_number(cell, '.', plain) && !cell_plain_number(cell, ',', plain))
        return cell;
    double value = strtod(plain, NULL);
    if (value < 1e7 || value >= 1e8 || value != floor(value))
        return cell;
    snprintf(text, TEXT_SIZE, "%.0f", value);
    return text;
}

static unsigned parse_either_order(const char *text)
{
    int64_t t;
    unsigned found = timestamp_parse(text, true, &t);
    return found ? found : timestamp_parse(text, false, &t);
}

/* The TIMESTAMP_ bits of a sample that is mostly dates or times of day; else 0. Numbers such as
 * 19580329 are dates only if nearly all are, since a third of a counter's may be. */
static unsigned text_kind(const time_column *time, const table *found)
{
    size_t parsed = 0, other_numbers = 0;
    unsigned kind = 0, evidence;
    char buffer[TEXT_SIZE];
    for (size_t i = 0; i < found->count; i++) {
        const char *text = joined_date(time, &found->rows[i], buffer);
        unsigned bits = parse_either_order(text);
        parsed += bits != 0;
        other_numbers += !bits && cell_is_number(text, &evidence);
        kind |= bits;
    }
    return 2 * parsed >= found->count && 20 * other_numbers <= parsed ? kind : 0;
}

static unsigned column_kind(const table *found, size_t column)
{
    return text_kind(&(time_column){.count = 1, .columns = {column}}, found);
}

/* Whether a column's numbers step up as a clock's do, allowing for repeats and a few restarts. */
static bool rises(const table *found, size_t column)
{
    size_t up = 0, down = 0, steps = found->count - 1;
    double last = NAN;
    char plain[CELL_NUMBER_SIZE];
    for (size_t i = 0; i < found->count; i++) {
        const char *cell = table_cell(&found->rows[i], column);
        if (!cell_plain_number(cell, '.', plain) && !cell_plain_number(cell, ',', plain))
            continue;
        double value = strtod(plain, NULL);
        up += value > last;
        down += value < last;
        last = value;
    }
    return !isnan(last) && 2 * up >= steps && 20 * down <= steps;
}

static size_t free_column(const table *found, const bool *taken, const char *name)
{
    size_t column;
    table_column(found, name, &column, NULL);
    return column != TABLE_NONE && !taken[column] ? column : TABLE_NONE;
}

static bool use(time_column *time, size_t column)
{
    if (column != TABLE_NONE)
        time->columns[time->count++] = column;
    return column != TABLE_NONE;
}

static bool use_given(time_column *time, const table *found, const char *given,
                      filterd_error *error)
{
    size_t column;
    csv_row names = table_split(found->pool, given, ",");
    if (names.count > TIME_MAX_COLUMNS)
        return filterd_fail(error, 0, "--time takes at most %d columns", TIME_MAX_COLUMNS);
    for (size_t i = 0; i < names.count; i++) {
        if (!table_column(found, names.cells[i], &column, error))
            return false;
        if (!use(time, column) && strcmp(given, "none") != 0)
            return filterd_fail(error, found->header.line,
                                "--time: there is no column '%s'; the columns are %s",
                                names.cells[i], table_names(found));
    }
    return true;
}

static bool use_date_and_clock(time_column *time, const table *found, const bool *taken)
{
    size_t date = free_column(found, taken, "date"), clock = free_column(found, taken, "time");
    return date != TABLE_NONE && clock != TABLE_NONE &&
           (column_kind(found, date) & ~TIMESTAMP_NEEDS_ORDER) == TIMESTAMP_DATE &&
           column_kind(found, clock) == TIMESTAMP_CLOCK && use(time, date) && use(time, clock);
}

static bool use_named(time_column *time, const table *found, const bool *taken)
{
    static const char *const names[] = {TIME_COLUMN_NAMES};
    /* A capital T is often a temperature, so that one comes last. */
    size_t t = free_column(found, taken, "t");
    if (t != TABLE_NONE && strcmp(found->header.cells[t], "t") == 0)
        return use(time, t);
    if (use_date_and_clock(time, found, taken))
        return true;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        size_t column = free_column(found, taken, names[i]);
        if (column != TABLE_NONE && (column != t || rises(found, t) || column_kind(found, t)))
            return use(time, column);
    }
    return false;
}

static bool use_parts(time_column *time, const table *found, const bool *taken)
{
    static const char *const names[] = {"year", "month", "day", "hour", "minute", "second"};
    while (time->count < COUNT_OF(names) &&
           use(time, free_column(found, taken, names[time->count])))
        continue;
    if (time->count < 2)
        time->count = 0;
    return time->count;
}

/* The first column of dates, with the times of day beside it; else years, or a first column that
 * rises. */
static bool use_likely(time_column *time, const table *found, const bool *taken)
{
    size_t width = found->header.count;
    for (size_t i = 0; i < width; i++) {
        unsigned kind = taken[i] ? 0 : column_kind(found, i);
        if (!kind)
            continue;
        use(time, i);
        if (!(kind & TIMESTAMP_CLOCK) && column_kind(found, i + 1) == TIMESTAMP_CLOCK)
            use(time, i + 1);
        return true;
    }
    size_t year = free_column(found, taken, "year"), first = 0;
    if (year != TABLE_NONE && rises(found, year))
        return use(time, year);
    while (first + 1 < width && (taken[first] || !*found->header.cells[first]))
        first++;
    if (!taken[first] && rises(found, first) && (first + 1 < width || taken[0]))
        return use(time, first);
    return !taken[0] && width > 1 && rises(found, 0) && use(time, 0);
}

static bool choose(time_column *time, const table *found, const bool *taken, const char *given,
                   filterd_error *error)
{
    if (given)
        return use_given(time, found, given, error);
    if (use_named(time, found, taken) || use_parts(time, found, taken))
        return true;
    if (!use_likely(time, found, taken))
        return filterd_fail(error, found->header.line,
                            "no column is called t, time, timestamp, date or datetime; give "
                            "--time COLUMN, or --time none to count the rows. The columns are %s",
                            table_names(found));
    char shown[CELL_QUOTE_SIZE];
    time->choice_note = arena_printf(
        found->pool, "the time is taken from column %zu, '%s'; --time picks another",
        time->columns[0] + 1, cell_quote(found->header.cells[time->columns[0]], shown));
    return true;
}

/* The longest unit in which most of the sample lies before the year 2262. */
static void choose_unit(time_column *time, const table *found,
                        const filterd_recording_options *options)
{
    static const char *const notes[] = {
        NULL,
        "times are read as milliseconds since 1970; --time-unit sets another unit",
        "times are read as microseconds since 1970; --time-unit sets another unit",
        "times are read as nanoseconds since 1970; --time-unit sets another unit",
    };
    size_t beyond[COUNT_OF(notes)] = {0}, days = 0, step = 0;
    for (size_t i = 0; i < found->count; i++) {
        double value;
        number_column_read(&time->number, table_cell(&found->rows[i], time->columns[0]), options,
                           &value, NULL);
        days += value >= SPREADSHEET_LEAST && value <= SPREADSHEET_MOST;
        for (size_t j = 0; j + 1 < COUNT_OF(notes); j++)
            beyond[j] += fabs(value) * pow(1e3, 3 - (double)j) >= 0x1p63;
    }
    for (; 2 * beyond[step] > time->number.numbers; step++)
        time->unit /= 1000;
    time->reading_note = notes[step];

    const char *name = found->header.cells[time->columns[0]];
    if (days && days == time->number.numbers &&
        (cell_name_match(name, "date") || cell_name_match(name, "datetime"))) {
        time->spelling = TIME_SPREADSHEET;
        time->unit = DAY;
        time->reading_note = "dates are read as a spreadsheet's day numbers; --time-unit s reads "
                             "them as seconds";
    }
}

static void choose_spelling(time_column *time, const table *found,
                            const filterd_recording_options *options)
{
    const char *format = options->time_format;
    if (format && strchr(format, '%')) {
        time->spelling = TIME_PATTERN;
        return;
    }
    time->number.column = time->columns[0];
    for (size_t i = 0; i < found->count; i++)
        number_column_survey(&time->number, &found->rows[i], options);
    unsigned kind = text_kind(time, found);
    if (time->count == 1 && time->number.numbers &&
        (!kind || (options->time_unit && time->number.numbers >= time->number.words))) {
        time->spelling = TIME_COUNT;
        if (!options->time_unit)
            choose_unit(time, found, options);
        return;
    }
    time->day_first = format && strcmp(format, "day-first") == 0;
    char buffer[TEXT_SIZE];
    for (size_t i = 0; !format && !time->needs_order && i < found->count; i++)
        time->needs_order =
            parse_either_order(joined(time, &found->rows[i], buffer)) & TIMESTAMP_NEEDS_ORDER;
    if (kind == TIMESTAMP_CLOCK)
        time->reading_note = "the times have no date, and are read as of 1 January 1970";
}

bool time_column_find(time_column *time, const table *found, const bool *taken,
                      const filterd_recording_options *options, filterd_error *error)
{
    *time = (time_column){.unit = DURATION_SECOND};
    if (options->time_unit)
        duration_parse(options->time_unit, 0, &time->unit);
    if (!choose(time, found, taken, options->time, error))
        return false;
    if (!time->count)
        return true;
    choose_spelling(time, found, options);
    /* What looked like row names may be a decimal comma, which splits a number in two. */
    if (found->row_names && time->spelling == TIME_COUNT && !options->key &&
        !rises(found, time->columns[0]))
        return filterd_fail(error, found->rows[0].line,
                            "the rows have one cell more than the header; if they have decimal "
                            "commas, those need quotes or another delimiter");
    return true;
}

void time_column_survey(time_column *time, const csv_row *row)
{
    char buffer[TEXT_SIZE];
    int64_t t;
    const char *text = joined(time, row, buffer);
    bool day_first = timestamp_parse(text, true, &t),
         month_first = timestamp_parse(text, false, &t);
    if (day_first && !month_first && !time->day_first_line)
        time->day_first_line = row->line;
    if (month_first && !day_first && !time->month_first_line)
        time->month_first_line = row->line;
}

bool time_column_settle(time_column *time, const table *found, filterd_error *error)
{
    const char *help = "give --time-format day-first or --time-format month-first";
    char shown[CELL_QUOTE_SIZE];
    time->day_first = time->day_first_line;
    if (time->day_first_line && time->month_first_line)
        return filterd_fail(error, time->day_first_line,
                            "this date has the day first, but that on line %d the month; %s",
                            time->month_first_line, help);
    if (!time->day_first_line && !time->month_first_line)
        return filterd_fail(error, found->rows[0].line,
                            "dates such as '%s' may have the day or the month first; %s",
                            cell_quote(table_cell(&found->rows[0], time->columns[0]), shown), help);
    return true;
}

static bool read_spreadsheet_days(const char *plain, int64_t *t)
{
    /* Its doubles hold about a microsecond, and it shows milliseconds: the rest is rounding. */
    double days = strtod(plain, NULL) - SPREADSHEET_1970;
    if (!(fabs(days) < SPREADSHEET_MOST))
        return false;
    *t = llround(days * 86400e3) * MILLISECOND;
    return true;
}

bool time_column_read(const time_column *time, const csv_row *row, size_t index,
                      const filterd_recording_options *options, int64_t *t, filterd_error *error)
{
    char buffer[TEXT_SIZE], plain[CELL_NUMBER_SIZE], shown[CELL_QUOTE_SIZE];
    if (!time->count)
        return !__builtin_mul_overflow(index, time->unit, t) ||
               filterd_fail(error, 0, "the row's time lies past the year 2261");
    const char *text =
        time->spelling == TIME_TEXT ? joined_date(time, row, buffer) : joined(time, row, buffer);
    if (cell_is_missing(text))
        return filterd_fail(error, 0, "the row has no time");
    if (time->spelling == TIME_PATTERN)
        return timestamp_parse_pattern(text, options->time_format, t) ||
               filterd_fail(error, 0, "'%s' is no valid time of the form %s",
                            cell_quote(text, shown), options->time_format);
    if (time->spelling == TIME_TEXT)
        return timestamp_parse(text, time->day_first, t) ||
               filterd_fail(error, 0,
                            "'%s' is no valid time of the years 1678 to 2261 in a known spelling; "
                            "--time-format gives another",
                            cell_quote(text, shown));
    if (!number_column_plain(&time->number, text, options, plain, error))
        return filterd_fail(error, 0, "time: %s", error->message);
    bool valid = time->spelling == TIME_SPREADSHEET ? read_spreadsheet_days(plain, t)
                                                    : timestamp_parse_count(plain, time->unit, t);
    return valid || filterd_fail(error, 0, "the time '%s' is out of range; is --time-unit right?",
                                 cell_quote(text, shown));
}
