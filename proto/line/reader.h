/* InfluxDB line protocol, from bytes that arrive in any pieces to points.
 *
 *     measurement[,tag=value...] field=value[,field=value...] [timestamp]
 */
#pragma once

#include "core/base/error.h"

#include <stddef.h>
#include <stdint.h>

/* InfluxDB allows 64 KiB in one string, and a line may have several. */
#define LINE_MAX_BYTES (1 << 20)
#define LINE_MAX_TAGS 256
#define LINE_MAX_FIELDS 4096

typedef struct {
    const char *key, *value;
} line_tag;

typedef struct {
    const char *key;
    bool is_string; /* and then it has no value */
    double value;   /* true is 1 and false is 0 */
} line_field;

/* Names are unescaped. Everything is the reader's, and valid until its next call. */
typedef struct {
    const char *measurement;
    size_t tag_count, field_count;
    const line_tag *tags; /* distinct keys, in strcmp order */
    const line_field *fields;
    bool timed;
    int64_t t; /* nanoseconds */
    int line;  /* from 1 */
} line_point;

typedef enum {
    LINE_POINT,
    LINE_BAD,  /* the error has the line and the cause; reading goes on after that line */
    LINE_MORE, /* no whole line is left */
} line_result;

/* What the caller knows about the bytes still to come. */
typedef enum {
    LINE_FLOWING,
    LINE_STALLED, /* they are overdue: a quote left open at a line's end is a mistake */
    LINE_ENDED,   /* there are none: that too, and the last line needs no newline */
} line_input;

typedef struct line_reader line_reader;

/* A timestamp counts `unit` nanoseconds. */
line_reader *line_reader_new(int64_t unit);
void line_reader_free(line_reader *reader);

/* Copies the bytes. Read until LINE_MORE between pushes, and the reader holds at most
 * LINE_MAX_BYTES and one push. False if memory runs out. */
bool line_reader_push(line_reader *reader, const void *data, size_t size);

/* Passes over comments and empty lines. */
line_result line_reader_next(line_reader *reader, line_input input, line_point *point,
                             filterd_error *error);

/* After LINE_MORE: a string has run past the end of its line, and holds up the lines behind it. */
bool line_reader_in_string(const line_reader *reader);

/* After LINE_MORE: the bytes of the unfinished line, and its number. */
size_t line_reader_pending(const line_reader *reader);
int line_reader_line(const line_reader *reader);

/* The nanoseconds in a `precision` of InfluxDB 1 or 2 (n, ns, u, us, ms, s, m, h); 0 if unknown. */
int64_t line_precision(const char *name);
