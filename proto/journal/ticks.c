/* The journal is read twice: a survey finds its streams, models and reverts, and then the ticks of
 * the chosen streams are given out. */
#include "proto/journal/ticks.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <uthash.h>
#include <utlist.h>

#include "core/base/arena.h"
#include "proto/journal/reader.h"
#include "proto/journal/small_files.h"
#include "proto/model/spec_yaml.h"
#include "proto/rpc/names.h"
#include "proto/text/cell.h"
#include "proto/text/notes.h"
#include "proto/text/timestamp.h"
#include "proto/text/value_columns.h"

#define NONE SIZE_MAX
#define NAMED_REFUSALS 10

/* One version of a model that took ticks. */
typedef struct version {
    char hash[FILTERD_HASH_SIZE];
    size_t fields;                    /* 0 if its file is lost */
    const char *names;                /* of the fields, for messages */
    const char *lacks;                /* a wanted field that it must have and has not; or NULL */
    size_t place[FILTERD_MAX_WANTED]; /* of each wanted value among its fields, or NONE */
    struct version *next;
} version;

/* All versions of one name. */
typedef struct family {
    const char *name;
    const version *latest;
    bool fits; /* some version has the wanted fields */
    bool chosen;
    struct family *next;
} family;

/* What named_stream_revert did to a stream's records from `since` to `until`: of those after
 * `kept`, it took back the ticks later than t, and it dated all others back by `shift`. */
typedef struct revert {
    uint64_t since, kept, until, shift;
    int64_t t;
    struct revert *next;
} revert;

typedef struct {
    const char *name;
    family *family;
    version *version; /* as the block in hand names it */

    /* During the survey: the records of its last reset or removal and of the state that is kept
     * (0 for none), and its newest time now and in that state. */
    uint64_t begun, kept;
    int64_t newest, kept_newest;

    revert *reverts;
    size_t number; /* NONE until one of its ticks is given out */
    source_break pending;
    UT_hash_handle hh;
} known_stream;

typedef struct {
    tick_source source;
    journal_selection selection;
    const filterd_recording_options *options;
    const filterd_wanted *wanted;
    notes log;
    arena *pool;
    version *versions;
    family *families;
    known_stream *streams;
    bool surveyed, whole_names;

    journal_reader reader;
    uint64_t end, records; /* the position to stop at; how many have been read */
    journal_decoder decoder;
    filterd_bytes numbered; /* known_stream *, by number in the block; NULL if passed over */

    filterd_bytes given; /* known_stream *, by a row's `stream` */
    size_t refused;
    double values[FILTERD_MAX_WANTED];
} journal_ticks;

static void place_fields(journal_ticks *self, version *added, const filterd_texts *fields)
{
    added->fields = fields->count;
    for (size_t j = 0; j < fields->count; j++)
        added->names = arena_printf(self->pool, "%s%s%s", j ? added->names : "", j ? ", " : "",
                                    fields->items[j].text);
    for (size_t i = 0; i < self->wanted->count; i++) {
        const char *field = self->wanted->names[i], *name = value_column_name(self->options, field);
        int best = 0;
        added->place[i] = NONE;
        for (size_t j = 0; j < fields->count; j++) {
            int match = cell_name_match(fields->items[j].text, name);
            added->place[i] = match > best ? j : added->place[i];
            best = match > best ? match : best;
        }
        if (!best && !added->lacks && (!self->wanted->optional[i] || name != field))
            added->lacks = field;
    }
}

static version *find_version(journal_ticks *self, const char *hash, filterd_error *error)
{
    for (version *known = self->versions; known; known = known->next)
        if (!strcmp(known->hash, hash))
            return known;
    version *added = arena_alloc(self->pool, 1, sizeof *added);
    memcpy(added->hash, hash, sizeof added->hash);
    LL_PREPEND(self->versions, added);
    filterd_source source;
    journal_status status = journal_model_read(self->selection.dir, hash, &source, error);
    if (status == JOURNAL_END)
        notes_add(&self->log, 0, "%s", error->message);
    if (status != JOURNAL_OK)
        return status == JOURNAL_END ? added : NULL;
    const filterd_bytes *yaml = &source.parts[FILTERD_PART_YAML];
    filterd_spec *spec = filterd_spec_read(yaml->data, yaml->size, error);
    if (spec)
        place_fields(self, added, &spec->fields);
    else
        filterd_error_locate(error, journal_model_path(self->selection.dir, hash).text);
    filterd_spec_release(spec);
    filterd_source_free(&source);
    return spec ? added : NULL;
}

static known_stream *add_stream(journal_ticks *self, const char *name)
{
    known_stream *added = arena_alloc(self->pool, 1, sizeof *added);
    *added =
        (known_stream){.name = arena_strdup(self->pool, name), .newest = INT64_MIN, .number = NONE};
    HASH_ADD_KEYPTR(hh, self->streams, added->name, strlen(name), added);
    const char *model = arena_printf(self->pool, "%.*s", (int)strcspn(name, "."), name);
    for (added->family = self->families; added->family; added->family = added->family->next)
        if (!strcmp(added->family->name, model))
            return added;
    added->family = arena_alloc(self->pool, 1, sizeof *added->family);
    added->family->name = model;
    LL_APPEND(self->families, added->family);
    return added;
}

static bool number_stream(journal_ticks *self, const stream_record *record, filterd_error *error)
{
    known_stream *stream = NULL;
    HASH_FIND_STR(self->streams, record->name, stream);
    if (!stream && (!self->selection.pattern || names_match(self->selection.pattern, record->name)))
        stream = add_stream(self, record->name);
    if (stream && !(stream->version = find_version(self, record->hash, error)))
        return false;
    if (stream && stream->version->fields) {
        stream->family->latest = stream->version;
        stream->family->fits |= !stream->version->lacks;
    }
    filterd_bytes_append(&self->numbered, &stream, sizeof(known_stream *));
    return !self->numbered.failed || filterd_fail(error, 0, "out of memory");
}

static filterd_read next_block(journal_ticks *self, filterd_error *error)
{
    journal_block block;
    journal_status status = self->reader.position < self->end
                                ? journal_reader_next(&self->reader, &block, error)
                                : JOURNAL_END;
    if (status != JOURNAL_OK)
        return status == JOURNAL_END ? FILTERD_READ_END : FILTERD_READ_FAILED;
    bool wanted = journal_block_end(&block) > self->selection.from;
    if (wanted && block.kind == JOURNAL_BLOCK_GAP && !self->surveyed)
        notes_add(&self->log, 0,
                  "the ticks at positions %" PRIu64 " to %" PRIu64 " were lost to damage",
                  block.position, journal_block_end(&block));
    block.size = wanted && block.kind == JOURNAL_BLOCK_RECORDS ? block.size : 0;
    journal_decoder_begin(&self->decoder, &block);
    self->numbered.size = 0;
    return FILTERD_READ_ROW;
}

/* The next tick or change of a stream that matches the pattern. */
static filterd_read next_record(journal_ticks *self, stream_record *record, known_stream **stream,
                                filterd_error *error)
{
    filterd_read result = FILTERD_READ_ROW;
    for (*stream = NULL; !*stream && result == FILTERD_READ_ROW;) {
        if (!journal_decode(&self->decoder, record)) {
            if (self->decoder.in.failed)
                filterd_error_set(error, 0, "%s: a record before position %" PRIu64 " is malformed",
                                  self->selection.dir, self->reader.position);
            result = self->decoder.in.failed ? FILTERD_READ_FAILED : next_block(self, error);
        } else if (record->kind == STREAM_NAMED) {
            result = number_stream(self, record, error) ? result : FILTERD_READ_FAILED;
        } else if (record->kind != STREAM_ALARM) {
            *stream = ((known_stream **)self->numbered.data)[record->stream];
        }
    }
    self->records++;
    return result;
}

static void follow_record(journal_ticks *self, known_stream *stream, const stream_record *record)
{
    if (record->kind == STREAM_TICK) {
        stream->newest = record->t > stream->newest ? record->t : stream->newest;
        return;
    }
    if (record->kind == STREAM_RESET || record->kind == STREAM_REMOVAL) {
        stream->begun = self->records;
        stream->newest = INT64_MIN;
    }
    if (record->kind == STREAM_REVERT) {
        int64_t left = stream->kept ? stream->kept_newest : stream->newest;
        revert *added = arena_alloc(self->pool, 1, sizeof *added);
        *added = (revert){.since = stream->begun,
                          .kept = stream->kept ? stream->kept : self->records,
                          .until = self->records,
                          .shift = left > record->t ? (uint64_t)left - (uint64_t)record->t : 0,
                          .t = record->t};
        LL_APPEND(stream->reverts, added);
        stream->newest = stream->newest < record->t ? stream->newest : record->t;
    }
    stream->kept = record->kind == STREAM_KEEP ? self->records : 0;
    stream->kept_newest = stream->newest;
}

static bool survey(journal_ticks *self, filterd_error *error)
{
    const journal_selection *selection = &self->selection;
    journal_listing segments = {0};
    uint64_t synced;
    bool listed = journal_synced_read(selection->dir, &synced, error) == JOURNAL_OK &&
                  journal_list(selection->dir, JOURNAL_SEGMENTS, &segments, error);
    uint64_t start = segments.count ? segments.items[0] : 0;
    for (size_t i = 1; i < segments.count && segments.items[i] <= selection->from; i++)
        start = segments.items[i];
    free(segments.items);
    if (!listed)
        return false;
    if (start > selection->from)
        notes_add(&self->log, 0, "the ticks before cursor %" PRIu64 " are no longer kept", start);

    self->reader = journal_reader_open(selection->dir, start, synced);
    stream_record record;
    known_stream *stream;
    filterd_read result;
    while ((result = next_record(self, &record, &stream, error)) == FILTERD_READ_ROW)
        follow_record(self, stream, &record);
    self->end = self->reader.position;
    bool whole = result == FILTERD_READ_END &&
                 journal_reader_check_end(&self->reader, selection->from, error);
    self->reader.position = start;
    self->records = 0;
    self->surveyed = true;
    return whole;
}

static bool choose(journal_ticks *self, filterd_error *error)
{
    const journal_selection *selection = &self->selection;
    const family *namesake = NULL, *fitting = NULL, *other = NULL;
    for (const family *each = self->families; each; each = each->next)
        if (!selection->pattern && each->latest && !strcmp(each->name, selection->model))
            namesake = each;
    for (family *each = self->families; each; each = each->next) {
        if (!each->latest || (namesake && each != namesake))
            continue;
        each->chosen = each->fits;
        if (each->fits && fitting && !selection->pattern)
            return filterd_fail(error, 0,
                                "%s has ticks of both `%s` and `%s` with these fields; choose "
                                "with --streams '%s.>'",
                                selection->dir, fitting->name, each->name, fitting->name);
        self->whole_names |= each->fits && fitting;
        fitting = each->fits ? each : fitting;
        other = each->fits ? other : each;
    }
    if (other && (!fitting || selection->pattern))
        return filterd_fail(error, 0,
                            "%s: the ticks of `%s` have no field '%s'; --map %s=FIELD reads it "
                            "from one of %s, and --streams picks other streams",
                            selection->dir, other->name,
                            value_column_name(self->options, other->latest->lacks),
                            other->latest->lacks, other->latest->names);
    if (!fitting)
        return filterd_fail(error, 0, "%s has no ticks%s", selection->dir,
                            selection->pattern || selection->from ? " that match" : "");
    if (!selection->pattern && !namesake)
        notes_add(&self->log, 0, "taking the streams of `%s`", fitting->name);
    for (size_t i = 0; i < self->wanted->count; i++)
        self->source.columns[i] = fitting->latest->place[i] == NONE ? NULL : self->wanted->names[i];
    return true;
}

/* Applies the reverts to come to the tick in hand. False if one takes it back. */
static bool settle_time(const journal_ticks *self, known_stream *stream, int64_t *t)
{
    while (stream->reverts && stream->reverts->until < self->records)
        stream->reverts = stream->reverts->next;
    for (const revert *each = stream->reverts; each && each->since < self->records;
         each = each->next) {
        if (each->kept<self->records && * t> each->t)
            return false;
        *t = (int64_t)((uint64_t)*t - each->shift);
    }
    return true;
}

static size_t given_count(const journal_ticks *self)
{
    return self->given.size / sizeof(known_stream *);
}

static void make_row(journal_ticks *self, known_stream *stream, const stream_record *tick,
                     source_row *out)
{
    version *under = stream->version;
    if (under->lacks && under->names)
        notes_add(&self->log, 0, "`%s` is missing while %s had the fields %s", under->lacks,
                  stream->family->name, under->names);
    under->names = NULL;
    for (size_t i = 0; i < self->wanted->count; i++) {
        self->values[i] = NAN;
        if (under->place[i] != NONE)
            memcpy(&self->values[i], (const char *)tick->values + under->place[i] * sizeof(double),
                   sizeof(double));
    }
    if (stream->number == NONE) {
        stream->number = given_count(self);
        stream->pending = SOURCE_GOES_ON;
        filterd_bytes_append(&self->given, &stream, sizeof(known_stream *));
    }
    const char *dot = strchr(stream->name, '.');
    *out = (source_row){.row = {.key = self->whole_names || !dot ? stream->name : dot + 1,
                                .stream = stream->number,
                                .t = tick->t,
                                .values = self->values},
                        .before = stream->pending};
    stream->pending = SOURCE_GOES_ON;
}

static filterd_read next(tick_source *source, source_row *out, filterd_error *error)
{
    journal_ticks *self = (journal_ticks *)source;
    stream_record record;
    known_stream *stream;
    filterd_read result;
    while ((result = next_record(self, &record, &stream, error)) == FILTERD_READ_ROW) {
        if (record.kind == STREAM_REMOVAL)
            stream->pending = SOURCE_REMOVED;
        if (record.kind == STREAM_RESET && !stream->pending)
            stream->pending = SOURCE_RESET;
        if (record.kind != STREAM_TICK || !stream->family->chosen ||
            record.fields != stream->version->fields || !settle_time(self, stream, &record.t))
            continue;
        make_row(self, stream, &record, out);
        if (!self->given.failed)
            return FILTERD_READ_ROW;
        filterd_error_set(error, 0, "out of memory");
        return FILTERD_READ_FAILED;
    }
    if (result == FILTERD_READ_END && !given_count(self))
        filterd_error_set(error, 0, "%s has no ticks that match", self->selection.dir);
    return given_count(self) ? result : FILTERD_READ_FAILED;
}

static void refuse(tick_source *source, const source_row *row, const char *cause)
{
    journal_ticks *self = (journal_ticks *)source;
    char time[TIMESTAMP_SIZE];
    if (++self->refused <= NAMED_REFUSALS && self->log.log)
        fprintf(self->log.log, "%s: refused: %s at %s: %s\n", self->selection.dir,
                ((known_stream **)self->given.data)[row->row.stream]->name,
                timestamp_format_iso(row->row.t, time), cause);
}

static size_t refused(const tick_source *source)
{
    return ((const journal_ticks *)source)->refused;
}

static void close_ticks(tick_source *source)
{
    journal_ticks *self = (journal_ticks *)source;
    if (self->refused > NAMED_REFUSALS)
        notes_add(&self->log, 0, "%zu more ticks were refused", self->refused - NAMED_REFUSALS);
    HASH_CLEAR(hh, self->streams);
    journal_reader_close(&self->reader);
    journal_decoder_free(&self->decoder);
    filterd_bytes_free(&self->numbered);
    filterd_bytes_free(&self->given);
    arena_free(self->pool);
}

tick_source *journal_ticks_open(const journal_selection *selection,
                                const filterd_recording_options *options,
                                const filterd_wanted *wanted, filterd_error *error)
{
    arena *pool = arena_new();
    journal_ticks *self = arena_alloc(pool, 1, sizeof *self);
    *self = (journal_ticks){
        .source = {next, NULL, refuse, refused, close_ticks, .width = wanted->count},
        .selection = *selection,
        .options = options,
        .wanted = wanted,
        .log = {.log = options->log, .name = selection->dir},
        .pool = pool,
        .reader = journal_reader_open(selection->dir, 0, 0),
        .end = UINT64_MAX};
    if (value_columns_check_maps(options, wanted, error) && survey(self, error) &&
        choose(self, error))
        return &self->source;
    close_ticks(&self->source);
    return NULL;
}
