/* Repeats what a journal recorded of some streams, to get their states and estimates again. */
#pragma once

#include "core/streams/table.h"

typedef enum {
    STREAM_NAMED, /* gives a stream the block's next number, and begins it or switches its model */
    STREAM_TICK,
    STREAM_RESET,
    STREAM_REMOVAL,
    STREAM_KEEP, /* these three stand for the functions of stream.h */
    STREAM_REVERT,
    STREAM_DROP_UNDO,
    STREAM_ALARM, /* went on or off */
} stream_record_kind;

/* One change to one stream. It borrows what it points to. */
typedef struct {
    stream_record_kind kind;
    size_t stream; /* its number within the block */
    size_t fields;
    const char *name, *hash; /* STREAM_NAMED */
    int64_t t;               /* STREAM_REVERT, and STREAM_TICK, which has the rest too */
    const void *values;      /* `fields` doubles, unaligned */
    bool has_id;
    stream_id id;
    /* When it happened, for all but a tick: by the daemon's clock, or the time of the tick that
     * turned an alarm. */
    int64_t at;
    const char *alarm; /* STREAM_ALARM, with the next two */
    bool on, by_tick;
    uint64_t seq; /* stored for an alarm; a listener is given it for any change */
} stream_record;

/* Any function may be NULL. */
typedef struct {
    bool (*wants)(void *context, const char *name); /* other streams are passed over */
    void (*estimate)(void *context, const char *name, const filterd_model *model,
                     const filterd_estimate *estimate);
    void *context;
    /* All else that happens to a stream, in order with its estimates. STREAM_NAMED is a switch to
     * another model. A late tick, whose estimate has a later time, comes just before that. */
    void (*change)(void *context, const char *name, const stream_record *record);
} stream_listener;

/* Its running clock stays at 0: a stream has been quiet for as long as a checkpoint says, or not at
 * all. Streams under a lost model are lost too. After any failure it can only be freed. */
typedef struct stream_replay stream_replay;

stream_replay *stream_replay_new(const stream_listener *listener, stream_model_finder *find,
                                 void *find_context);
void stream_replay_free(stream_replay *self);

/* A stream as a checkpoint has it. Blocks before its position leave it alone, so the streams of one
 * checkpoint may have been saved at different moments. */
typedef struct {
    const char *name, *hash;
    uint64_t position;
    int64_t seen;
    bytes_reader contents; /* from named_stream_save */
} saved_stream;

bool stream_replay_restore(stream_replay *self, const saved_stream *saved, filterd_error *error);

/* Records come in blocks. `time` is when the block was written, and with `quiet` the listener hears
 * nothing of it. It has heard all of any other once the block has ended. Unless the block
 * `has_alarms` among its records, their turns are worked out from the estimates. */
void stream_replay_begin_block(stream_replay *self, uint64_t position, int64_t time, bool quiet,
                               bool has_alarms);
bool stream_replay_apply(stream_replay *self, const stream_record *record, filterd_error *error);
bool stream_replay_end_block(stream_replay *self, filterd_error *error);

/* Tells the listener of the alarms that are on, as turns at STREAM_LONG_AGO. */
#define STREAM_LONG_AGO INT64_MIN
void stream_replay_tell_alarms(stream_replay *self);

/* A stream_model_finder whose context is a replay. It gives the very model that streams have. */
stream_model_finder stream_replay_find_model;

/* The oldest stream; the rest follow through `next`. */
named_stream *stream_replay_streams(stream_replay *self);
