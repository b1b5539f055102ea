/* A whole recording in memory, stream by stream. */
#pragma once

#include "core/fit/series.h"
#include "proto/text/recording.h"

typedef struct {
    size_t count; /* at least 1, in order of first appearance */
    filterd_series *series;
    size_t rows, refused; /* over all streams */
    size_t width;
    char *columns[FILTERD_MAX_WANTED]; /* as filterd_recording_column gives them */
} filterd_dataset;

/* Arguments as for filterd_recording_open. On failure there is nothing to free. */
bool filterd_dataset_load(const char *path, const filterd_recording_options *options,
                          const filterd_wanted *wanted, filterd_dataset *out, filterd_error *error);
void filterd_dataset_free(filterd_dataset *dataset);
