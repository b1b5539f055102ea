#include "proto/text/row_order.h"

#include <math.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "proto/text/cell.h"

#define LEAST_SERIES 5 /* rows; in fewer, a column is constant or a time is late by chance */

typedef struct {
    size_t groups;
    size_t up, down;  /* steps from a group's row to its next */
    size_t advancing; /* rows whose time lies past all earlier ones of their group */
} grouping;

/* Groups the rows by a column's text; TABLE_NONE puts all in one. */
static grouping group_by(const timed_rows *sample, size_t column, bool newest_first)
{
    struct {
        const char *text;
        int64_t last, furthest;
    } *groups = memory_new(sample->count, sizeof *groups);
    grouping result = {0};
    for (size_t i = 0; i < sample->count; i++) {
        const char *text = table_cell(sample->rows[i], column);
        int64_t t = sample->t[i];
        size_t g = 0;
        while (g < result.groups && strcmp(groups[g].text, text) != 0)
            g++;
        bool first = g == result.groups;
        result.groups += first;
        result.up += !first && t > groups[g].last;
        result.down += !first && t < groups[g].last;
        if (first || (newest_first ? t < groups[g].furthest : t > groups[g].furthest)) {
            groups[g].furthest = t;
            result.advancing++;
        }
        groups[g].text = text;
        groups[g].last = t;
    }
    free(groups);
    return result;
}

bool row_order_newest_first(const timed_rows *sample, size_t key_column)
{
    grouping steps = group_by(sample, key_column, false);
    return steps.down >= 2 && 10 * steps.up <= steps.down;
}

static bool offer_key(const table *found, size_t column, const char *first, const csv_row *row,
                      filterd_error *error)
{
    char shown[3][CELL_QUOTE_SIZE];
    const char *name = cell_quote(found->header.cells[column], shown[0]);
    const char *quote = strpbrk(name, " ()[]") ? "'" : "";
    return filterd_fail(error, row->line,
                        "the file holds several series, such as '%s' and '%s'; give --key %s%s%s "
                        "to read each apart, or --one-series to read them as one",
                        cell_quote(first, shown[1]), cell_quote(table_cell(row, column), shown[2]),
                        quote, name, quote);
}

bool row_order_check_one_series(const timed_rows *sample, const bool *taken, bool newest_first,
                                filterd_error *error)
{
    const table *found = sample->found;
    size_t count = sample->count, advancing = group_by(sample, TABLE_NONE, newest_first).advancing;
    size_t best = TABLE_NONE, best_score = 0;
    for (size_t i = 0; 4 * advancing <= 3 * count && i < found->header.count; i++) {
        table_steps steps = table_steps_of(found, i);
        if (taken[i] || !*found->header.cells[i] || steps.whole < steps.numbers)
            continue;
        /* k series that share their times have a row each for most of those times. */
        grouping split = group_by(sample, i, newest_first);
        bool fits = split.groups >= 2 && 3 * split.groups <= count &&
                    50 * split.advancing >= 49 * count && advancing * split.groups <= 2 * count;
        size_t score = 2 * split.advancing + !steps.numbers; /* names before numbers */
        if (fits && score > best_score) {
            best = i;
            best_score = score;
        }
    }
    for (size_t i = 1; best != TABLE_NONE && i < count; i++)
        if (strcmp(table_cell(sample->rows[i], best), table_cell(sample->rows[0], best)) != 0)
            return offer_key(found, best, table_cell(sample->rows[0], best), sample->rows[i],
                             error);
    return true;
}

series_watch series_watch_new(const table *found, const bool *taken, bool dated)
{
    size_t width = found->header.count;
    series_watch watch = {.found = found,
                          .columns = arena_alloc(found->pool, width, sizeof *watch.columns),
                          .texts = arena_alloc(found->pool, width, sizeof *watch.texts),
                          .dated = dated};
    for (size_t i = 0; i < width; i++)
        if (!taken[i] && *found->header.cells[i])
            watch.columns[watch.count++] = i;
    return watch;
}

/* `sensor` or `sensor_name` with text in it, or `sensor_id`: a number under `sensor` is a reading.
 */
static bool names_series(const char *header, const char *cell)
{
    static const char *const words[] = {
        "series", "entity", "sensor", "symbol", "ticker",      "station",    "device",  "topic",
        "metric", "field",  "host",   "node",   "measurement", "instrument", "variable"};
    static const char *const endings[] = {"id", "", "name"};
    unsigned evidence;
    size_t ending_count = cell_is_number(cell, &evidence) ? 1 : COUNT_OF(endings);
    for (size_t i = 0; i < COUNT_OF(words) * ending_count; i++) {
        char name[32];
        snprintf(name, sizeof name, "%s%s", words[i / ending_count], endings[i % ending_count]);
        if (cell_name_match(header, name))
            return true;
    }
    return false;
}

bool series_watch_row(series_watch *watch, const csv_row *row, int64_t t, filterd_error *error)
{
    const table *found = watch->found;
    if (!watch->rows++) {
        for (size_t i = 0; i < watch->count; i++)
            watch->texts[watch->columns[i]] =
                arena_strdup(found->pool, table_cell(row, watch->columns[i]));
        watch->first = watch->last = t;
    }
    bool starts_over = watch->dated && fabs((double)t - (double)watch->first) <
                                           fabs((double)watch->last - (double)watch->first) / 2;
    size_t kept = 0, key = TABLE_NONE;
    for (size_t i = 0; i < watch->count; i++) {
        size_t column = watch->columns[i];
        const char *cell = table_cell(row, column), *first = watch->texts[column];
        if (!*cell || strcmp(cell, first) == 0)
            watch->columns[kept++] = column;
        else if (*first && (names_series(found->header.cells[column], cell) ||
                            (starts_over && watch->rows > LEAST_SERIES && key == TABLE_NONE)))
            key = column;
    }
    watch->count = kept;
    watch->last = t;
    if (key != TABLE_NONE)
        return offer_key(found, key, watch->texts[key], row, error);
    int header = watch->new_header;
    watch->new_header = 0;
    return !(header && starts_over) ||
           filterd_fail(error, header,
                        "a second table starts, and the time starts over; give --key table to read "
                        "each table as a series, or --one-series to read them as one");
}
