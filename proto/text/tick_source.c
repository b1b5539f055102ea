#include "proto/text/tick_source.h"

#include <stdlib.h>

#include "core/base/memory.h"

typedef struct {
    tick_source source;
    filterd_recording *recording;
} file_source;

static filterd_recording *recording_of(const tick_source *self)
{
    return ((const file_source *)self)->recording;
}

static filterd_read next(tick_source *self, source_row *out, filterd_error *error)
{
    *out = (source_row){0};
    return filterd_recording_next(recording_of(self), &out->row, error);
}

static bool ready(tick_source *self)
{
    return filterd_recording_ready(recording_of(self));
}

static void refuse(tick_source *self, const source_row *row, const char *cause)
{
    filterd_recording_refuse(recording_of(self), row->row.line, cause);
}

static size_t refused(const tick_source *self)
{
    return filterd_recording_refused(recording_of(self));
}

static void close_file(tick_source *self)
{
    filterd_recording_close(recording_of(self));
    free(self);
}

tick_source *tick_source_file(const char *path, const filterd_recording_options *options,
                              const filterd_wanted *wanted, filterd_error *error)
{
    filterd_recording *recording = filterd_recording_open(path, options, wanted, error);
    if (!recording)
        return NULL;
    file_source *self = memory_new(1, sizeof *self);
    self->recording = recording;
    self->source = (tick_source){next,    ready,      refuse,
                                 refused, close_file, .width = filterd_recording_width(recording)};
    for (size_t i = 0; i < self->source.width; i++)
        self->source.columns[i] = filterd_recording_column(recording, i);
    return &self->source;
}
