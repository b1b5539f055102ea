/* Which columns of a table hold the values: those that the caller names, or all measurements. */
#pragma once

#include "proto/text/number_column.h"

typedef struct {
    size_t count;
    number_column items[FILTERD_MAX_WANTED]; /* with TABLE_NONE for an optional field without one */
    bool lenient[FILTERD_MAX_WANTED];        /* taken only in case it holds numbers further down */
    const char *left_out; /* the columns that were not taken, each with its reason; or NULL */
} value_columns;

/* The header that a field is read from: its own name, unless --map gives another. */
const char *value_column_name(const filterd_recording_options *options, const char *field);

/* Finds the wanted fields' columns, and marks them as taken. */
bool value_columns_find(value_columns *values, const table *found, const filterd_wanted *wanted,
                        const filterd_recording_options *options, bool *taken,
                        filterd_error *error);

/* Takes every column of numbers that is not `taken`, but for counters, ids and other times. */
bool value_columns_take_all(value_columns *values, const table *found,
                            const filterd_recording_options *options, const bool *taken,
                            filterd_error *error);

/* False if a --map is for none of the wanted fields. */
bool value_columns_check_maps(const filterd_recording_options *options,
                              const filterd_wanted *wanted, filterd_error *error);
