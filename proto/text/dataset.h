/* All of a source's ticks in memory, stream by stream. */
#pragma once

#include "core/fit/series.h"
#include "proto/text/tick_source.h"

typedef struct {
    size_t count; /* at least 1, in order of first appearance. A stream that starts anew has
                     another, with the same key */
    filterd_series *series;
    size_t width;
    char *columns[FILTERD_MAX_WANTED]; /* as filterd_recording_column gives them */
} filterd_dataset;

/* Reads the source to its end, and closes it. It may be NULL, after a failure to open it.
 * On failure there is nothing to free. */
bool dataset_read(tick_source *source, filterd_dataset *out, filterd_error *error);

/* The same for one file. Arguments as for filterd_recording_open. */
bool filterd_dataset_load(const char *path, const filterd_recording_options *options,
                          const filterd_wanted *wanted, filterd_dataset *out, filterd_error *error);
void filterd_dataset_free(filterd_dataset *dataset);
