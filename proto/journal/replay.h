/* Turns blocks of records back into streams and their estimates, through the one engine. */
#pragma once

#include "core/engine/stream.h"
#include "proto/journal/record.h"

typedef struct journal_replay journal_replay;

/* All that is kept of a stream. */
typedef struct {
    const char *name;
    filterd_stream *state;
    journal_ids ids;
    int64_t heard; /* the clock near its last tick, in nanoseconds since 1970 */
} journal_stream;

/* Either may be NULL. */
typedef struct {
    bool (*wants)(void *context, const char *name); /* other streams are passed over */
    void (*estimate)(void *context, const char *name, const filterd_model *model,
                     const filterd_estimate *estimate);
    void *context;
} journal_listener;

/* Sets *out to a reference that the replay releases. If it succeeds and leaves that NULL, the model
 * is lost, and so are the streams that run under it. */
typedef bool journal_model_finder(void *context, const char *hash, const filterd_model **out,
                                  filterd_error *error);

journal_replay *journal_replay_new(const journal_listener *listener, journal_model_finder *find,
                                   void *find_context);
void journal_replay_free(journal_replay *replay);

/* Appends a stream as it is once every block before `position` has been applied to it. */
void journal_stream_save(const journal_stream *stream, uint64_t position, filterd_bytes *out);

/* Adds a saved stream. Blocks before its position leave it alone, so the streams of one checkpoint
 * may have been saved at different moments. */
bool journal_replay_restore(journal_replay *replay, const char *name, const void *saved,
                            size_t size, filterd_error *error);

/* Applies a block of records. With `quiet` the listener hears no estimates. After a failure the
 * replay can only be freed. */
bool journal_replay_apply(journal_replay *replay, const journal_block *block, bool quiet,
                          filterd_error *error);

/* Hands over every stream, oldest first. `take` zeroes the members that it keeps. */
void journal_replay_drain(journal_replay *replay, void (*take)(void *context, journal_stream *),
                          void *context);
