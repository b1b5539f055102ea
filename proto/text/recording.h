/* Ticks from a CSV file as its owner saved it, a row at a time, in bounded memory. */
#pragma once

#include <stdio.h>

#include "core/base/error.h"
#include "core/model/spec.h"

#define FILTERD_MAX_STRINGS FILTERD_MAX_FIELDS
#define FILTERD_MAX_WANTED (FILTERD_MAX_FIELDS + FILTERD_MAX_STATES)

typedef struct {
    size_t count;
    const char *items[FILTERD_MAX_STRINGS];
} filterd_strings;

/* The command line's flags of the same names. Zero finds each thing from the file. */
typedef struct {
    const char *time, *key, *columns, *time_format, *time_unit, *delimiter, *decimal;
    filterd_strings map, missing;
    FILE *log; /* takes a line for each refused row and each assumption; NULL for silence */
} filterd_recording_options;

/* False if a flag's value is wrong whatever the file. */
bool filterd_recording_options_check(const filterd_recording_options *options,
                                     filterd_error *error);

/* The values to read, by name. Starts as {0}; left empty, it takes every numeric column. */
typedef struct {
    size_t count;
    const char *names[FILTERD_MAX_WANTED]; /* borrowed */
    bool optional[FILTERD_MAX_WANTED];     /* without a column it is NaN, not an error */
} filterd_wanted;

void filterd_wanted_add(filterd_wanted *wanted, const char *name, bool optional);

/* Adds a model's fields, in order; those with `defaults` are optional. */
void filterd_wanted_add_fields(filterd_wanted *wanted, const filterd_spec *spec);

typedef struct filterd_recording filterd_recording;

/* Its pointers are valid until the next row is read. */
typedef struct {
    int line;
    const char *key;      /* the --key cell, escaped to be part of a stream's name; or NULL */
    size_t stream;        /* the key's number: 0, 1, ... in order of first appearance */
    int64_t t;            /* nanoseconds since 1970 */
    const double *values; /* as wanted; NaN is missing */
} filterd_row;

typedef enum {
    FILTERD_READ_ROW,
    FILTERD_READ_END,
    FILTERD_READ_FAILED
} filterd_read;

/* "-" is standard input. Borrows all its arguments. Errors begin with the file and line. */
filterd_recording *filterd_recording_open(const char *path,
                                          const filterd_recording_options *options,
                                          const filterd_wanted *wanted, filterd_error *error);
void filterd_recording_close(filterd_recording *recording);

/* The next readable row; others are logged and counted. A file without any fails at its end. */
filterd_read filterd_recording_next(filterd_recording *recording, filterd_row *row,
                                    filterd_error *error);

/* False if the next row may have to wait for a pipe's writer: the time to flush a batch. */
bool filterd_recording_ready(filterd_recording *recording);

/* Logs and counts a row that the caller refuses, like those that the reader does. */
void filterd_recording_refuse(filterd_recording *recording, int line, const char *cause);
size_t filterd_recording_refused(const filterd_recording *recording);

/* How many values a row has, and the header of each one's column: NULL where it has none. */
size_t filterd_recording_width(const filterd_recording *recording);
const char *filterd_recording_column(const filterd_recording *recording, size_t value);

/* The key of a stream that a row has named; lives as long as the recording. */
const char *filterd_recording_key(const filterd_recording *recording, size_t stream);
