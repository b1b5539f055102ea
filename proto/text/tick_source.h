/* The ticks that `run`, `fit` and `eval` work on, wherever they lie: in a recording, in several
 * (merge.h), or in a daemon's journal (proto/journal/ticks.h). */
#pragma once

#include "proto/text/recording.h"

/* What happened to a row's stream since its row before. */
typedef enum {
    SOURCE_GOES_ON,
    SOURCE_RESET,   /* it starts from the prior, as after filterd_stream_reset */
    SOURCE_REMOVED, /* it expired, and this is a new stream of the same key */
} source_break;

typedef struct {
    filterd_row row; /* its line is 0 in a journal */
    size_t file;     /* that the line is in */
    source_break before;
} source_row;

typedef struct tick_source tick_source;

/* As the functions of recording.h. Each kind of source begins with this struct. */
struct tick_source {
    filterd_read (*next)(tick_source *self, source_row *out, filterd_error *error);
    bool (*ready)(tick_source *self); /* NULL if it never waits */
    void (*refuse)(tick_source *self, const source_row *row, const char *cause);
    size_t (*refused)(const tick_source *self);
    void (*close)(tick_source *self);
    size_t width;
    const char *columns[FILTERD_MAX_WANTED]; /* that each value is read from; NULL for none */
};

/* One recording. Arguments as for filterd_recording_open. */
tick_source *tick_source_file(const char *path, const filterd_recording_options *options,
                              const filterd_wanted *wanted, filterd_error *error);
