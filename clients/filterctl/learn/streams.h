/* The streams that train and eval work on, from files or from the simulator. */
#pragma once

#include "clients/filterctl/input.h"
#include "core/model/model.h"
#include "proto/text/dataset.h"

typedef enum {
    LABELS_NONE,
    LABELS_IF_ANY,
    LABELS_NEEDED /* each state must have a column in some file */
} label_use;

/* Starts as {0}. With labels, a series has a value for each state after the fields. */
typedef struct {
    const char *faults; /* set before reading: a column to put after the labels; or NULL */
    size_t count;
    filterd_series *series;
    size_t dataset_count;
    filterd_dataset *datasets; /* own the series; without them, the series own their arrays */
} stream_set;

/* Each file is a recording by itself, unless the fields are spread over them. */
bool streams_read(stream_set *set, const filterd_spec *spec, const tick_input *input,
                  label_use labels, filterd_error *error);

typedef struct {
    size_t ticks;    /* over all streams */
    double gap;      /* the mean, in the model's time unit */
    double duration; /* of a stream, likewise; 0 for a single stream */
    bool regular;
    uint64_t seed;
} stream_recipe;

/* With the true states as labels. */
bool streams_simulate(stream_set *set, const filterd_model *model, const stream_recipe *recipe,
                      filterd_error *error);

void streams_free(stream_set *set);

/* A --dt flag in the model's time unit; 0 for NULL, and negative if it is no length of time. */
double streams_gap(const char *text, const filterd_spec *spec);
