#include "proto/text/csv.h"

#include <csv.h>
#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "core/base/memory.h"
#include "core/base/progress.h"
#include "proto/text/number.h"

#define CHUNK 65536
#define PEEK_BYTES (4 * CHUNK) /* a few thousand rows of a usual file */
#define PEEK_WAITS 8           /* a live pipe is held up by at most this many waits... */
#define PEEK_WAIT_MS 50        /* ...of this length */
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define FORMULA_STARTS "=+-@\t\r"

struct csv_reader {
    int pipe_fd; /* -1 for a file or bytes. zlib would wait to fill its buffer from a pipe */
    gzFile file; /* plain or gzip */
    filterd_bytes input;
    size_t used;  /* of the input */
    bool holding; /* the input is kept, to be read again */
    bool dropped; /* the input no longer starts at the top */
    bool ended;
    uint64_t file_size, unpacked; /* bytes, to tell the progress by: on disk, and read so far */

    struct csv_parser parser;
    json_rows *json; /* in its place; or NULL */
    char delimiter;
    int line;
    bool after_return, complete;
    filterd_bytes text; /* the row's cells, each ended by a NUL */
    size_t count, capacity;
    char **cells;
};

csv_reader *csv_reader_new(int fd)
{
    csv_reader *reader = memory_new(1, sizeof *reader);
    reader->pipe_fd = fd >= 0 && lseek(fd, 0, SEEK_CUR) < 0 ? fd : -1;
    if (fd >= 0 && reader->pipe_fd < 0 && !(reader->file = gzdopen(fd, "r")))
        abort(); /* out of memory */
    struct stat status;
    reader->file_size = reader->file && fstat(fd, &status) == 0 ? (uint64_t)status.st_size : 0;
    reader->holding = true;
    csv_init(&reader->parser, 0);
    return reader;
}

csv_reader *csv_reader_from(const void *data, size_t size)
{
    csv_reader *reader = csv_reader_new(-1);
    filterd_bytes_append(&reader->input, data, size);
    reader->ended = true;
    return reader;
}

void csv_reader_free(csv_reader *reader)
{
    if (!reader)
        return;
    if (reader->pipe_fd >= 0)
        close(reader->pipe_fd);
    gzclose(reader->file);
    csv_free(&reader->parser);
    filterd_bytes_free(&reader->input);
    filterd_bytes_free(&reader->text);
    free(reader->cells);
    free(reader);
}

bool csv_reader_is_pipe(const csv_reader *reader)
{
    return reader->pipe_fd >= 0;
}

void csv_reader_take_json(csv_reader *reader, json_rows *rows)
{
    reader->json = rows;
}

static int is_space(unsigned char c)
{
    return c == ' ';
}

static int is_tab(unsigned char c)
{
    return c == '\t';
}

void csv_reader_start(csv_reader *reader, char delimiter, bool last)
{
    if (reader->dropped) {
        gzrewind(reader->file);
        reader->unpacked = 0;
        reader->input.size = 0;
        reader->dropped = reader->ended = false;
    }
    reader->holding = csv_reader_is_pipe(reader) && !last;
    reader->used = 0;
    reader->line = 1;
    reader->after_return = false;
    reader->delimiter = delimiter;
    csv_free(&reader->parser);
    csv_init(&reader->parser, CSV_EMPTY_IS_NULL);
    csv_set_delim(&reader->parser, (unsigned char)delimiter);
    csv_set_space_func(&reader->parser, delimiter == ' ' ? is_tab : is_space);
}

static bool fill(csv_reader *reader, filterd_error *error)
{
    filterd_bytes *input = &reader->input;
    if (!reader->holding && reader->used) {
        input->size -= reader->used;
        memmove(input->data, input->data + reader->used, input->size);
        reader->used = 0;
        reader->dropped = true;
    }
    if (reader->holding && input->size > CSV_MAX_HELD)
        return filterd_fail(error, 0, "the first %d MB leave its layout open; give it by flags",
                            CSV_MAX_HELD >> 20);
    uint8_t *end = filterd_bytes_reserve(input, CHUNK);
    if (!end)
        return filterd_fail(error, 0, "out of memory");
    ssize_t count = reader->file ? gzread(reader->file, end, CHUNK)
                                 : TEMP_FAILURE_RETRY(read(reader->pipe_fd, end, CHUNK));
    int status = count < 0 ? Z_ERRNO : Z_OK;
    if (reader->file && count <= 0)
        gzerror(reader->file, &status);
    if (status != Z_OK)
        return filterd_fail(error, 0, "%s",
                            status == Z_ERRNO ? strerror(errno)
                                              : "its gzip data is cut off or damaged");
    input->size += (size_t)count;
    reader->unpacked += (uint64_t)count;
    reader->ended = count == 0;
    return true;
}

static bool readable(const csv_reader *reader, int milliseconds)
{
    return reader->file ||
           poll(&(struct pollfd){.fd = reader->pipe_fd, .events = POLLIN}, 1, milliseconds) != 0;
}

static bool ends_line(uint8_t c)
{
    return c == '\n' || c == '\r';
}

bool csv_reader_peek(csv_reader *reader, const char **text, size_t *size, bool *ended,
                     filterd_error *error)
{
    size_t start = reader->input.size;
    int waits = 0;
    while (!reader->ended && reader->input.size < 2 * start + PEEK_BYTES) {
        if (reader->input.size > start && !readable(reader, 0) &&
            (++waits > PEEK_WAITS || !readable(reader, PEEK_WAIT_MS)))
            break;
        if (!fill(reader, error))
            return false;
    }
    *text = (const char *)reader->input.data;
    *size = reader->input.size;
    *ended = reader->ended;
    while (!*ended && *size && !ends_line(reader->input.data[*size - 1]))
        --*size;
    return true;
}

/* Through the first line end in what is left of the input; 0 if there is none. */
static size_t line_length(const csv_reader *reader, size_t from)
{
    for (size_t i = from; i < reader->input.size; i++)
        if (ends_line(reader->input.data[i]))
            return i + 1 - from;
    return 0;
}

bool csv_reader_ready(csv_reader *reader)
{
    size_t from = reader->used;
    while (from < reader->input.size && ends_line(reader->input.data[from]))
        from++;
    return reader->ended || !csv_reader_is_pipe(reader) || line_length(reader, from);
}

static void on_cell(void *data, size_t size, void *context)
{
    csv_reader *reader = context;
    if (!data && reader->delimiter == ' ')
        return;
    if (data && reader->delimiter == ' ' && size > 1 && ((char *)data)[size - 1] == ',')
        size--; /* as in "09:00:00 14.1, 15.2" */
    uint8_t *cell = filterd_bytes_reserve(&reader->text, size + 1);
    if (!cell)
        return;
    for (size_t i = 0; data && i < size; i++)
        cell[i] = ((uint8_t *)data)[i] ? ((uint8_t *)data)[i] : '?';
    cell[size] = 0;
    reader->text.size += size + 1;
    reader->count++;
}

static void on_row(int terminator, void *context)
{
    (void)terminator;
    csv_reader *reader = context;
    reader->complete = reader->count > 0;
}

/* A line at a time, so that the parser never gets past the end of a row. */
static void parse_line(csv_reader *reader, size_t length)
{
    const uint8_t *start = reader->input.data + reader->used;
    uint8_t last = start[length - 1];
    size_t mark = sizeof BYTE_ORDER_MARK - 1;
    size_t skip = length >= mark && memcmp(start, BYTE_ORDER_MARK, mark) == 0 ? mark : 0;
    reader->used += length;
    if (reader->json) {
        while (skip < length && isspace(start[skip]))
            skip++;
        filterd_bytes_append(&reader->text, start + skip, length - skip);
        reader->complete = skip < length;
    } else if (csv_parse(&reader->parser, start + skip, length - skip, on_cell, on_row, reader) !=
               length - skip) {
        reader->text.failed = true;
    }
    if (!(reader->after_return && length == 1 && last == '\n') && reader->line < INT_MAX)
        reader->line++;
    reader->after_return = last == '\r';
}

static bool finish(csv_reader *reader, int line, filterd_error *error)
{
    csv_set_opts(&reader->parser, CSV_EMPTY_IS_NULL | CSV_STRICT | CSV_STRICT_FINI);
    return csv_fini(&reader->parser, on_cell, on_row, reader) == 0 ||
           filterd_fail(error, line, "a quote opens in this row and is never closed");
}

static bool parse_row(csv_reader *reader, int *line, filterd_error *error)
{
    size_t taken = 0;
    while (!reader->complete) {
        size_t left = reader->input.size - reader->used, length = line_length(reader, reader->used);
        if (!taken)
            *line = reader->line;
        if (taken + (length ? length : left) > CSV_MAX_ROW)
            return filterd_fail(error, *line, "the row is longer than %d MB; is a quote left open?",
                                CSV_MAX_ROW >> 20);
        if (!length && !reader->ended) {
            if (!fill(reader, error))
                return false;
        } else if (!left) {
            return finish(reader, *line, error);
        } else {
            parse_line(reader, length ? length : left);
            taken += reader->count || reader->parser.entry_pos ? length : 0;
        }
    }
    return true;
}

int csv_reader_percent(const csv_reader *reader)
{
    double parsed = 1 - (double)(reader->input.size - reader->used) / (double)reader->unpacked;
    return progress_percent((uint64_t)(parsed * (double)gzoffset(reader->file)), reader->file_size);
}

bool csv_reader_next(csv_reader *reader, csv_row *row, filterd_error *error)
{
    reader->count = reader->text.size = 0;
    reader->complete = false;
    *row = (csv_row){0};
    if (!parse_row(reader, &row->line, error))
        return false;
    if (reader->text.failed || reader->input.failed)
        return filterd_fail(error, row->line, "out of memory");
    if (reader->json && reader->complete)
        return json_rows_read(reader->json, (const char *)reader->text.data, reader->text.size, row,
                              error);
    if (reader->count > reader->capacity) {
        reader->capacity = 2 * reader->count;
        reader->cells = memory_resize(reader->cells, reader->capacity, sizeof *reader->cells);
    }
    char *cell = (char *)reader->text.data;
    for (size_t i = 0; i < reader->count; i++, cell += strlen(cell) + 1)
        reader->cells[i] = cell;
    row->count = reader->count;
    row->cells = reader->cells;
    return true;
}

static bool starts_formula(const char *text)
{
    text += strspn(text, "' ");
    return *text && strchr(FORMULA_STARTS, *text);
}

void csv_append_text(filterd_bytes *out, const char *text)
{
    /* Semicolons and tabs too: a spreadsheet may be set to split at them. */
    size_t plain = strcspn(text, "\",;\t\r\n"), quoted = text[plain] != 0;
    if (!quoted && isalnum((unsigned char)*text)) {
        filterd_bytes_append(out, text, plain);
        return;
    }
    filterd_bytes_append(out, "\"", quoted);
    filterd_bytes_append(out, "'", starts_formula(text));
    for (const char *quote; (quote = strchr(text, '"')); text = quote + 1) {
        filterd_bytes_append(out, text, (size_t)(quote + 1 - text));
        filterd_bytes_append(out, "\"", 1);
    }
    filterd_bytes_append(out, text, strlen(text));
    filterd_bytes_append(out, "\"", quoted);
}

const char *csv_text_of(const char *cell)
{
    return cell + (*cell == '\'' && starts_formula(cell));
}

void csv_append_number(filterd_bytes *out, double value)
{
    char *end = (char *)filterd_bytes_reserve(out, FILTERD_NUMBER_SIZE);
    if (end && !isnan(value))
        out->size += filterd_number_format(value, end);
}
