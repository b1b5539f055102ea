#include "proto/line/reader.h"

#include "core/base/duration.h"
#include "core/base/memory.h"
#include "proto/line/grammar.h"

#include <limits.h>
#include <stdlib.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

struct line_reader {
    filterd_bytes buffer;
    size_t start; /* of the first unread line */
    int line;     /* its number */
    int64_t unit;
    bool discarding; /* the rest of a line that was too long */
    bool in_string;
    line_scratch scratch;
};

line_reader *line_reader_new(int64_t unit)
{
    line_reader *reader = memory_new(1, sizeof *reader);
    reader->unit = unit;
    reader->line = 1;
    return reader;
}

void line_reader_free(line_reader *reader)
{
    if (!reader)
        return;
    filterd_bytes_free(&reader->buffer);
    filterd_bytes_free(&reader->scratch.tags);
    filterd_bytes_free(&reader->scratch.fields);
    free(reader);
}

bool line_reader_push(line_reader *reader, const void *data, size_t size)
{
    filterd_bytes *buffer = &reader->buffer;
    if (reader->start > 0) {
        buffer->size -= reader->start;
        memmove(buffer->data, buffer->data + reader->start, buffer->size);
        reader->start = 0;
    }
    filterd_bytes_append(buffer, data, size);
    return filterd_bytes_reserve(buffer, 1) && !buffer->failed; /* for the last line's NUL */
}

bool line_reader_in_string(const line_reader *reader)
{
    return reader->in_string;
}

size_t line_reader_pending(const line_reader *reader)
{
    return reader->buffer.size - reader->start;
}

int line_reader_line(const line_reader *reader)
{
    return reader->line;
}

static bool is_blank(char c)
{
    return c == ' ' || c == '\t' || c == '\r';
}

static char *skip_blanks(char *text, const char *end)
{
    while (text < end && is_blank(*text))
        text++;
    return text;
}

/* The newline that ends a line whose strings may hold newlines, or `end`. NULL if a string is
 * plainly unclosed: what looks like its closing quote has text after it, so opens another. */
static char *end_past_strings(char *at, const char *end, bool *open)
{
    bool in_fields = false, after_equals = false;
    for (*open = false; at < end; at++) {
        if (*at == '\\' && at + 1 < end && (*open || at[1] != '\n')) {
            at += *open || at[1] != '\\';
            after_equals = false;
        } else if (*open) {
            *open = *at != '"';
            if (!*open && at + 1 < end && !is_blank(at[1]) && at[1] != ',' && at[1] != '\n')
                return NULL;
        } else if (*at == '\n') {
            break;
        } else {
            *open = *at == '"' && after_equals;
            in_fields |= *at == ' ';
            after_equals = in_fields && *at == '=';
        }
    }
    return at;
}

/* Where the line at `text` ends, or NULL if more must be read to know. */
static char *find_end(line_reader *reader, char *text, char *end, line_input input)
{
    char *newline = memchr(text, '\n', (size_t)(end - text));
    if (!newline)
        return input == LINE_ENDED ? end : NULL;
    text = skip_blanks(text, newline);
    if (reader->discarding || *text == '#' || !memchr(text, '"', (size_t)(newline - text)))
        return newline;

    bool open = false, full = end - text > LINE_MAX_BYTES;
    char *limit = full ? text + LINE_MAX_BYTES : end;
    char *found = end_past_strings(text, limit, &open);
    if (!found || (found == limit && (full || (open && input != LINE_FLOWING))))
        return newline;
    if (found < limit || input == LINE_ENDED)
        return found;
    reader->in_string = open;
    return NULL;
}

/* Moves past [text, stop] and returns its first line's number. */
static int consume(line_reader *reader, const char *text, const char *stop)
{
    int first = reader->line;
    size_t next = (size_t)(stop - (const char *)reader->buffer.data) + 1;
    reader->start = next < reader->buffer.size ? next : reader->buffer.size;
    do /* a socket may outlast an int */
        reader->line = reader->line % INT_MAX + 1;
    while ((text = memchr(text, '\n', (size_t)(stop - text))) && text++);
    return first;
}

static line_result refuse_long(int line, filterd_error *error)
{
    filterd_error_set(error, line, "the line is longer than %d bytes", LINE_MAX_BYTES);
    return LINE_BAD;
}

/* Keeps the start of an unfinished line, unless it is too long already. */
static line_result wait_for_end(line_reader *reader, filterd_error *error)
{
    if (!reader->discarding && line_reader_pending(reader) <= LINE_MAX_BYTES)
        return LINE_MORE;
    bool reported = reader->discarding;
    reader->start = reader->buffer.size;
    reader->discarding = true;
    return reported ? LINE_MORE : refuse_long(reader->line, error);
}

static bool parse(line_reader *reader, char *text, char *stop, line_point *point,
                  filterd_error *error)
{
    if (memchr(text, '\0', (size_t)(stop - text)))
        return filterd_fail(error, 0, "the line holds a NUL byte; line protocol is UTF-8 text");
    while (is_blank(stop[-1]))
        stop--;
    *stop = '\0';
    return line_parse(text, reader->unit, &reader->scratch, point, error);
}

line_result line_reader_next(line_reader *reader, line_input input, line_point *point,
                             filterd_error *error)
{
    reader->in_string = false;
    while (reader->start < reader->buffer.size) {
        char *text = (char *)reader->buffer.data + reader->start;
        char *end = (char *)reader->buffer.data + reader->buffer.size;
        if (reader->line == 1 && end - text >= 3 && memcmp(text, BYTE_ORDER_MARK, 3) == 0)
            text += 3;
        char *stop = find_end(reader, text, end, input);
        if (!stop)
            return wait_for_end(reader, error);
        int line = consume(reader, text, stop);
        if (reader->discarding) {
            reader->discarding = false;
            continue;
        }
        if (stop - text > LINE_MAX_BYTES)
            return refuse_long(line, error);
        text = skip_blanks(text, stop);
        if (text == stop || *text == '#')
            continue;
        bool parsed = parse(reader, text, stop, point, error);
        point->line = error->line = line;
        return parsed ? LINE_POINT : LINE_BAD;
    }
    return LINE_MORE;
}

int64_t line_precision(const char *name)
{
    static const struct {
        const char *name;
        int64_t unit;
    } units[] = {{"n", 1},
                 {"ns", 1},
                 {"u", 1000},
                 {"us", 1000},
                 {"ms", 1000000},
                 {"s", DURATION_SECOND},
                 {"m", 60 * DURATION_SECOND},
                 {"h", 3600 * DURATION_SECOND}};
    for (size_t i = 0; i < COUNT_OF(units); i++)
        if (strcmp(name, units[i].name) == 0)
            return units[i].unit;
    return 0;
}
