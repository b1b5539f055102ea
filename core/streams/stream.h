/* One named stream, with all that outlasts a restart. The daemon and every replay of its journal
 * change their streams through these functions, and so arrive at the same bits.
 *
 * `now` is always the owner's running clock, which stands still while the owner is down. */
#pragma once

#include "core/base/duration.h"
#include "core/engine/engine.h"
#include "core/engine/serving.h"
#include "core/streams/ids.h"

/* How long what a mistake has displaced is kept. The ticks that came after it are kept too, while
 * they are few; otherwise an undo leaves a gap in their place. */
#define STREAM_UNDO_TIME (5 * 60 * DURATION_SECOND)
#define STREAM_UNDO_TICKS 128

/* What it takes to undo a change of model, or a misdated tick. */
typedef struct {
    filterd_stream *state; /* as it was; or NULL, and then this only keeps it from expiring */
    int64_t seen;          /* the stream's, at that moment */
    int64_t until;         /* by the running clock */
    filterd_bytes ticks;   /* accepted since: an int64 time and a double for each field */
    bool closed;           /* there were too many, or their fields changed, so it has none */
} stream_undo;

/* The last member of its owner's own struct for a stream. */
typedef struct named_stream {
    struct named_stream *prev, *next; /* in its list */
    stream_ids ids;
    stream_undo *undo; /* or NULL */
    int64_t heard;     /* the running clock at its last reading, or at its start */
    int64_t seen; /* when its last tick arrived, in nanoseconds since 1970; 0 before the first */
    filterd_stream *state;
    uint16_t name_size;
    char name[]; /* MODEL.KEY, terminated */
} named_stream;

/* For one that has only its name. False if memory runs out. */
bool named_stream_init(named_stream *self, const filterd_model *model, int64_t now);
void named_stream_release(named_stream *self);

static inline const filterd_model_info *named_stream_info(const named_stream *self)
{
    return filterd_model_describe(filterd_stream_model(self->state));
}

/* As filterd_stream_bytes, with any kept state. */
size_t named_stream_bytes(const named_stream *self);

/* Exchanges all but the names of two streams, which may be in different tables. */
void named_stream_swap(named_stream *a, named_stream *b);

/* Remembers an accepted tick, if it has an id or the stream has an undo. The fewer `streams` share
 * the memory, the more points each keeps. False if memory runs out. */
bool named_stream_remember(named_stream *self, const filterd_model_info *info, int64_t t,
                           const double *values, const stream_id *id, size_t streams);

/* Whether an accepted tick is a sign of life: it brought a value, and some channel was read. */
static inline bool stream_tick_has_reading(const filterd_model_info *info, const double *values,
                                           const filterd_estimate *estimate)
{
    if (!__builtin_isunordered(values[0], estimate->values[0]))
        return true;
    size_t field = 0, channel = 0;
    while (field < info->fields && __builtin_isnan(values[field]))
        field++;
    while (channel < info->channels && __builtin_isnan(estimate->values[channel]))
        channel++;
    return field < info->fields && channel < info->channels;
}

/* Nanoseconds until it has had no reading for `limit`, such as its model's `silent`. 0 if it is
 * that quiet already, and INT64_MAX for a limit of 0. */
int64_t named_stream_time_left(const named_stream *self, int64_t limit, int64_t now);

/* The same for its model's `expire`, which waits for an undo to lapse. */
int64_t named_stream_time_to_expiry(const named_stream *self, int64_t expire, int64_t now);

/* The next tick starts from the prior. There is no way back from this. */
void named_stream_reset(named_stream *self);

/* These three are false if memory runs out, which leaves the stream as it was. */

/* Goes on under another model. If that expires streams sooner, this one is spared for a while. */
bool named_stream_switch(named_stream *self, const filterd_model *model, int64_t now);

/* Keeps a copy of the state as it is, in place of any other. */
bool named_stream_keep(named_stream *self, int64_t now);

/* Takes back all after the time t. It returns to the kept state and runs the ticks up to t again,
 * on this engine of the stream's model. With no kept state, it only sets its time back. seq goes
 * on. It also fails if the engine's pace has no time for those ticks. */
bool named_stream_revert(named_stream *self, filterd_engine *engine, int64_t t);

void named_stream_drop_undo(named_stream *self);

/* Whether a stream's estimate can go on from one model to the other. */
bool stream_models_agree(const filterd_model_info *a, const filterd_model_info *b);

/* Whether the FILTERD_HASH_SIZE bytes are a model's hash, and so are safe in a file's name. */
bool stream_is_hash(const char *text);

/* Sets *out to a new reference to the model of that hash. If it succeeds and leaves that NULL, the
 * model is lost. */
typedef bool stream_model_finder(void *context, const char *hash, const filterd_model **out,
                                 filterd_error *error);

/* Appends all but its name and `seen`, with a version. */
void named_stream_save(const named_stream *self, int64_t now, filterd_bytes *out);

/* Into a stream that has just been added, under the model that it was saved under. A kept state is
 * dropped if `find` is NULL or does not find its model. */
bool named_stream_load(named_stream *self, bytes_reader saved, int64_t now,
                       stream_model_finder *find, void *context, filterd_error *error);
