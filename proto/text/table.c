#include "proto/text/table.h"

#include <math.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "proto/text/cell.h"
#include "proto/text/timestamp.h"

#define SAMPLE_ROWS 1000
#define DELIMITER_ROWS 200    /* enough to get past any title */
#define HEADER_RUN 40         /* this many rows of data on end are the table, not notes above it */
#define MAX_LEVELS_WIDTH 2000 /* columns whose names are compared pair by pair */
#define NAMES_SHOWN 20
#define MATCH_SCORE (1 << 24) /* one expected name outweighs any number of cells */

void table_free(table *found)
{
    if (found->pool)
        arena_free(found->pool);
    json_rows_free(found->json);
    *found = (table){0};
}

const char *table_cell(const csv_row *row, size_t column)
{
    return column < row->count ? row->cells[column] : "";
}

/* Up to its last cell with text. */
static size_t filled_width(const csv_row *row)
{
    size_t width = row->count;
    while (width && !*row->cells[width - 1])
        width--;
    return width;
}

bool table_trim_row(csv_row *row)
{
    for (size_t i = 0; i < row->count; i++)
        row->cells[i] = cell_trim(row->cells[i]);
    return filled_width(row);
}

bool table_next_row(csv_reader *reader, csv_row *row, filterd_error *error)
{
    do {
        if (!csv_reader_next(reader, row, error))
            return false;
    } while (row->count && !table_trim_row(row));
    return true;
}

bool table_row_fits(const table *found, const csv_row *row, size_t needed, filterd_error *error)
{
    if (filled_width(row) <= found->header.count && row->count >= needed)
        return true;
    return filterd_fail(error, row->line, "the row has %zu cell%s, but the header has %zu",
                        row->count, row->count == 1 ? "" : "s", found->header.count);
}

bool table_too_wide(const table *found, size_t header_width, filterd_error *error)
{
    return filterd_fail(
        error, found->rows[0].line,
        "the rows have %zu cells, but the header has %zu; name every column with "
        "--columns A,B,C. If they have decimal commas, those need quotes or another "
        "delimiter",
        filled_width(found->rows), header_width);
}

table_steps table_steps_of(const table *found, size_t column)
{
    table_steps steps = {.count = found->count - 1, .least = INFINITY};
    double last = NAN;
    char plain[CELL_NUMBER_SIZE];
    for (size_t i = 0; i < found->count; i++) {
        const char *cell = table_cell(&found->rows[i], column);
        if (!cell_plain_number(cell, '.', plain) && !cell_plain_number(cell, ',', plain))
            continue;
        double value = strtod(plain, NULL);
        steps.numbers++;
        steps.whole += value == floor(value);
        steps.up += value > last;
        steps.down += value < last;
        steps.ones += fabs(value - last) == 1;
        steps.least = fmin(steps.least, value);
        last = value;
    }
    return steps;
}

csv_row table_split(arena *pool, const char *list, const char *separators)
{
    csv_row row = {.cells = arena_alloc(pool, strlen(list) + 1, sizeof(char *))};
    for (char *rest = arena_strdup(pool, list), *cell; (cell = strsep(&rest, separators));)
        if (*cell || *separators != ' ')
            row.cells[row.count++] = cell_trim(cell);
    return row;
}

static size_t data_cells(const csv_row *row)
{
    size_t count = 0;
    unsigned evidence;
    for (size_t i = 0; i < row->count; i++)
        count += cell_is_number(row->cells[i], &evidence) || timestamp_kind(row->cells[i]);
    return count;
}

bool table_row_has_data(const csv_row *row)
{
    return data_cells(row);
}

/* Splitting at the right character leaves the most numbers and dates whole. */
static size_t delimiter_score(csv_reader *reader, char delimiter)
{
    size_t score = 0;
    csv_row row;
    csv_reader_start(reader, delimiter, false);
    for (size_t i = 0; i < DELIMITER_ROWS && table_next_row(reader, &row, NULL) && row.count; i++)
        score += row.count > 1 ? data_cells(&row) : 0;
    return score;
}

static char find_delimiter(csv_reader *reader, const char *given)
{
    if (given)
        return (char)(!given[1] ? given[0] : strcmp(given, "space") == 0 ? ' ' : '\t');
    char best = ',';
    size_t best_score = 0;
    for (const char *candidate = "\t;|,"; *candidate; candidate++) {
        size_t score = delimiter_score(reader, *candidate);
        if (score > best_score) {
            best = *candidate;
            best_score = score;
        }
    }
    /* Spaces also stand inside times and beside other delimiters, so they must win clearly. */
    return (char)(delimiter_score(reader, ' ') > 2 * best_score ? ' ' : best);
}

/* The error matters only if there is no table above it. Otherwise it comes again, in its place,
 * when the rows are read for good. */
static bool read_sample(csv_reader *reader, table *out, filterd_error *error)
{
    csv_row row;
    out->rows = arena_alloc(out->pool, SAMPLE_ROWS, sizeof *out->rows);
    csv_reader_start(reader, out->delimiter, false);
    while (out->count < SAMPLE_ROWS) {
        if (!table_next_row(reader, &row, error))
            return false;
        if (!row.count)
            break;
        char **cells = arena_alloc(out->pool, row.count, sizeof *cells);
        for (size_t i = 0; i < row.count; i++)
            cells[i] = arena_strdup(out->pool, row.cells[i]);
        out->rows[out->count++] = (csv_row){row.line, row.count, cells, NULL};
    }
    return true;
}

/* A row as it would read if it were the header of a table that wide. */
static csv_row as_header(arena *pool, csv_row row, size_t width)
{
    if (row.count == 1 && width > 1) { /* names apart by spaces above rows with tabs */
        csv_row words = table_split(pool, row.cells[0], " ");
        if (words.count == width + (strcmp(words.cells[0], "#") == 0))
            row = (csv_row){row.line, words.count, words.cells, NULL};
    }
    if (row.count == width + 1 && strcmp(row.cells[0], "#") == 0) /* as NumPy writes it */
        row = (csv_row){row.line, width, row.cells + 1, NULL};
    return row;
}

static size_t header_score(const csv_row *row, const char *const *expected, size_t expected_count)
{
    size_t matches = 0, filled = 0;
    for (size_t i = 0; i < row->count; i++) {
        size_t j = 0;
        while (j < expected_count && !cell_name_match(row->cells[i], expected[j]))
            j++;
        matches += j < expected_count;
        filled += *row->cells[i] != 0;
    }
    if (data_cells(row) && matches < 2) /* such as a note: "Date,2024-01-05" */
        return matches;
    return MATCH_SCORE * matches + 4 * filled - (*row->cells[0] == '#');
}

/* Returns the index of the row after it; 0 if there is none. */
static size_t find_header(table *out, const char *const *expected, size_t expected_count)
{
    size_t width = out->rows[out->count > 2 ? out->count - 2 : out->count - 1].count;
    size_t after = 0, best = 0, run = 0;
    for (size_t i = 0; i < out->count && run < HEADER_RUN; i++) {
        csv_row row = as_header(out->pool, out->rows[i], width);
        size_t score = header_score(&row, expected, expected_count);
        score -= score > 2 && row.count != out->rows[i].count ? 2 : 0;
        /* Of two alike, the next line holds units; one further down follows notes. */
        bool replaces_notes = score == best && !run && score && score < MATCH_SCORE &&
                              row.line > out->header.line + 1;
        if (score > best || replaces_notes) {
            out->header = row;
            best = score;
            after = i + 1;
        }
        run = data_cells(&row) ? run + 1 : 0;
    }
    return after;
}

static bool has_twin(const csv_row *row, size_t column)
{
    for (size_t i = 0; i < row->count && row->count <= MAX_LEVELS_WIDTH; i++)
        if (i != column && strcmp(row->cells[i], row->cells[column]) == 0)
            return true;
    return false;
}

/* pandas writes columns with several levels of names as a row for each level, and then a row that
 * names only the index. Names that repeat are told apart by the row below them. */
static void join_header_rows(table *out, const char *const *expected, size_t expected_count)
{
    size_t width = out->header.count;
    const csv_row *last = out->rows - 1, *names = last;
    bool names_index = width > 1 && last->count == width && filled_width(last) == 1 &&
                       header_score(last, expected, expected_count) >= MATCH_SCORE;
    for (const csv_row *row = last; row >= out->rows - out->above; row--) {
        if (names_index && row->count != width)
            break;
        if (names_index ? filled_width(row) == width : row->line == out->header.line)
            names = row;
    }
    if (names == last || names->count != width)
        return;
    char **cells = arena_alloc(out->pool, width, sizeof *cells);
    for (size_t i = 0; i < width; i++) {
        const char *below = table_cell(names + 1, i);
        cells[i] = *names->cells[i] && *below && has_twin(names, i)
                       ? arena_printf(out->pool, "%s %s", names->cells[i], below)
                       : names->cells[i];
    }
    if (names_index)
        cells[0] = last->cells[0];
    out->header = (csv_row){names->line, width, cells, NULL};
}

static void name_columns(table *out)
{
    size_t width = out->rows[0].count;
    char **cells = arena_alloc(out->pool, width, sizeof *cells);
    for (size_t i = 0; i < width; i++)
        cells[i] = arena_printf(out->pool, "column%zu", i + 1);
    out->header = (csv_row){0, width, cells, NULL};
    out->headless = true;
}

/* R's write.table gives no name to the first column, whose cells all differ. */
static void allow_row_names(table *out)
{
    size_t width = out->header.count, longer = 0, filled = 0, repeats = 0;
    for (size_t i = 0; i < out->count; i++) {
        longer += out->rows[i].count == width + 1;
        filled += filled_width(&out->rows[i]) == width + 1;
        repeats += i && strcmp(out->rows[i].cells[0], out->rows[i - 1].cells[0]) == 0;
    }
    if (longer < out->count || 2 * filled <= out->count || repeats)
        return;
    char **cells = arena_alloc(out->pool, width + 1, sizeof *cells);
    cells[0] = arena_strdup(out->pool, "");
    memcpy(cells + 1, out->header.cells, width * sizeof *cells);
    out->header = (csv_row){out->header.line, width + 1, cells, NULL};
    out->row_names = true;
}

static bool find_in_sample(const filterd_recording_options *options, const char *const *expected,
                           size_t expected_count, table *out, filterd_error *error)
{
    if (!out->count)
        return filterd_fail(error, 0, "the file is empty");
    size_t first = 0;
    if (options->columns)
        out->header = table_split(out->pool, options->columns, ",");
    else
        first = find_header(out, expected, expected_count);
    while (first < out->count && !data_cells(&out->rows[first]))
        first++;
    out->above = first;
    out->rows += first;
    out->count -= first;
    if (!out->count)
        return filterd_fail(error, out->header.line,
                            "there is no row with a number or a time below the header");
    if (!out->header.count) {
        name_columns(out);
    } else if (!options->columns) {
        join_header_rows(out, expected, expected_count);
        allow_row_names(out);
    }
    return true;
}

static bool check_text(const char *text, size_t size, filterd_error *error)
{
    static const struct {
        const char *start, *advice;
    } others[] = {
        {"\xff\xfe", "UTF-16; save it as CSV in UTF-8"},
        {"\xfe\xff", "UTF-16; save it as CSV in UTF-8"},
        {"\x1f\x8b", "gzip, which is not read from a pipe; give its path, or unpack it with zcat"},
        {"PK\x03\x04", "a workbook or a ZIP archive; save it as CSV, or unpack it"},
        {"\xd0\xcf\x11\xe0", "a workbook; save it as CSV"},
        {"PAR1", "Parquet; save it as CSV"},
    };
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (size >= strlen(others[i].start) &&
            !memcmp(text, others[i].start, strlen(others[i].start)))
            return filterd_fail(error, 0, "the file is %s", others[i].advice);
    if (size >= 16 && memchr(text, 0, 16))
        return filterd_fail(error, 0, "the file is not text in UTF-8; unpack it or save it as CSV");
    return true;
}

/* Called where no header was found, since a cell of a real table may hold JSON. */
static bool check_not_markup(const char *text, size_t size, filterd_error *error)
{
    if (size && memchr(text, '{', size) && memmem(text, size, "\":", 2))
        return filterd_fail(error, 0,
                            "the lines hold JSON, but are not one object each; convert them first");
    return !size || *text != '<' || filterd_fail(error, 0, "the file is XML or HTML, and no table");
}

static bool find_in_json(csv_reader *reader, const char *text, size_t size, table *out,
                         filterd_error *error)
{
    csv_reader *sample = csv_reader_from(text, size);
    csv_reader_take_json(sample, out->json);
    csv_reader_take_json(reader, out->json);
    out->header = json_rows_header(out->json);
    bool read = read_sample(sample, out, error);
    csv_reader_free(sample);
    return read && (out->count || filterd_fail(error, 0,
                                               "no line has both a value and a stream "
                                               "that is named MODEL.KEY"));
}

bool table_find(csv_reader *reader, const filterd_recording_options *options,
                const char *const *expected, size_t expected_count, table *out,
                filterd_error *error)
{
    /* A live pipe may have brought only a title or the header so far. */
    for (*out = (table){0};; table_free(out)) {
        const char *text;
        size_t size;
        bool ended;
        if (!csv_reader_peek(reader, &text, &size, &ended, error) || !check_text(text, size, error))
            return false;
        json_rows *json = json_rows_new(text, size, expected, expected_count);
        if (json) {
            *out = (table){.pool = arena_new(), .delimiter = ',', .json = json};
            return find_in_json(reader, text, size, out, error);
        }
        csv_reader *sample = csv_reader_from(text, size);
        *out =
            (table){.pool = arena_new(), .delimiter = find_delimiter(sample, options->delimiter)};
        bool read = read_sample(sample, out, error);
        csv_reader_free(sample);
        bool found = find_in_sample(options, expected, expected_count, out, read ? error : NULL);
        if ((!found || out->headless) && !check_not_markup(text, size, error))
            return false;
        if (found || ended || size > CSV_MAX_ROW)
            return found;
    }
}

bool table_column(const table *found, const char *name, size_t *column, filterd_error *error)
{
    int best = 0;
    size_t twin = TABLE_NONE;
    *column = TABLE_NONE;
    for (size_t i = 0; i < found->header.count; i++) {
        int match = cell_name_match(found->header.cells[i], name);
        if (match > best)
            *column = i;
        if (match && match >= best) {
            twin = match == best ? i : TABLE_NONE;
            best = match;
        }
    }
    return twin == TABLE_NONE ||
           filterd_fail(error, found->header.line,
                        "columns %zu and %zu could both be '%s'; rename one, or all with --columns",
                        *column + 1, twin + 1, name);
}

const char *table_names(const table *found)
{
    const char *names = "";
    char shown[CELL_QUOTE_SIZE];
    for (size_t i = 0; i < found->header.count && i <= NAMES_SHOWN; i++)
        if (*found->header.cells[i])
            names =
                arena_printf(found->pool, "%s%s%s", names, *names ? ", " : "",
                             i < NAMES_SHOWN ? cell_quote(found->header.cells[i], shown) : "...");
    return names;
}
