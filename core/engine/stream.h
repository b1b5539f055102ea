/* One stream's state under one model. A stream belongs to one thread at a time. */
#pragma once

#include "core/base/bytes.h"
#include "core/model/model.h"

typedef struct filterd_stream filterd_stream;

/* The key, which may be NULL, picks the stream's own parameters. NULL if memory runs out. */
filterd_stream *filterd_stream_new(const filterd_model *model, const char *key);
void filterd_stream_free(filterd_stream *stream);

/* Gives a stream that has had no tick a value for each of info->own_param; NaN keeps one. */
void stream_set_own(filterd_stream *stream, const double *own);

const filterd_model *filterd_stream_model(const filterd_stream *stream);

/* The latest estimate, whose values stay the stream's. False if it has none that fits its model. */
bool filterd_stream_last(const filterd_stream *stream, filterd_estimate *out);

/* Makes an estimate that was computed elsewhere the latest of a stream that is never run. With NULL
 * values, as for another model's, only seq, the time and the alarms are taken. */
void filterd_stream_show(filterd_stream *stream, const filterd_estimate *estimate);

/* The hash of the model that gave it: an earlier one's, between a migration and the next tick. */
const char *filterd_stream_last_hash(const filterd_stream *stream);

/* How many ticks it has accepted, and the newest time among them (INT64_MIN before the first). */
uint64_t filterd_stream_seq(const filterd_stream *stream);
int64_t filterd_stream_time(const filterd_stream *stream);

/* The next tick starts from the prior, flagged `reset`, and may have any time. seq goes on. */
void filterd_stream_reset(filterd_stream *stream);

/* A new stream that goes on from this one under another model: the estimate is kept if the names of
 * states and channels are, or else the next tick is flagged `reset`. A feature is kept if its name,
 * kind and channel are, or else it starts from the channel's last value. With the estimate goes the
 * history, if the fields are the same. The old stream is left as it is. NULL if memory runs out. */
filterd_stream *filterd_stream_migrate(const filterd_stream *stream, const filterd_model *model,
                                       const char *key);

/* Appends the whole state, history included, with a layout version and no checksum. The same ticks
 * give the same bytes. */
void filterd_stream_save(const filterd_stream *stream, filterd_bytes *out);

/* The saved stream, bit for bit, given the model that it was saved under; else NULL. */
filterd_stream *filterd_stream_load(const filterd_model *model, const void *data, size_t size,
                                    filterd_error *error);

/* Starts fetching the state into the cache, ahead of a tick. */
void filterd_stream_prefetch(const filterd_stream *stream);
