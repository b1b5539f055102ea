/* CSV syntax (RFC 4180, with any line ends and delimiter): rows of cells in, cells out. */
#pragma once

#include "core/base/bytes.h"
#include "proto/text/json_rows.h"

#define CSV_MAX_ROW (4 << 20)   /* bytes; past it, a quote was surely left open */
#define CSV_MAX_HELD (64 << 20) /* bytes of a pipe that can be read twice */

typedef struct csv_reader csv_reader;

typedef struct csv_row {
    int line; /* where it starts */
    size_t count;
    char **cells;      /* the caller may change their text; a NUL inside one reads as '?' */
    const char *fault; /* why it cannot be read at all; or NULL */
} csv_row;

/* From a descriptor, which it takes over, or from a copy of bytes. A file, but not a pipe, may be
 * gzip. A byte-order mark is skipped. */
csv_reader *csv_reader_new(int fd);
csv_reader *csv_reader_from(const void *data, size_t size);
void csv_reader_free(csv_reader *reader);

/* Starts again from the top, with this delimiter; ' ' stands for any run of spaces. A pipe can do
 * so until a start that is `last`. */
void csv_reader_start(csv_reader *reader, char delimiter, bool last);

/* From now on each line is a JSON object, which `rows` turns into a row. It borrows that. */
void csv_reader_take_json(csv_reader *reader, json_rows *rows);

/* Before the first start: reads further ahead, but waits only briefly for a pipe that has brought
 * something. Gives all complete lines so far, which stay the reader's; *ended says if that is all.
 */
bool csv_reader_peek(csv_reader *reader, const char **text, size_t *size, bool *ended,
                     filterd_error *error);

/* The next row that is not an empty line, valid until the next call; at the end its count is 0. */
bool csv_reader_next(csv_reader *reader, csv_row *row, filterd_error *error);

bool csv_reader_is_pipe(const csv_reader *reader);

/* How much of a file, which is no pipe, has been given out. */
int csv_reader_percent(const csv_reader *reader);

/* False if the next row may have to wait for a pipe's writer. */
bool csv_reader_ready(csv_reader *reader);

/* Appends text as a cell: quoted if need be, and behind an apostrophe if a spreadsheet would take
 * it for a formula. csv_text_of() undoes the apostrophe. */
void csv_append_text(filterd_bytes *out, const char *text);
const char *csv_text_of(const char *cell);

/* Appends a number that reads back as the same bits, or nothing for NaN. */
void csv_append_number(filterd_bytes *out, double value);
