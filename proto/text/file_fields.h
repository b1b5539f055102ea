/* Which of several files gives which field. The first of these that applies decides:
 *
 *     1. An argument FIELD=FILE.
 *     2. A column with the field's name, or with the name that --map gives to that field alone.
 *     3. A file with the field's name, such as aapl.csv for `aapl`.
 *     4. The order: the files that are left give the fields that are left and have no default.
 *
 * By 1, 3 and 4 a file gives one field: from the column of that name, or else from its only column
 * of measurements. */
#pragma once

#include "core/base/arena.h"
#include "proto/text/recording.h"

typedef struct {
    const char *path;
    filterd_wanted columns;           /* by their headers */
    size_t field[FILTERD_MAX_WANTED]; /* of each of them, as a place among the wanted */
} file_fields;

/* One for each argument, from the pool; NULL on failure. Files are opened several times, so none
 * may be a pipe. */
file_fields *file_fields_assign(char *const *arguments, size_t count,
                                const filterd_recording_options *options,
                                const filterd_wanted *wanted, arena *pool, filterd_error *error);

/* Whether the arguments are parts of one stream, and not recordings by themselves: one names a
 * field, or there are several and no two have all the fields. */
bool file_fields_are_spread(char *const *arguments, size_t count,
                            const filterd_recording_options *options, const filterd_wanted *wanted);
