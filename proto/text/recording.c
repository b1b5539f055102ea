#include "proto/text/recording.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <search.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/base/duration.h"
#include "core/base/memory.h"
#include "core/base/progress.h"
#include "proto/text/layout.h"
#include "proto/text/row_order.h"
#include "proto/text/timeline.h"
#include "proto/text/timestamp.h"

#define MAX_KEYS 10000000
#define MAX_HELD ((size_t)2 << 30) /* bytes: 38 million rows of one value */
#define LEAST_REPEATS 5            /* of a time, to suggest a coarse clock */
#define UNNUMBERED SIZE_MAX

/* The rows of one key. */
typedef struct {
    const char *key; /* NULL without --key */
    size_t number;   /* UNNUMBERED until one of its rows has been given out */
    timeline times;
    uint64_t least_step;    /* between two of its times; 0 if they are all the same */
    struct parsed_row *run; /* while spreading: a row of the latest time */
} series;

typedef struct parsed_row {
    int line;
    uint32_t place, run_length; /* among the rows of its series that share its time */
    series *owner;
    written_time time; /* once it has been placed, t is UTC */
    double values[];
} parsed_row;

typedef enum {
    STEP_ROW,
    STEP_SKIPPED,
    STEP_END,
    STEP_FAILED
} step;

struct filterd_recording {
    csv_reader *reader;
    recording_layout layout;
    notes log;
    series_watch watch;
    size_t parsed, tables; /* readable rows; headers that came again */

    series only; /* without --key */
    void *key_tree;
    size_t key_count, stream_count;
    series **streams; /* by number */

    size_t row_size;
    parsed_row *buffers[2]; /* the caller's row and the next, in turn */
    bool holding;           /* all rows are read before the first is given out */
    filterd_bytes held;
    size_t held_given;

    step ahead; /* what comes next, if that is known; else STEP_SKIPPED */
    const parsed_row *ahead_row;
    filterd_error error;

    size_t rows, repeats; /* placed; at the time of the row before */
    int64_t earliest, latest;
    bool noted_unit, noted_midnight, noted_end;
};

filterd_recording *filterd_recording_open(const char *path,
                                          const filterd_recording_options *options,
                                          const filterd_wanted *wanted, filterd_error *error)
{
    filterd_recording *recording = memory_new(1, sizeof *recording);
    recording_layout *layout = &recording->layout;
    bool standard_input = strcmp(path, "-") == 0;
    recording->log = (notes){.log = options->log, .name = standard_input ? "standard input" : path};
    int fd = standard_input ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    filterd_error *cause = &recording->error;
    if (fd < 0)
        filterd_error_set(cause, 0, "%s", strerror(errno));
    else
        recording->reader = csv_reader_new(fd);
    if (fd < 0 ||
        !layout_find(layout, recording->reader, options, wanted, &recording->log, cause)) {
        filterd_error_locate(cause, recording->log.name);
        filterd_error_set(error, cause->line, "%s", cause->message);
        filterd_recording_close(recording);
        return NULL;
    }
    recording->watch = series_watch_new(&layout->found, layout->taken, !layout->time.clock_only);
    recording->only.number = UNNUMBERED;
    recording->row_size = sizeof(parsed_row) + layout->values.count * sizeof(double);
    for (size_t i = 0; i < COUNT_OF(recording->buffers); i++)
        recording->buffers[i] = arena_alloc(layout->found.pool, 1, recording->row_size);
    recording->holding = layout->newest_first || options->spread;
    recording->ahead = STEP_SKIPPED;
    return recording;
}

static void keep_series(void *each)
{
    (void)each; /* it lies in the table's pool */
}

void filterd_recording_close(filterd_recording *recording)
{
    if (!recording)
        return;
    notes_finish(&recording->log);
    tdestroy(recording->key_tree, keep_series);
    free(recording->streams);
    filterd_bytes_free(&recording->held);
    csv_reader_free(recording->reader);
    table_free(&recording->layout.found);
    free(recording);
}

static int compare_keys(const void *a, const void *b)
{
    return strcmp(((const series *)a)->key, ((const series *)b)->key);
}

/* NULL, with the error set, if the row has no valid key. */
static series *find_series(filterd_recording *recording, const csv_row *cells)
{
    const recording_layout *layout = &recording->layout;
    char key[CELL_KEY_SIZE];
    if (!layout->options->key)
        return &recording->only;
    if (layout->key_column == TABLE_NONE) {
        snprintf(key, sizeof key, "%zu", recording->tables + 1);
    } else if (layout->names_streams) {
        const char *own = cells->cells[layout->key_column];
        if (!*own || snprintf(key, sizeof key, "%s", own) >= (int)sizeof key) {
            filterd_error_set(&recording->error, 0, "the line's stream is missing, or too long");
            return NULL;
        }
    } else if (!cell_key(cells->cells[layout->key_column], key)) {
        filterd_error_set(&recording->error, 0, "the key must have 1 to %d bytes", CELL_MAX_KEY);
        return NULL;
    }
    series **known = tfind(&(series){.key = key}, &recording->key_tree, compare_keys);
    if (!known && recording->key_count < MAX_KEYS) {
        series *added = arena_alloc(layout->found.pool, 1, sizeof *added);
        *added = (series){.key = arena_strdup(layout->found.pool, key), .number = UNNUMBERED};
        known = tsearch(added, &recording->key_tree, compare_keys);
        recording->key_count++;
    }
    if (!known)
        filterd_error_set(&recording->error, 0, "there is no room for over %d keys", MAX_KEYS);
    return known ? *known : NULL;
}

static step pass_stray_row(filterd_recording *recording, const csv_row *cells)
{
    layout_stray kind = layout_classify(&recording->layout, cells);
    if (kind == LAYOUT_OTHER_HEADER) {
        filterd_error_set(&recording->error, cells->line,
                          "a second table starts, with other columns; save each as its own file");
        return STEP_FAILED;
    }
    if (kind == LAYOUT_BAD_ROW)
        notes_refuse(&recording->log, cells->line, recording->error.message);
    if (kind == LAYOUT_SAME_HEADER) {
        recording->tables++;
        recording->watch.new_header = cells->line;
    }
    return STEP_SKIPPED;
}

/* Reads one row of the file. */
static step parse_next(filterd_recording *recording, parsed_row *row)
{
    recording_layout *layout = &recording->layout;
    filterd_error *error = &recording->error;
    csv_row cells;
    if (!csv_reader_next(recording->reader, &cells, error))
        return STEP_FAILED;
    if (!cells.count)
        return STEP_END;
    if (csv_reader_is_pipe(recording->reader))
        PROGRESS("line %d", cells.line);
    else
        PROGRESS("line %d, %d%%", cells.line, csv_reader_percent(recording->reader));
    if (cells.fault)
        notes_refuse(&recording->log, cells.line, cells.fault);
    if (cells.line < layout->found.rows[0].line || !table_trim_row(&cells))
        return STEP_SKIPPED;
    if (!layout_read_row(layout, &cells, recording->parsed, &row->time, row->values, error) ||
        !(row->owner = find_series(recording, &cells)))
        return pass_stray_row(recording, &cells);
    row->line = cells.line;
    recording->parsed++;
    if (row->time.other_unit && !recording->noted_unit)
        notes_add(&recording->log, row->line,
                  "the time changes its unit, and each is read in its own");
    recording->noted_unit |= row->time.other_unit;
    bool watched = !layout->options->key && !layout->options->one_series &&
                   !isnan(row->values[layout->fullest]);
    return !watched || series_watch_row(&recording->watch, &cells, row->time.t, error)
               ? STEP_ROW
               : STEP_FAILED;
}

/* Gives a row its time in UTC. Rows come here oldest first. */
static step place(filterd_recording *recording, parsed_row *row)
{
    series *owner = row->owner;
    int64_t t;
    timeline_outcome outcome = timeline_place(
        &owner->times, row->time, recording->layout.time.clock_only, &t, &recording->error);
    if (outcome == TIMELINE_STOPPED) {
        recording->error.line = row->line;
        return STEP_FAILED;
    }
    if (outcome == TIMELINE_REFUSED) {
        notes_refuse(&recording->log, row->line, recording->error.message);
        return STEP_SKIPPED;
    }
    if (outcome == TIMELINE_NEXT_DAY && !recording->noted_midnight)
        notes_add(&recording->log, row->line, "the time passes midnight, and the day rolls over");
    recording->noted_midnight |= outcome == TIMELINE_NEXT_DAY;
    row->time.t = t;
    recording->repeats += outcome == TIMELINE_REPEATED;
    recording->earliest = !recording->rows || t < recording->earliest ? t : recording->earliest;
    recording->latest = !recording->rows || t > recording->latest ? t : recording->latest;
    recording->rows++;
    return STEP_ROW;
}

static size_t held_count(const filterd_recording *recording)
{
    return recording->held.size / recording->row_size;
}

/* Counts from the oldest. */
static parsed_row *held_row(const filterd_recording *recording, size_t i)
{
    size_t index = recording->layout.newest_first ? held_count(recording) - 1 - i : i;
    return (parsed_row *)(recording->held.data + index * recording->row_size);
}

/* Moves the n rows that share a time to 0, 1/n, 2/n, ... of their clock's step after it. */
static void spread_held(filterd_recording *recording)
{
    size_t count = held_count(recording);
    for (size_t i = 0; i < count; i++) {
        parsed_row *row = held_row(recording, i);
        series *owner = row->owner;
        if (!owner)
            continue;
        const parsed_row *before = owner->run;
        row->place = before && before->time.t == row->time.t ? before->place + 1 : 0;
        uint64_t gap = before && before->time.t < row->time.t
                           ? (uint64_t)row->time.t - (uint64_t)before->time.t
                           : 0;
        if (gap && (!owner->least_step || gap < owner->least_step))
            owner->least_step = gap;
        owner->run = row;
    }
    for (size_t i = count; i-- > 0;) {
        parsed_row *row = held_row(recording, i);
        series *owner = row->owner;
        if (!owner)
            continue;
        bool ends_run = owner->run == row || owner->run->place == 0;
        row->run_length = ends_run ? row->place + 1 : owner->run->run_length;
        owner->run = row;
        int64_t later;
        if (!__builtin_add_overflow(row->time.t, owner->least_step / row->run_length * row->place,
                                    &later))
            row->time.t = later;
    }
}

/* Reads and places the whole file. A row that is refused on the way is left without an owner. */
static step hold_all(filterd_recording *recording)
{
    for (step result; (result = parse_next(recording, recording->buffers[0])) != STEP_END;) {
        if (result == STEP_FAILED)
            return result;
        if (result == STEP_ROW)
            filterd_bytes_append(&recording->held, recording->buffers[0], recording->row_size);
        if (recording->held.failed || recording->held.size > MAX_HELD) {
            filterd_error_set(&recording->error, recording->buffers[0]->line,
                              "a file that is newest first or is spread is held in memory, and "
                              "this one takes over %zu MB; sort it oldest first, or split it",
                              recording->held.size >> 20);
            return STEP_FAILED;
        }
    }
    for (size_t i = 0; i < held_count(recording); i++) {
        step result = place(recording, held_row(recording, i));
        if (result == STEP_FAILED)
            return result;
        if (result == STEP_SKIPPED)
            held_row(recording, i)->owner = NULL;
    }
    if (recording->layout.options->spread)
        spread_held(recording);
    return STEP_ROW;
}

static step next_held(filterd_recording *recording)
{
    if (!recording->held_given && hold_all(recording) == STEP_FAILED)
        return STEP_FAILED;
    if (recording->held_given == held_count(recording))
        return STEP_END;
    PROGRESS("row %zu of %zu", recording->held_given + 1, held_count(recording));
    recording->ahead_row = held_row(recording, recording->held_given++);
    return recording->ahead_row->owner ? STEP_ROW : STEP_SKIPPED;
}

static step next_streamed(filterd_recording *recording)
{
    parsed_row *row = recording->buffers[recording->rows % 2];
    step result = parse_next(recording, row);
    recording->ahead_row = row;
    return result == STEP_ROW ? place(recording, row) : result;
}

static void note_range(filterd_recording *recording)
{
    const time_column *time = &recording->layout.time;
    bool dates = time->choice.count && (time->spelling != TIME_COUNT ||
                                        recording->earliest > 100000000 * DURATION_SECOND);
    const char *(*format)(int64_t, char *) =
        dates ? timestamp_format_iso : timestamp_format_seconds;
    char first[TIMESTAMP_SIZE], last[TIMESTAMP_SIZE];
    if (!recording->layout.plain_time)
        notes_add(&recording->log, 0, "%zu row%s, from %s to %s%s", recording->rows,
                  recording->rows == 1 ? "" : "s", format(recording->earliest, first),
                  format(recording->latest, last), dates ? "" : " s");
    if (recording->repeats >= LEAST_REPEATS && 4 * recording->repeats >= recording->rows &&
        !recording->layout.options->spread)
        notes_add(&recording->log, 0,
                  "%zu of %zu rows repeat a time; if they were taken one after another, --spread "
                  "spaces them evenly",
                  recording->repeats, recording->rows);
}

static void read_ahead(filterd_recording *recording)
{
    recording->ahead = (recording->holding ? next_held : next_streamed)(recording);
    if (recording->ahead == STEP_END && !recording->rows) {
        filterd_error_set(&recording->error, 0, "none of the rows could be read");
        recording->ahead = STEP_FAILED;
    }
}

static void number_stream(filterd_recording *recording, series *added)
{
    size_t count = recording->stream_count++;
    if ((count & (count - 1)) == 0)
        recording->streams = memory_resize(recording->streams, 2 * count + 1, sizeof added);
    recording->streams[added->number = count] = added;
}

filterd_read filterd_recording_next(filterd_recording *recording, filterd_row *row,
                                    filterd_error *error)
{
    while (recording->ahead == STEP_SKIPPED)
        read_ahead(recording);
    if (recording->ahead == STEP_FAILED) {
        filterd_error_set(error, recording->error.line, "%s", recording->error.message);
        if (error)
            filterd_error_locate(error, recording->log.name);
        return FILTERD_READ_FAILED;
    }
    if (recording->ahead == STEP_END) {
        if (!recording->noted_end)
            note_range(recording);
        recording->noted_end = true;
        return FILTERD_READ_END;
    }
    const parsed_row *next = recording->ahead_row;
    if (next->owner->number == UNNUMBERED)
        number_stream(recording, next->owner);
    *row = (filterd_row){next->line, next->owner->key, next->owner->number, next->time.t,
                         next->values};
    recording->ahead = STEP_SKIPPED;
    return FILTERD_READ_ROW;
}

/* Lines that have arrived may all be empty or refused, so it takes reading them to tell. */
bool filterd_recording_ready(filterd_recording *recording)
{
    while (recording->ahead == STEP_SKIPPED &&
           (recording->holding ? recording->held_given > 0 : csv_reader_ready(recording->reader)))
        read_ahead(recording);
    return recording->ahead != STEP_SKIPPED;
}

void filterd_recording_refuse(filterd_recording *recording, int line, const char *cause)
{
    notes_refuse(&recording->log, line, cause);
}

size_t filterd_recording_refused(const filterd_recording *recording)
{
    return recording->log.refused;
}

size_t filterd_recording_width(const filterd_recording *recording)
{
    return recording->layout.values.count;
}

const char *filterd_recording_column(const filterd_recording *recording, size_t value)
{
    size_t column = recording->layout.values.items[value].column;
    return column == TABLE_NONE ? NULL : recording->layout.found.header.cells[column];
}

bool filterd_recording_names_streams(const filterd_recording *recording)
{
    return recording->layout.names_streams;
}

bool filterd_recording_reversed(const filterd_recording *recording)
{
    return recording->layout.newest_first;
}

const char *filterd_recording_key(const filterd_recording *recording, size_t stream)
{
    return stream < recording->stream_count ? recording->streams[stream]->key : NULL;
}
