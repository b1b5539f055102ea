/* A stream's recent ticks in order of time, with snapshots of its state among them. `late` and
 * `smooth` replay from a snapshot, so keeping a tick costs only its own values. */
#pragma once

#include "core/engine/state.h"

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

/* Keeps a late tick, which the stream has taken, at its position. `before` is the state there. */
void history_insert(filterd_stream *stream, size_t position, int64_t t, const double *values,
                    const filterd_bytes *before);

void history_drop(filterd_stream *stream);

void history_save(const filterd_stream *stream, filterd_bytes *out);
bool history_load(filterd_stream *stream, bytes_reader *in);
