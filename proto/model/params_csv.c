#include "proto/model/params_csv.h"

#include <math.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "proto/text/number_column.h"

typedef struct {
    const char *key;
    int line;
    double *values;
} stream_row;

typedef struct {
    filterd_spec *spec;
    csv_reader *reader;
    table found;
    size_t key_column;
    number_column columns[FILTERD_MAX_PARAMS];
    size_t count; /* of the rows */
    stream_row *rows;
} params_file;

static const filterd_recording_options no_flags;

static bool add_column(params_file *file, size_t column, filterd_error *error)
{
    filterd_param_table *own = &file->spec->own_params;
    const char *name = file->found.header.cells[column];
    char shown[CELL_QUOTE_SIZE];
    size_t param = 0;
    int best = 0;
    for (size_t i = 0; i < file->spec->param_count; i++) {
        int match = cell_name_match(name, file->spec->params[i].name.text);
        param = match > best ? i : param;
        best = match > best ? match : best;
    }
    number_column unknown = {.column = column};
    for (size_t i = 0; !best && i < file->found.count; i++)
        number_column_survey(&unknown, &file->found.rows[i], &no_flags);
    if (!best && !unknown.numbers) /* remarks, where numbers would mean a misspelt name */
        return true;
    if (!best)
        return filterd_fail(error, file->found.header.line,
                            "the column '%s' is not among the model's `params`",
                            cell_quote(name, shown));
    for (size_t i = 0; i < own->columns; i++)
        if (own->param[i] == param)
            return filterd_fail(error, file->found.header.line, "the column '%s' comes twice",
                                cell_quote(name, shown));
    file->columns[own->columns].column = column;
    own->param[own->columns++] = param;
    return true;
}

static bool read_header(params_file *file, filterd_error *error)
{
    filterd_spec *spec = file->spec;
    const char *expected[FILTERD_MAX_PARAMS + 1] = {"key"};
    for (size_t i = 0; i < spec->param_count; i++)
        expected[i + 1] = spec->params[i].name.text;
    if (!table_find(file->reader, &no_flags, expected, spec->param_count + 1, &file->found,
                    error) ||
        !table_column(&file->found, "key", &file->key_column, error))
        return false;
    if (file->key_column == TABLE_NONE)
        return filterd_fail(error, file->found.header.line,
                            "there is no column `key`; the columns are %s",
                            table_names(&file->found));
    spec->own_params.param = arena_alloc(spec->pool, spec->param_count, sizeof(size_t));
    for (size_t i = 0; i < file->found.header.count; i++)
        if (i != file->key_column && *file->found.header.cells[i] && !add_column(file, i, error))
            return false;
    return true;
}

/* Counts the rows, and settles the decimal marks. */
static bool survey(params_file *file, filterd_error *error)
{
    size_t columns = file->spec->own_params.columns;
    unsigned evidence = 0;
    csv_row row;
    csv_reader_start(file->reader, file->found.delimiter, false);
    do {
        if (!table_next_row(file->reader, &row, error))
            return false;
        file->count += row.count && row.line > file->found.header.line;
        for (size_t i = 0; row.line > file->found.header.line && i < columns; i++) {
            number_column_survey(&file->columns[i], &row, &no_flags);
            evidence |= file->columns[i].evidence;
        }
    } while (row.count);
    for (size_t i = 0; i < columns; i++)
        number_column_settle(&file->columns[i], evidence);
    return true;
}

static bool read_row(params_file *file, const csv_row *row, stream_row *out, filterd_error *error)
{
    const filterd_param_table *own = &file->spec->own_params;
    char key[CELL_KEY_SIZE];
    if (!table_row_fits(&file->found, row, 0, error))
        return false;
    if (!cell_key(csv_text_of(table_cell(row, file->key_column)), key))
        return filterd_fail(error, row->line, "the key must have 1 to %d bytes", CELL_MAX_KEY);
    *out = (stream_row){arena_strdup(file->spec->pool, key), row->line,
                        arena_alloc(file->found.pool, own->columns, sizeof(double))};
    for (size_t i = 0; i < own->columns; i++) {
        const filterd_param *param = &file->spec->params[own->param[i]];
        double *value = &out->values[i];
        filterd_error cause;
        if (!number_column_read(&file->columns[i], table_cell(row, file->columns[i].column),
                                &no_flags, value, &cause))
            return filterd_fail(error, row->line, "%s: %s", param->name.text, cause.message);
        if (isinf(*value) || *value < param->min || *value > param->max)
            return filterd_fail(error, row->line,
                                "%s: found %g, expected a finite number between min (%g) and max "
                                "(%g)",
                                param->name.text, *value, param->min, param->max);
    }
    return true;
}

static bool read_rows(params_file *file, filterd_error *error)
{
    csv_row row;
    file->rows = arena_alloc(file->found.pool, file->count, sizeof *file->rows);
    csv_reader_start(file->reader, file->found.delimiter, true);
    for (size_t i = 0; i < file->count;)
        if (!table_next_row(file->reader, &row, error) ||
            (row.line > file->found.header.line && !read_row(file, &row, &file->rows[i++], error)))
            return false;
    return true;
}

static int compare_rows(const void *a, const void *b)
{
    const stream_row *first = a, *second = b;
    int order = strcmp(first->key, second->key);
    return order ? order : first->line - second->line;
}

static bool store_sorted(params_file *file, filterd_error *error)
{
    filterd_param_table *own = &file->spec->own_params;
    qsort(file->rows, file->count, sizeof *file->rows, compare_rows);
    own->rows = file->count;
    own->keys = arena_alloc(file->spec->pool, own->rows, sizeof *own->keys);
    own->values = arena_alloc(file->spec->pool, own->rows * own->columns, sizeof *own->values);
    for (size_t i = 0; i < own->rows; i++) {
        const stream_row *row = &file->rows[i];
        if (i && strcmp(row->key, row[-1].key) == 0)
            return filterd_fail(error, row->line, "the key '%s' was already given on line %d",
                                row->key, row[-1].line);
        own->keys[i] = row->key;
        memcpy(own->values + i * own->columns, row->values, own->columns * sizeof(double));
    }
    return true;
}

bool filterd_params_read(filterd_spec *spec, const void *text, size_t size, filterd_error *error)
{
    params_file *file = memory_new(1, sizeof *file);
    file->spec = spec;
    file->reader = csv_reader_from(text, size);
    bool ok = read_header(file, error) && survey(file, error) && read_rows(file, error) &&
              store_sorted(file, error);
    csv_reader_free(file->reader);
    table_free(&file->found);
    free(file);
    return ok;
}

void filterd_params_write(const filterd_spec *spec, const filterd_param_table *own,
                          filterd_bytes *out)
{
    filterd_bytes_printf(out, "key");
    for (size_t j = 0; j < own->columns; j++)
        filterd_bytes_printf(out, ",%s", spec->params[own->param[j]].name.text);
    for (size_t i = 0; i < own->rows; i++) {
        filterd_bytes_printf(out, "\n");
        csv_append_text(out, own->keys[i]);
        for (size_t j = 0; j < own->columns; j++) {
            filterd_bytes_printf(out, ",");
            csv_append_number(out, own->values[i * own->columns + j]);
        }
    }
    filterd_bytes_printf(out, "\n");
}
