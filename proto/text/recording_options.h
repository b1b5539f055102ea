/* What a caller asks of a recording: how the file is laid out, and which values to read. */
#pragma once

#include <stdio.h>

#include "core/base/error.h"
#include "core/model/spec.h"

#define FILTERD_MAX_STRINGS 255
#define FILTERD_MAX_WANTED (FILTERD_MAX_FIELDS + FILTERD_MAX_STATES)

typedef struct {
    size_t count;
    const char *items[FILTERD_MAX_STRINGS];
} filterd_strings;

/* The command line's flags of the same names. Zero finds each thing from the file. Programs
 * allocate this, so its size and the places of its members are fixed. */
typedef struct {
    const char *time, *key, *columns, *time_format, *time_unit, *delimiter, *decimal;
    filterd_strings map;
    const char *zone;
    filterd_strings missing;
    bool one_series, spread;
    FILE *log; /* takes the notes on what was decided, and the refused rows; NULL for silence */
} filterd_recording_options;

/* False if a flag's value is wrong whatever the file. */
bool filterd_recording_options_check(const filterd_recording_options *options,
                                     filterd_error *error);

/* The values to read, by name. Starts as {0}; left empty, it takes every column of
 * numbers but for counters, ids and other times. */
typedef struct {
    size_t count;
    const char *names[FILTERD_MAX_WANTED]; /* borrowed */
    bool optional[FILTERD_MAX_WANTED];     /* without a column it is NaN, not an error */
} filterd_wanted;

void filterd_wanted_add(filterd_wanted *wanted, const char *name, bool optional);

/* Adds a model's fields, in order; those with `defaults` are optional. */
void filterd_wanted_add_fields(filterd_wanted *wanted, const filterd_spec *spec);
