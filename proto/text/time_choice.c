#include "proto/text/time_choice.h"

#include <ctype.h>
#include <math.h>

#include "core/base/memory.h"
#include "proto/text/cell.h"
#include "proto/text/timestamp.h"
#include "proto/text/zone.h"

#define LEAST_EPOCH 1e8 /* 1973 in seconds; a smaller count is more likely time since a start */
#define HOUR_NAMES "hour", "hr", "hh"

/* A table under search. */
typedef struct {
    const table *found;
    const bool *taken;
    size_t width;
} search;

const char *time_text(const time_choice *time, const csv_row *row, char buffer[TIME_TEXT_SIZE])
{
    const char *first = table_cell(row, time->columns[0]);
    if (time->count == 1 && time->zone_column == TABLE_NONE)
        return first;
    int size = snprintf(buffer, TIME_TEXT_SIZE, "%s", first);
    /* Parts count from the year, 0, to the second, 5. A whole date fills the first three. */
    size_t part = strlen(first) <= 4 ? 1 : 3;
    for (size_t i = 1; i < time->count && size < TIME_TEXT_SIZE; i++, part++) {
        const char *cell = table_cell(row, time->columns[i]);
        size_t length = strlen(cell), digits = part == 3 ? time->clock_digits : 0;
        size_t zeros = !length ? 0 : digits > length ? digits - length : length == 1;
        bool bare_hour = part == 3 && i + 1 == time->count && !digits && length <= 2;
        size += snprintf(buffer + size, (size_t)(TIME_TEXT_SIZE - size), "%c%.*s%s%s",
                         " -- ::  "[part], (int)zeros, "00000", cell, bare_hour ? ":00" : "");
    }
    if (time->zone_column != TABLE_NONE && size < TIME_TEXT_SIZE)
        snprintf(buffer + size, (size_t)(TIME_TEXT_SIZE - size), " %s",
                 table_cell(row, time->zone_column));
    return buffer;
}

/* Numbers such as 19580329 are dates only if nearly all are, since a third of a counter's may be.
 */
unsigned time_text_kind(const time_choice *time, const table *found)
{
    size_t parsed = 0, other_numbers = 0;
    unsigned kind = 0, evidence;
    char buffer[TIME_TEXT_SIZE];
    for (size_t i = 0; i < found->count; i++) {
        const char *text = time_text(time, &found->rows[i], buffer);
        unsigned bits = timestamp_kind(text);
        parsed += bits != 0;
        other_numbers += !bits && cell_is_number(text, &evidence);
        kind |= bits;
    }
    return 2 * parsed >= found->count && 20 * other_numbers <= parsed ? kind : 0;
}

const char *time_header_zone(const table *found, const char *header)
{
    char text[TIME_TEXT_SIZE];
    int offset;
    for (const char *at = header; *at; at++) {
        bool starts_word = at == header || !isalnum((unsigned char)at[-1]);
        /* Up to a bracket for "GMT -05:00" and America/New_York; then just one word. */
        for (int word = 0; starts_word && word < 2; word++) {
            snprintf(text, sizeof text, "%.*s", (int)strcspn(at, word ? ",()[] _" : ",()[]"), at);
            if (strlen(text) > 1 && (zone_offset(text, &offset) || zone_is_name(text)))
                return arena_strdup(found->pool, text);
        }
    }
    return NULL;
}

bool time_is_in_header(const char *header)
{
    return cell_has_word(header, WORDS(TIME_COLUMN_NAMES, "ts", "epoch", "unix", "unixtime", "utc",
                                       "elapsed", "millis", "seconds", "created", "changed",
                                       "updated", "datum", "zeit"));
}

/* TIMESTAMP_DATE, TIMESTAMP_CLOCK, both or neither. */
static unsigned column_kind(const search *in, size_t column)
{
    time_choice alone = {.count = 1, .columns = {column}, .zone_column = TABLE_NONE};
    return time_text_kind(&alone, in->found) & (TIMESTAMP_DATE | TIMESTAMP_CLOCK);
}

/* It steps up as a clock does, allowing for repeats and a few restarts. */
static bool rises(table_steps steps)
{
    return steps.numbers && 2 * steps.up >= steps.count && 20 * steps.down <= steps.count;
}

/* It moves one way, however slowly. */
static bool is_ordered(table_steps steps)
{
    size_t moves = steps.up + steps.down;
    return steps.numbers && (moves || !steps.count) &&
           (20 * steps.up <= moves || 20 * steps.down <= moves);
}

static bool is_epoch(table_steps steps)
{
    return is_ordered(steps) && steps.least >= LEAST_EPOCH;
}

static size_t free_column(const search *in, const char *name)
{
    size_t column;
    table_column(in->found, name, &column, NULL);
    return column != TABLE_NONE && !in->taken[column] ? column : TABLE_NONE;
}

static bool use(time_choice *time, size_t column)
{
    if (column != TABLE_NONE)
        time->columns[time->count++] = column;
    return column != TABLE_NONE;
}

/* 4 or 6 if the column's cells are whole numbers of that many digits or one fewer; else 0. */
static size_t clock_digits(const table *found, size_t column)
{
    size_t most = 0;
    for (size_t i = 0; i < found->count; i++) {
        const char *cell = table_cell(&found->rows[i], column);
        size_t length = strspn(cell, "0123456789");
        most = !cell[length] && length > most ? length : most;
    }
    return most >= 3 && most <= 6 ? most + most % 2 : 0;
}

static bool use_given(time_choice *time, const table *found, const char *given,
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
    if (time->count == 2)
        time->clock_digits = clock_digits(found, time->columns[1]);
    return true;
}

/* Appends the columns of the parts from `part` on, for as long as the next is there. */
static void use_later_parts(time_choice *time, const search *in, size_t part)
{
    /* The short names also mean other things, so they count only next to the part before. */
    const char *const *names[] = {
        WORDS("year", "yr", "yy", "yyyy"),  WORDS("month", "mo", "mm"),
        WORDS("day", "dy", "dd", "date"),   WORDS(HOUR_NAMES, "time"),
        WORDS("minute", "min", "mn", "mm"), WORDS("second", "sec", "ss"),
    };
    for (; part < COUNT_OF(names); part++) {
        size_t next = time->count ? time->columns[time->count - 1] + 1 : 0;
        bool beside = next < in->width && !in->taken[next] &&
                      cell_is_named(in->found->header.cells[next], names[part]);
        if (!use(time, beside ? next : free_column(in, names[part][0])))
            return;
        size_t column = time->columns[time->count - 1];
        if (part == 3 &&
            ((time->clock_digits = clock_digits(in->found, column)) || column_kind(in, column)))
            return;
    }
}

static bool use_parts(time_choice *time, const search *in, size_t least)
{
    use_later_parts(time, in, 0);
    if (time->count < least)
        time->count = time->clock_digits = 0;
    return time->count;
}

static bool reads_with_clock(const time_choice *time, const table *found)
{
    size_t read = 0;
    char buffer[TIME_TEXT_SIZE];
    for (size_t i = 0; i < found->count; i++)
        read += (timestamp_kind(time_text(time, &found->rows[i], buffer)) & TIMESTAMP_CLOCK) != 0;
    /* Seconds since midnight look like HHMMSS six times in ten. */
    return 10 * read >= (time->clock_digits ? 9 : 5) * found->count;
}

/* Looks for the time of day that goes with a column of dates. Without a name that says so, it must
 * be needed, since a table of days may have a column such as `sunrise`. */
static bool use_date_and_clock(time_choice *time, const search *in, size_t date)
{
    const table *found = in->found;
    size_t repeats = 0;
    for (size_t i = 1; i < found->count; i++)
        repeats +=
            !strcmp(table_cell(&found->rows[i], date), table_cell(&found->rows[i - 1], date));
    bool unnamed = found->count == 1 || !time_is_in_header(found->header.cells[date]);
    for (size_t turn = 0; turn < 2 * in->width; turn++) {
        size_t i = turn % in->width;
        const char *header = found->header.cells[i];
        bool hour = cell_is_named(header, WORDS(HOUR_NAMES));
        bool named = hour || cell_is_named(header, WORDS("time", "clock", "hhmm", "hhmmss")) ||
                     time_header_zone(found, header);
        bool fits = turn < in->width ? named
                                     : (repeats || (unnamed && i == date + 1)) &&
                                           column_kind(in, i) == TIMESTAMP_CLOCK;
        if (in->taken[i] || i == date || !fits)
            continue;
        *time = (time_choice){2, {date, i}, clock_digits(found, i), TABLE_NONE, !named};
        bool number = !time->clock_digits && table_steps_of(found, i).numbers;
        if (number && hour)
            use_later_parts(time, in, 4);
        if ((!number || hour) && reads_with_clock(time, found))
            return true;
    }
    *time = (time_choice){.zone_column = TABLE_NONE};
    return false;
}

static size_t named_column(const search *in)
{
    static const char *const names[] = {TIME_COLUMN_NAMES};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        size_t column = free_column(in, names[i]);
        /* A capital T is often a temperature. */
        if (column != TABLE_NONE &&
            (names[i][1] || column_kind(in, column) || rises(table_steps_of(in->found, column))))
            return column;
    }
    return TABLE_NONE;
}

/* The column `date`, or else the first whose dates change, or else the first with dates. */
static size_t dated_column(const search *in)
{
    const table *found = in->found;
    size_t first = free_column(in, "date");
    if (first != TABLE_NONE && column_kind(in, first) & TIMESTAMP_DATE)
        return first;
    first = TABLE_NONE;
    for (size_t i = 0; i < in->width; i++) {
        if (in->taken[i] || cell_names_id(found->header.cells[i]) ||
            !(column_kind(in, i) & TIMESTAMP_DATE))
            continue;
        if (strcmp(table_cell(found->rows, i), table_cell(&found->rows[found->count - 1], i)) != 0)
            return i;
        first = first == TABLE_NONE ? i : first;
    }
    return first;
}

static bool use_named(time_choice *time, const search *in, size_t dated)
{
    size_t t = free_column(in, "t"), named = named_column(in);
    if (t != TABLE_NONE && strcmp(in->found->header.cells[t], "t") == 0)
        return use(time, t);
    unsigned kind = named == TABLE_NONE ? 0 : column_kind(in, named);
    table_steps steps = table_steps_of(in->found, named);
    if (kind == (TIMESTAMP_DATE | TIMESTAMP_CLOCK) || (!kind && is_epoch(steps)))
        return use(time, named);
    if (dated != TABLE_NONE && column_kind(in, dated) == TIMESTAMP_DATE &&
        use_date_and_clock(time, in, dated))
        return true;
    if (!(kind & TIMESTAMP_DATE) && use_parts(time, in, 3))
        return true;
    /* Beside dates, a `time` that goes up and down is a duration. */
    bool duration = dated != TABLE_NONE && !kind && !is_ordered(steps);
    return (!duration && use(time, named)) || use_parts(time, in, 2);
}

/* A column of times of day or of ordered numbers whose header hints at time; else years; else a
 * first column that rises, unless it is an id or another could be the time. */
static size_t likely_column(const search *in)
{
    const table *found = in->found;
    size_t first = 0, year = free_column(in, "year");
    bool other_epoch = false;
    while (first + 1 < in->width && (in->taken[first] || !*found->header.cells[first]))
        first++;
    for (size_t i = 0; i < in->width; i++) {
        const char *header = found->header.cells[i];
        table_steps steps = table_steps_of(found, i);
        if (in->taken[i] || cell_names_id(header))
            continue;
        if (column_kind(in, i) || (time_is_in_header(header) && is_ordered(steps)))
            return i;
        other_epoch |= i > first && is_epoch(steps);
    }
    if (year != TABLE_NONE && rises(table_steps_of(found, year)))
        return year;
    if (in->taken[first] || !rises(table_steps_of(found, first)) ||
        (first + 1 == in->width && !in->taken[0]))
        first = 0;
    table_steps steps = table_steps_of(found, first);
    bool fits = !found->headless && !in->taken[first] && in->width > 1 && rises(steps) &&
                !cell_names_id(found->header.cells[first]) && (!other_epoch || is_epoch(steps));
    return fits ? first : TABLE_NONE;
}

static void find_zone_column(time_choice *time, const search *in)
{
    int offset;
    for (size_t i = 0; i < in->width; i++) {
        const char *cell = table_cell(in->found->rows, i);
        if (in->taken[i] || !(zone_offset(cell, &offset) || zone_is_name(cell)) ||
            !cell_has_word(in->found->header.cells[i], WORDS("tz", "timezone", "zone", "utc")))
            continue;
        time->zone_column = i;
        if (time_text_kind(time, in->found))
            return;
        time->zone_column = TABLE_NONE; /* the times have a zone of their own */
    }
}

bool time_choose(time_choice *time, const table *found, const bool *taken, const char *given,
                 filterd_error *error)
{
    search in = {found, taken, found->header.count};
    *time = (time_choice){.zone_column = TABLE_NONE};
    size_t dated = given ? TABLE_NONE : dated_column(&in);
    if (given && !use_given(time, found, given, error))
        return false;
    if (!given && !use_named(time, &in, dated)) {
        time->guessed = true;
        if (!use(time, dated != TABLE_NONE ? dated : likely_column(&in)))
            return filterd_fail(error, found->header.line,
                                "no column is called t, time, timestamp, date or datetime; give "
                                "--time COLUMN, or --time none to count the rows. The columns are "
                                "%s",
                                table_names(found));
    }
    if (time->count && time_text_kind(time, found) & TIMESTAMP_CLOCK)
        find_zone_column(time, &in);
    /* What looked like row names may be a decimal comma, or two columns under one name. */
    size_t column = time->columns[0];
    table_steps steps = table_steps_of(found, column);
    if (found->row_names && time->count == 1 && column && !column_kind(&in, column) &&
        (column_kind(&in, 0) || !is_ordered(steps) || steps.down > steps.up) &&
        !(given && !column_kind(&in, 0)))
        return table_too_wide(found, found->header.count - 1, error);
    return true;
}
