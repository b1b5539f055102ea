#include "proto/text/merge.h"

#include <math.h>

#include "proto/text/file_fields.h"
#include "proto/text/notes.h"

#define ONE_STREAM "several files are the fields of one stream"

typedef struct {
    const file_fields *fields;
    filterd_recording *recording;
    filterd_row head; /* its next row, unless `taken` */
    bool taken, ended, began;
} part;

typedef struct {
    tick_source source;
    arena *pool;
    filterd_recording_options options; /* without --map, since columns are asked for by header */
    size_t count;
    part *parts;
    bool noted_overlap;
    double values[FILTERD_MAX_WANTED];
} merge;

static bool read_head(part *each, filterd_error *error)
{
    filterd_read result = filterd_recording_next(each->recording, &each->head, error);
    each->taken = false;
    each->ended = result != FILTERD_READ_ROW;
    if (!each->ended && each->head.stream)
        return filterd_fail(error, 0, "%s:%d: a second stream starts, but " ONE_STREAM,
                            each->fields->path, each->head.line);
    return result != FILTERD_READ_FAILED;
}

/* Files that do not overlap mostly have their times in different units or zones. */
static void note_overlap(merge *self, const part *ended)
{
    for (const part *each = self->parts; each < self->parts + self->count; each++) {
        if (each->began || self->noted_overlap)
            continue;
        notes_add(&(notes){.log = self->options.log, .name = ended->fields->path}, 0,
                  "it ends before %s begins; do their times have the same unit and zone?",
                  each->fields->path);
        self->noted_overlap = true;
    }
}

static filterd_read next(tick_source *source, source_row *out, filterd_error *error)
{
    merge *self = (merge *)source;
    const part *first = NULL;
    for (part *each = self->parts; each < self->parts + self->count; each++) {
        if (each->taken && !read_head(each, error))
            return FILTERD_READ_FAILED;
        if (each->ended)
            note_overlap(self, each);
        else if (!first || each->head.t < first->head.t)
            first = each;
    }
    if (!first)
        return FILTERD_READ_END;
    for (size_t i = 0; i < source->width; i++)
        self->values[i] = NAN;
    for (part *each = self->parts; each < self->parts + self->count; each++) {
        each->taken = !each->ended && each->head.t == first->head.t;
        each->began |= each->taken;
        for (size_t i = 0; each->taken && i < each->fields->columns.count; i++)
            self->values[each->fields->field[i]] = each->head.values[i];
    }
    *out =
        (source_row){.row = {.line = first->head.line, .t = first->head.t, .values = self->values},
                     .file = (size_t)(first - self->parts)};
    return FILTERD_READ_ROW;
}

static void refuse(tick_source *source, const source_row *row, const char *cause)
{
    filterd_recording_refuse(((merge *)source)->parts[row->file].recording, row->row.line, cause);
}

static size_t refused(const tick_source *source)
{
    const merge *self = (const merge *)source;
    size_t sum = 0;
    for (size_t k = 0; k < self->count; k++)
        sum += filterd_recording_refused(self->parts[k].recording);
    return sum;
}

static void close_merge(tick_source *source)
{
    merge *self = (merge *)source;
    for (size_t k = 0; k < self->count; k++)
        filterd_recording_close(self->parts[k].recording);
    arena_free(self->pool);
}

tick_source *merge_open(char *const *arguments, size_t count,
                        const filterd_recording_options *options, const filterd_wanted *wanted,
                        filterd_error *error)
{
    arena *pool = arena_new();
    merge *self = arena_alloc(pool, 1, sizeof *self);
    *self = (merge){.source = {next, NULL, refuse, refused, close_merge, .width = wanted->count},
                    .pool = pool,
                    .options = *options,
                    .count = count,
                    .parts = arena_alloc(pool, count, sizeof *self->parts)};
    self->options.map.count = 0;
    const file_fields *files = NULL;
    bool ok = (!options->key || filterd_fail(error, 0, "--key takes one file: " ONE_STREAM)) &&
              (files = file_fields_assign(arguments, count, options, wanted, pool, error));
    for (size_t k = 0; ok && k < count; k++) {
        self->parts[k] = (part){.fields = &files[k], .taken = true};
        ok = (self->parts[k].recording =
                  filterd_recording_open(files[k].path, &self->options, &files[k].columns, error));
        for (size_t i = 0; i < files[k].columns.count; i++)
            self->source.columns[files[k].field[i]] = files[k].columns.names[i];
    }
    if (!ok)
        close_merge(&self->source);
    return ok ? &self->source : NULL;
}
