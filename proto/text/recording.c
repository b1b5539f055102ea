#include "proto/text/recording.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <search.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/base/memory.h"
#include "proto/text/time_column.h"

#define MAX_KEYS 10000000

typedef struct {
    const char *text;
    size_t stream;
} known_key;

struct filterd_recording {
    const char *name; /* in messages */
    const filterd_recording_options *options;
    int fd;
    csv_reader *reader;
    table found;

    time_column time;
    size_t key_column, width;
    size_t needed; /* cells that a row must have */
    number_column columns[FILTERD_MAX_WANTED];
    bool lenient[FILTERD_MAX_WANTED];     /* taken only in case it holds numbers further down */
    double values[2][FILTERD_MAX_WANTED]; /* of the caller's row and the next, in turn */
    struct {
        bool known;
        filterd_read result;
        filterd_row row;
        filterd_error error;
    } ahead;

    void *key_tree;
    known_key **keys;
    size_t key_count, rows, refused;
};

static void log_line(const filterd_recording *recording, int line, const char *kind,
                     const char *text)
{
    FILE *log = recording->options->log;
    if (log && text && line)
        fprintf(log, "%s:%d: %s: %s\n", recording->name, line, kind, text);
    else if (log && text)
        fprintf(log, "%s: %s: %s\n", recording->name, kind, text);
}

void filterd_recording_refuse(filterd_recording *recording, int line, const char *cause)
{
    recording->refused++;
    log_line(recording, line, "refused", cause);
}

static bool maps(const char *pair, const char *field)
{
    size_t length = strcspn(pair, "=");
    return strlen(field) == length && strncasecmp(pair, field, length) == 0;
}

static const char *column_name(const filterd_recording_options *options, const char *field)
{
    for (size_t i = 0; i < options->map.count; i++)
        if (maps(options->map.items[i], field))
            return strchr(options->map.items[i], '=') + 1;
    return field;
}

static bool check_maps(const filterd_recording_options *options, const filterd_wanted *wanted,
                       filterd_error *error)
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

static bool find_table(filterd_recording *recording, const filterd_wanted *wanted,
                       filterd_error *error)
{
    const filterd_recording_options *options = recording->options;
    const char *expected[FILTERD_MAX_WANTED + 16] = {TIME_COLUMN_NAMES, "year"};
    size_t count = 0;
    while (expected[count])
        count++;
    for (size_t i = 0; i < wanted->count; i++)
        expected[count++] = column_name(options, wanted->names[i]);
    if (options->time)
        expected[count++] = options->time;
    if (options->key)
        expected[count++] = options->key;
    return table_find(recording->reader, options, expected, count, &recording->found, error);
}

static bool find_wanted(filterd_recording *recording, const filterd_wanted *wanted, bool *taken,
                        filterd_error *error)
{
    const table *found = &recording->found;
    for (size_t i = 0; i < wanted->count; i++) {
        const char *field = wanted->names[i], *name = column_name(recording->options, field);
        size_t *column = &recording->columns[recording->width++].column;
        if (!table_column(found, name, column, error))
            return false;
        /* An optional `x` does not take the column `X` from a field of exactly that name. */
        if (*column != TABLE_NONE && taken[*column] && wanted->optional[i] && name == field &&
            strcmp(found->header.cells[*column], name) != 0)
            *column = TABLE_NONE;
        if (*column != TABLE_NONE)
            taken[*column] = true;
        else if (!wanted->optional[i] || name != field)
            return filterd_fail(error, found->header.line,
                                "there is no column '%s'; --map %s=COLUMN reads it from one of %s",
                                name, field, table_names(found));
    }
    return true;
}

static bool find_key(filterd_recording *recording, bool *taken, filterd_error *error)
{
    const char *key = recording->options->key;
    const table *found = &recording->found;
    recording->key_column = TABLE_NONE;
    if (!key)
        return true;
    if (!table_column(found, key, &recording->key_column, error))
        return false;
    if (recording->key_column == TABLE_NONE)
        return filterd_fail(error, found->header.line,
                            "--key: there is no column '%s'; the columns are %s", key,
                            table_names(found));
    taken[recording->key_column] = true;
    return true;
}

static bool take_numeric_columns(filterd_recording *recording, const bool *taken,
                                 filterd_error *error)
{
    const table *found = &recording->found;
    for (size_t i = 0; i < found->header.count; i++) {
        number_column column = {.column = i};
        for (size_t j = 0; j < found->count; j++)
            number_column_survey(&column, &found->rows[j], recording->options);
        if (taken[i] || !*found->header.cells[i] || column.words > column.numbers)
            continue;
        if (recording->width == FILTERD_MAX_WANTED)
            return filterd_fail(error, 0, "there are over %d numeric columns; name those to read",
                                FILTERD_MAX_WANTED);
        recording->lenient[recording->width] = !column.numbers;
        recording->columns[recording->width++].column = i;
    }
    return recording->width || filterd_fail(error, 0, "no column but the time holds numbers");
}

static bool find_columns(filterd_recording *recording, const filterd_wanted *wanted,
                         filterd_error *error)
{
    const table *found = &recording->found;
    bool *taken = arena_alloc(found->pool, found->header.count, sizeof *taken);
    if (!find_wanted(recording, wanted, taken, error) || !find_key(recording, taken, error) ||
        !time_column_find(&recording->time, found, taken, recording->options, error))
        return false;
    for (size_t i = 0; i < recording->time.count; i++)
        taken[recording->time.columns[i]] = true;
    for (size_t i = 0; i < found->header.count; i++)
        recording->needed = taken[i] ? i + 1 : recording->needed;
    return wanted->count || take_numeric_columns(recording, taken, error);
}

static void survey_row(filterd_recording *recording, const csv_row *row)
{
    for (size_t i = 0; i < recording->width; i++)
        number_column_survey(&recording->columns[i], row, recording->options);
    if (recording->time.spelling == TIME_COUNT)
        number_column_survey(&recording->time.number, row, recording->options);
    if (recording->time.needs_order)
        time_column_survey(&recording->time, row);
}

/* The first column that cannot be read yet, or NULL. */
static const number_column *settle_marks(filterd_recording *recording)
{
    unsigned evidence = recording->time.number.evidence;
    for (size_t i = 0; i < recording->width; i++)
        evidence |= recording->columns[i].evidence;
    const number_column *doubtful = NULL;
    for (size_t i = 0; i <= recording->width; i++) {
        number_column *column =
            i < recording->width ? &recording->columns[i] : &recording->time.number;
        number_column_settle(column, evidence);
        if (!doubtful && number_column_in_doubt(column))
            doubtful = column;
    }
    return doubtful;
}

static bool wants_more(filterd_recording *recording)
{
    const time_column *time = &recording->time;
    bool order_shown = time->day_first_line || time->month_first_line;
    return (time->needs_order && !(order_shown && csv_reader_is_pipe(recording->reader))) ||
           settle_marks(recording);
}

/* Reads as far as it takes to settle decimal marks and the order of day and month. */
static bool survey(filterd_recording *recording, filterd_error *error)
{
    const table *found = &recording->found;
    for (size_t i = 0; i < found->count; i++)
        survey_row(recording, &found->rows[i]);
    csv_reader_start(recording->reader, found->delimiter, false);
    for (csv_row row; wants_more(recording);) {
        if (!table_next_row(recording->reader, &row, error))
            return false;
        if (!row.count)
            break;
        if (row.line > found->rows[found->count - 1].line)
            survey_row(recording, &row);
    }
    csv_reader_start(recording->reader, found->delimiter, true);

    const number_column *doubtful = settle_marks(recording);
    char shown[CELL_QUOTE_SIZE];
    if (doubtful)
        return filterd_fail(error, found->header.line,
                            "the numbers in column '%s' may have decimals or thousands; give the "
                            "decimal mark with --decimal , or --decimal .",
                            cell_quote(found->header.cells[doubtful->column], shown));
    return !recording->time.needs_order || time_column_settle(&recording->time, found, error);
}

/* Semicolons come from the countries where 1.234 is a whole number. */
static void note_points(const filterd_recording *recording)
{
    for (size_t i = 0; recording->found.delimiter == ';' && i < recording->width; i++)
        if (recording->columns[i].evidence == CELL_MAYBE_POINT) {
            log_line(recording, 0, "note",
                     "points are read as decimal marks; --decimal , makes 1.234 a whole number");
            return;
        }
}

static bool prepare(filterd_recording *recording, const filterd_wanted *wanted,
                    filterd_error *error)
{
    if (recording->fd < 0)
        return filterd_fail(error, 0, "%s", strerror(errno));
    recording->reader = csv_reader_new(recording->fd);
    if (!filterd_recording_options_check(recording->options, error) ||
        !check_maps(recording->options, wanted, error) || !find_table(recording, wanted, error) ||
        !find_columns(recording, wanted, error) || !survey(recording, error))
        return false;
    if (recording->found.skipped)
        log_line(recording, recording->found.skipped, "note", "skipped, as it holds no data");
    if (recording->found.row_names)
        log_line(recording, 0, "note", "the first column has no header and is taken as row names");
    note_points(recording);
    log_line(recording, 0, "note", recording->time.choice_note);
    log_line(recording, 0, "note", recording->time.reading_note);
    return true;
}

filterd_recording *filterd_recording_open(const char *path,
                                          const filterd_recording_options *options,
                                          const filterd_wanted *wanted, filterd_error *error)
{
    filterd_recording *recording = memory_new(1, sizeof *recording);
    bool standard_input = strcmp(path, "-") == 0;
    recording->name = standard_input ? "standard input" : path;
    recording->options = options;
    recording->fd = standard_input ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (prepare(recording, wanted, error))
        return recording;
    filterd_error_locate(error, recording->name);
    filterd_recording_close(recording);
    return NULL;
}

static void keep_key(void *key)
{
    (void)key; /* it lies in the table's pool */
}

void filterd_recording_close(filterd_recording *recording)
{
    if (!recording)
        return;
    if (recording->fd >= 0)
        close(recording->fd);
    tdestroy(recording->key_tree, keep_key);
    free(recording->keys);
    csv_reader_free(recording->reader);
    table_free(&recording->found);
    free(recording);
}

static int compare_keys(const void *a, const void *b)
{
    return strcmp(((const known_key *)a)->text, ((const known_key *)b)->text);
}

static bool read_key(filterd_recording *recording, const char *cell, filterd_row *row,
                     filterd_error *error)
{
    char text[CELL_KEY_SIZE];
    if (!cell_key(cell, text))
        return filterd_fail(error, 0, "the key must have 1 to %d bytes", CELL_MAX_KEY);
    known_key **known = tfind(&(known_key){.text = text}, &recording->key_tree, compare_keys);
    if (!known) {
        size_t count = recording->key_count;
        known_key *key = arena_alloc(recording->found.pool, 1, sizeof *key);
        *key = (known_key){arena_strdup(recording->found.pool, text), count};
        if (count == MAX_KEYS || !(known = tsearch(key, &recording->key_tree, compare_keys)))
            return filterd_fail(error, 0, "there is no room for over %zu keys", count);
        if ((count & (count - 1)) == 0)
            recording->keys = memory_resize(recording->keys, 2 * count + 1, sizeof key);
        recording->keys[recording->key_count++] = key;
    }
    row->key = (*known)->text;
    row->stream = (*known)->stream;
    return true;
}

static bool read_row(filterd_recording *recording, const csv_row *cells, filterd_row *row,
                     filterd_error *error)
{
    const filterd_recording_options *options = recording->options;
    char shown[CELL_QUOTE_SIZE];
    double *values = recording->values[recording->rows % 2];
    *row = (filterd_row){.line = cells->line, .values = values};
    if (!table_row_fits(&recording->found, cells, recording->needed, error) ||
        !time_column_read(&recording->time, cells, recording->rows, options, &row->t, error))
        return false;
    for (size_t i = 0; i < recording->width; i++) {
        const number_column *column = &recording->columns[i];
        if (!number_column_read(column, table_cell(cells, column->column), options, &values[i],
                                error) &&
            !recording->lenient[i])
            return filterd_fail(error, 0, "%s: %s",
                                cell_quote(filterd_recording_column(recording, i), shown),
                                error->message);
    }
    return !options->key || read_key(recording, cells->cells[recording->key_column], row, error);
}

/* Reads one row of the file. True if that settles what comes next, which is then `ahead`. */
static bool read_ahead(filterd_recording *recording)
{
    csv_row cells;
    filterd_error *error = &recording->ahead.error;
    recording->ahead.result = FILTERD_READ_FAILED;
    if (!csv_reader_next(recording->reader, &cells, error))
        return true;
    if (!cells.count) {
        filterd_error_set(error, 0, "none of the rows could be read");
        recording->ahead.result = recording->rows ? FILTERD_READ_END : FILTERD_READ_FAILED;
        return true;
    }
    if (cells.line < recording->found.rows[0].line || !table_trim_row(&cells))
        return false;
    if (read_row(recording, &cells, &recording->ahead.row, error)) {
        recording->rows++;
        recording->ahead.result = FILTERD_READ_ROW;
        return true;
    }
    bool comment = cells.cells[0][0] == '#' && cells.count < recording->needed;
    if (!comment)
        filterd_recording_refuse(recording, cells.line, error->message);
    return false;
}

filterd_read filterd_recording_next(filterd_recording *recording, filterd_row *row,
                                    filterd_error *error)
{
    while (!recording->ahead.known)
        recording->ahead.known = read_ahead(recording);
    recording->ahead.known = false;
    *row = recording->ahead.row;
    if (recording->ahead.result == FILTERD_READ_FAILED && error) {
        *error = recording->ahead.error;
        filterd_error_locate(error, recording->name);
    }
    return recording->ahead.result;
}

/* Lines that have arrived may all be empty or refused, so it takes reading them to tell. */
bool filterd_recording_ready(filterd_recording *recording)
{
    while (!recording->ahead.known && csv_reader_ready(recording->reader))
        recording->ahead.known = read_ahead(recording);
    return recording->ahead.known;
}

size_t filterd_recording_refused(const filterd_recording *recording)
{
    return recording->refused;
}

size_t filterd_recording_width(const filterd_recording *recording)
{
    return recording->width;
}

const char *filterd_recording_column(const filterd_recording *recording, size_t value)
{
    size_t column = recording->columns[value].column;
    return column == TABLE_NONE ? NULL : recording->found.header.cells[column];
}

const char *filterd_recording_key(const filterd_recording *recording, size_t stream)
{
    return stream < recording->key_count ? recording->keys[stream]->text : NULL;
}
