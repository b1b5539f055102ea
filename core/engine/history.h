/* A stream's recent ticks in order of time, with snapshots of its state among them. `late` and
 * `smooth` replay from a snapshot, so keeping a tick costs only its own values. */
#pragma once

#include "core/engine/state.h"
#include "core/engine/stream.h"

typedef struct {
    int64_t t;
    uint64_t seq;
    double values[]; /* per field */
} history_tick;

typedef struct {
    size_t position;     /* it is the state before this tick */
    int64_t newest;      /* the time of the tick before that */
    filterd_bytes state; /* from stream_save_live */
} history_snapshot;

size_t history_count(const filterd_stream *stream);
const history_tick *history_at(const filterd_stream *stream, size_t position);

/* The last snapshot at or before a position. The history must not be empty. */
const history_snapshot *history_before(const filterd_stream *stream, size_t position);

/* Keeps a tick that the stream is about to take. If memory runs out the history is dropped. */
void history_append(filterd_stream *stream, int64_t t, const double *values);

/* A new stream in a snapshot's state, without a history. NULL if memory runs out. */
filterd_stream *history_restore(const filterd_model *model, const history_snapshot *snapshot);

/* The most ticks that may follow a late one. */
size_t history_late_limit(const filterd_model *model);

/* Makes room for history_insert, which keeps a late tick at its position, with the stream's seq.
 * That voids the snapshots after it. */
bool history_reserve(filterd_stream *stream);
void history_insert(filterd_stream *stream, size_t position, int64_t t, const double *values);

/* Undoes history_insert, but for the snapshots that it voided. */
void history_take_back(filterd_stream *stream, size_t position);

/* Takes a snapshot of `state`, as that before a position, if one is due there. */
void history_mark(filterd_stream *stream, size_t position, const filterd_stream *state);

/* Forgets what is no longer needed, which changes positions. */
void history_trim(filterd_stream *stream);

/* About how many bytes the next trim moves, and whether that can be megabytes. */
size_t history_to_move(const filterd_stream *stream);
bool history_may_be_long(const filterd_model *model);

/* About how much memory it has. */
size_t history_bytes(const filterd_stream *stream);

/* Gives a stream the ticks that another has kept, with each snapshot as `convert` makes it anew
 * from the old one. If that gives NULL, or memory runs out, the stream is left without a history.
 */
typedef filterd_stream *history_converter(const filterd_stream *state, const void *context);
void history_carry(filterd_stream *to, const filterd_stream *from, history_converter *convert,
                   const void *context);

/* The same for a stream of the same model, as they are: at least the latest so many ticks. False if
 * memory runs out. */
bool history_copy(filterd_stream *to, const filterd_stream *from, size_t ticks);

void history_drop(filterd_stream *stream);

void history_save(const filterd_stream *stream, filterd_bytes *out);
bool history_load(filterd_stream *stream, bytes_reader *in);
