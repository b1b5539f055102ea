#include "proto/text/time_column.h"

#include <math.h>
#include <stdlib.h>

#include "core/base/duration.h"
#include "core/base/memory.h"
#include "proto/text/timestamp.h"

#define MILLISECOND INT64_C(1000000)
#define DAY (86400 * DURATION_SECOND)
#define YEAR (365 * DAY)
#define SPREADSHEET_1970 25569 /* its days count from 30 December 1899 */
#define SPREADSHEET_LEAST 1e4  /* 1927; a smaller number under "date" is more likely a year */
#define SPREADSHEET_MOST 8e4   /* 2119 */

enum {
    EPOCH_UNITS = 4 /* the first so many are used for counts since 1970 */
};

static const struct {
    int64_t nanoseconds;
    const char *words[7]; /* in a header; the first is its name */
} units[] = {
    {DURATION_SECOND, {"seconds", "s", "sec", "secs"}},
    {MILLISECOND, {"milliseconds", "ms", "msec", "millis"}},
    {1000, {"microseconds", "us", "\xc2\xb5s", "\xce\xbcs", "usec", "micros"}},
    {1, {"nanoseconds", "ns", "nsec", "nanos"}},
    {60 * DURATION_SECOND, {"minutes", "min", "mins"}},
    {3600 * DURATION_SECOND, {"hours", "h", "hr", "hrs"}},
    {DAY, {"days", "d"}},
};

/* Numbers that are dates, if all of a column's are valid ones. timestamp.h reads the longer forms,
 * which no count resembles. */
static const struct {
    size_t digits;
    const char *pattern;
    bool needs_name; /* only under a header that says date or month */
} date_numbers[] = {{10, "%Y%m%d%H", false}, {6, "%Y%m", true}, {6, "%y%m%d", true}};

static const char *header_of(const time_column *time)
{
    return time->found->header.cells[time->choice.columns[0]];
}

static const char *sample_cell(const time_column *time, size_t row)
{
    return table_cell(&time->found->rows[row], time->choice.columns[0]);
}

static bool choose_date_number(time_column *time)
{
    for (size_t form = 0; form < COUNT_OF(date_numbers); form++) {
        size_t valid = 0;
        for (size_t i = 0; i < time->found->count; i++) {
            int64_t t;
            valid +=
                strlen(sample_cell(time, i)) == date_numbers[form].digits &&
                timestamp_parse_pattern(sample_cell(time, i), date_numbers[form].pattern, &t) &&
                t > -70 * YEAR && t < 130 * YEAR;
        }
        if (valid == time->number.numbers &&
            (!date_numbers[form].needs_name ||
             cell_has_word(header_of(time), WORDS("date", "month", "yyyymm")))) {
            time->spelling = TIME_PATTERN;
            time->pattern = date_numbers[form].pattern;
            time->offer = "--time-unit reads it as a count";
            return true;
        }
    }
    return false;
}

/* Takes the longest unit in which most of the sample lies before the year 2262. Numbers of some
 * ten thousands may be seconds since midnight or a spreadsheet's days. They are days under a header
 * that says date, or if their endless fractions all fall on whole minutes of a day. */
static void guess_unit(time_column *time)
{
    size_t beyond[EPOCH_UNITS] = {0}, days = 0, on_minute = 0, endless = 0, step = 0;
    size_t numbers = time->number.numbers;
    for (size_t i = 0; i < time->found->count; i++) {
        double value;
        number_column_read(&time->number, sample_cell(time, i), time->options, &value, NULL);
        days += value >= SPREADSHEET_LEAST && value <= SPREADSHEET_MOST;
        on_minute += fabs(remainder(value * 86400, 60)) < 1;
        endless += fabs(remainder(value * 1e3, 1)) > 1e-3;
        for (size_t j = 0; j + 1 < EPOCH_UNITS; j++)
            beyond[j] += fabs(value) * (double)units[j].nanoseconds >= 0x1p63;
    }
    while (2 * beyond[step] > numbers)
        step++;
    time->unit = units[step].nanoseconds;
    time->epoch = true;
    time->offer = "--time-unit sets another unit";
    if (days == numbers && (cell_has_word(header_of(time), WORDS("date", "datetime")) ||
                            (on_minute == numbers && endless))) {
        time->spelling = TIME_SPREADSHEET;
        time->offer = "--time-unit s reads them as seconds";
    } else if (days == numbers) {
        time->offer = "--time-format spreadsheet reads them as a spreadsheet's day numbers";
    }
}

static void choose_unit(time_column *time)
{
    const char *header = header_of(time);
    time->spelling = TIME_COUNT;
    if (time->options->time_unit)
        return;
    for (size_t i = 0; i < COUNT_OF(units); i++)
        /* A short word alone, such as `h`, is more likely the name of something else. */
        if (cell_has_word(header, units[i].words) && strlen(header) > 2) {
            time->unit = units[i].nanoseconds;
            time->offer = "--time-unit sets another unit";
            return;
        }
    if (!choose_date_number(time))
        guess_unit(time);
}

static void choose_spelling(time_column *time)
{
    const table *found = time->found;
    const char *format = time->options->time_format;
    if (format && strchr(format, '%')) {
        time->spelling = TIME_PATTERN;
        time->pattern = format;
        return;
    }
    time->number.column = time->choice.columns[0];
    for (size_t i = 0; i < found->count; i++)
        number_column_survey(&time->number, &found->rows[i], time->options);
    unsigned kind = time_text_kind(&time->choice, found);
    if (format && strcmp(format, "spreadsheet") == 0) {
        time->spelling = TIME_SPREADSHEET;
    } else if (time->choice.count == 1 && time->number.numbers &&
               (!kind ||
                (time->options->time_unit && time->number.numbers >= time->number.words))) {
        choose_unit(time);
    } else {
        time->number.evidence = 0;
        time->day_first = format && strcmp(format, "day-first") == 0;
        time->clock_only = kind && !(kind & TIMESTAMP_DATE);
        char buffer[TIME_TEXT_SIZE];
        for (size_t i = 0; !format && i < found->count; i++)
            time->needs_order |= timestamp_kind(time_text(&time->choice, &found->rows[i], buffer)) &
                                 TIMESTAMP_NEEDS_ORDER;
    }
}

/* In the time's headers or its cell of a row of units; or, above the header, a name such as
 * Europe/Berlin that fills a cell, or any zone in a row that says "zone". */
static const char *stated_zone(const time_column *time)
{
    const table *found = time->found;
    const char *name = NULL;
    for (size_t i = 0; !name && i < time->choice.count; i++)
        name = time_header_zone(found, found->header.cells[time->choice.columns[i]]);
    for (const csv_row *row = found->rows - found->above; !name && row < found->rows; row++) {
        if (row->line > found->header.line)
            name = time_header_zone(found, table_cell(row, time->choice.columns[0]));
        bool announced = false;
        for (size_t i = 0; !name && row->line < found->header.line && i < row->count; i++) {
            const char *cell = row->cells[i];
            announced |= cell_has_word(cell, WORDS("zone", "timezone", "tz"));
            if (announced || (strchr(cell, '/') && zone_is_name(cell)))
                name = time_header_zone(found, cell);
        }
    }
    return name;
}

static bool unclear_zone(const char *name, int line, filterd_error *error)
{
    char shown[CELL_QUOTE_SIZE];
    return filterd_fail(error, line,
                        "the zone '%s' is unknown or has several meanings; give one with --zone, "
                        "such as Asia/Kolkata or +05:30",
                        cell_quote(name, shown));
}

bool time_column_find(time_column *time, const table *found, const bool *taken,
                      const filterd_recording_options *options, filterd_error *error)
{
    *time = (time_column){.found = found, .options = options, .unit = DURATION_SECOND};
    if (options->time_unit)
        duration_parse(options->time_unit, 0, &time->unit);
    if (!time_choose(&time->choice, found, taken, options->time, error))
        return false;
    if (!time->choice.count)
        return true;
    choose_spelling(time);
    if (time->spelling == TIME_COUNT)
        return true;
    const char *name = options->zone ? options->zone : stated_zone(time);
    return !name || (time->place = zone_load(found->pool, name)) ||
           unclear_zone(name, found->header.line, error);
}

void time_column_survey(time_column *time, const csv_row *row)
{
    char buffer[TIME_TEXT_SIZE];
    const char *text = time_text(&time->choice, row, buffer), *name;
    int64_t t;
    bool day_first = timestamp_parse_local(text, true, &t, &name);
    bool month_first = timestamp_parse_local(text, false, &t, &name);
    if (day_first && !month_first && !time->day_first_line)
        time->day_first_line = row->line;
    if (month_first && !day_first && !time->month_first_line)
        time->month_first_line = row->line;
}

bool time_column_settle(time_column *time, filterd_error *error)
{
    const char *help = "give --time-format day-first or --time-format month-first";
    char shown[CELL_QUOTE_SIZE];
    if (time->day_first_line && time->month_first_line)
        return filterd_fail(error, time->day_first_line,
                            "this date has the day first, but that on line %d the month; %s",
                            time->month_first_line, help);
    time->day_first = time->day_first_line;
    if (time->day_first_line || time->month_first_line)
        return true;
    time->day_first = strcasestr(header_of(time), "dd/mm") || strcasestr(header_of(time), "dd-mm");
    return time->day_first || strcasestr(header_of(time), "mm/dd") ||
           filterd_fail(error, time->found->rows[0].line,
                        "dates such as '%s' may have the day or the month first; %s",
                        cell_quote(sample_cell(time, 0), shown), help);
}

static const char *describe_spelling(const time_column *time)
{
    arena *pool = time->found->pool;
    for (size_t i = 0; time->spelling == TIME_COUNT && i < COUNT_OF(units); i++)
        if (units[i].nanoseconds == time->unit)
            return arena_printf(pool, ", read as %s", units[i].words[0]);
    if (time->spelling == TIME_COUNT)
        return arena_printf(pool, ", read in units of %s", time->options->time_unit);
    if (time->spelling == TIME_PATTERN)
        return arena_printf(pool, ", read as %s", time->pattern);
    if (time->spelling == TIME_SPREADSHEET)
        return ", read as a spreadsheet's day numbers";
    if (time->needs_order)
        return time->day_first ? ", day first" : ", month first";
    return time->clock_only ? ", from 1 January 1970 as it has no date" : "";
}

const char *time_column_describe(time_column *time)
{
    arena *pool = time->found->pool;
    if (!time->choice.count)
        return "the time counts the rows from 0";
    char shown[CELL_QUOTE_SIZE];
    const char *text = "the time is";
    for (size_t i = 0; i < time->choice.count; i++) {
        size_t column = time->choice.columns[i];
        const char *header = cell_quote(time->found->header.cells[column], shown);
        text = *header ? arena_printf(pool, "%s%s '%s'", text, i ? " +" : "", header)
                       : arena_printf(pool, "%s%s column %zu", text, i ? " +" : "", column + 1);
    }
    text = arena_printf(pool, "%s%s", text, describe_spelling(time));

    written_time first = {0};
    for (size_t i = 0; i < time->found->count; i++)
        if (time_column_read(time, &time->found->rows[i], 0, &first, NULL))
            break;
    if (first.place)
        text = arena_printf(pool, "%s, in %s", text, zone_describe(first.place));
    else if (time->spelling != TIME_COUNT)
        text = arena_printf(pool, "%s, in %s", text, first.zoneless ? "UTC" : "its own zone");
    bool other_zone = first.zoneless || (first.place && !time->options->zone);
    return arena_printf(pool, "%s%s%s%s%s", text, other_zone ? "; --zone sets another zone" : "",
                        time->offer ? "; " : "", time->offer ? time->offer : "",
                        time->choice.guessed ? "; --time picks another column" : "");
}

static bool read_named_zone(time_column *time, const char *name, written_time *out,
                            filterd_error *error)
{
    if (time->options->zone && zone_is_shared(name))
        return true;
    size_t i = 0;
    while (i < time->zone_count && strcmp(time->zones[i].name, name) != 0)
        i++;
    if (i == TIME_MAX_ZONES)
        return filterd_fail(error, 0, "the file names over %d zones", TIME_MAX_ZONES);
    if (i == time->zone_count) {
        if (!(time->zones[i].place = zone_load(time->found->pool, name)))
            return unclear_zone(name, 0, error);
        time->zones[time->zone_count++].name = arena_strdup(time->found->pool, name);
    }
    out->place = time->zones[i].place;
    return true;
}

static bool read_text(time_column *time, const char *text, written_time *out, filterd_error *error)
{
    char shown[CELL_QUOTE_SIZE];
    const char *name;
    unsigned kind = timestamp_parse_local(text, time->day_first, &out->t, &name);
    /* A time of day among dates has lost its date, and 1970 would be a wrong one. */
    if (!kind || !(kind & TIMESTAMP_DATE) != time->clock_only)
        return filterd_fail(error, 0,
                            "'%s' is no valid time of the years 1678 to 2261 in a known spelling; "
                            "--time-format gives another",
                            cell_quote(text, shown));
    if (kind & TIMESTAMP_OFFSET)
        *out = (written_time){.t = out->t};
    else if (*name)
        out->zoneless = false;
    return kind & TIMESTAMP_OFFSET || !*name || read_named_zone(time, name, out, error);
}

static bool within_a_year(int64_t a, int64_t b)
{
    return fabs((double)a - (double)b) < (double)YEAR;
}

/* A feed may move from milliseconds to microseconds. Only one unit puts a count near the last. */
static bool read_count(time_column *time, const char *plain, written_time *out)
{
    bool valid = timestamp_parse_count(plain, time->unit, &out->t);
    bool dated = time->epoch && time->last_epoch > 3 * YEAR;
    for (size_t i = 0; dated && i < EPOCH_UNITS; i++) {
        int64_t t;
        if (valid && within_a_year(out->t, time->last_epoch))
            break;
        if (timestamp_parse_count(plain, units[i].nanoseconds, &t) &&
            within_a_year(t, time->last_epoch)) {
            out->t = t;
            valid = out->other_unit = true;
        }
    }
    if (valid && (out->t > 3 * YEAR || !dated))
        time->last_epoch = out->t;
    return valid;
}

static bool read_spreadsheet_days(const char *plain, int64_t *t)
{
    /* Its cells may be cut to 8 decimals, or 0.9 ms. So a time that close to a second is one. */
    double days = strtod(plain, NULL) - SPREADSHEET_1970, seconds = days * 86400;
    if (!(fabs(days) < SPREADSHEET_MOST))
        return false;
    *t = llround(1e3 * (fabs(remainder(seconds, 1)) < 9e-4 ? round(seconds) : seconds)) *
         MILLISECOND;
    return true;
}

bool time_column_read(time_column *time, const csv_row *row, size_t index, written_time *out,
                      filterd_error *error)
{
    char buffer[TIME_TEXT_SIZE], plain[CELL_NUMBER_SIZE], shown[CELL_QUOTE_SIZE];
    bool local = time->choice.count && time->spelling != TIME_COUNT &&
                 !(time->pattern && (strstr(time->pattern, "%z") || strstr(time->pattern, "%s")));
    *out = (written_time){.place = local ? time->place : NULL, .zoneless = local && !time->place};
    if (!time->choice.count)
        return !__builtin_mul_overflow(index, time->unit, &out->t) ||
               filterd_fail(error, 0, "the row's time lies past the year 2261");
    const char *text = time_text(&time->choice, row, buffer);
    if (cell_is_missing(table_cell(row, time->choice.columns[0])))
        return filterd_fail(error, 0, "the row has no time");
    if (time->spelling == TIME_PATTERN)
        return timestamp_parse_pattern(text, time->pattern, &out->t) ||
               filterd_fail(error, 0, "'%s' is no valid time of the form %s",
                            cell_quote(text, shown), time->pattern);
    if (time->spelling == TIME_TEXT)
        return read_text(time, text, out, error);
    if (!number_column_plain(&time->number, text, time->options, plain, error))
        return filterd_fail(error, 0, "time: %s", error ? error->message : "");
    bool valid = time->spelling == TIME_SPREADSHEET ? read_spreadsheet_days(plain, &out->t)
                                                    : read_count(time, plain, out);
    return valid || filterd_fail(error, 0, "the time '%s' is out of range; is --time-unit right?",
                                 cell_quote(text, shown));
}
