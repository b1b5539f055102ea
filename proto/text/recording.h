/* Ticks from a CSV file as its owner saved it, a row at a time. Memory is bounded: only a file that
 * is newest first, or is read with `spread`, is held whole, and that up to a limit. */
#pragma once

#include "proto/text/recording_options.h"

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

/* Logs the refused rows that have not been named yet. */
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

/* Whether the file is newest first, so that its rows come from the last line up. */
bool filterd_recording_reversed(const filterd_recording *recording);

/* Whether it is JSON lines that each name their stream. A row's key is then that stream's. */
bool filterd_recording_names_streams(const filterd_recording *recording);

/* The key of a stream that a row has named; lives as long as the recording. */
const char *filterd_recording_key(const filterd_recording *recording, size_t stream);
