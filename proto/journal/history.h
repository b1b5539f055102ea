/* Reads a data directory into a stream_replay: a checkpoint, then the journal after it. Recovery,
 * `subscribe` with `from` and `filterctl run --journal` all go through here. It writes nothing. */
#pragma once

#include "proto/journal/checkpoint.h"

#define JOURNAL_LATEST UINT64_MAX

typedef struct {
    const char *dir; /* borrowed */
    /* Estimates are wanted from this position. 0 is the oldest that is kept; JOURNAL_LATEST wants
     * none, and takes the shortest way to the final state. */
    uint64_t from;
    stream_listener listener;
    const char *only; /* the one stream that the listener wants, which is quicker; or NULL */
    /* These two get the listener's context, and may be NULL. The first is told of a gap, a lost
     * model, and a damaged checkpoint that an older one stands in for. */
    void (*notice)(void *context, const char *message);
    void (*uses_model)(void *context, const char *hash);
} journal_history_options;

typedef struct {
    journal_history_options options;
    stream_replay *replay;
    journal_reader reader;
    journal_summary checkpoint; /* where it started; all zero for the journal's very beginning */
    uint64_t from;              /* resolved */
} journal_history;

/* Restores the checkpoint. NULL on failure, as when `from` is no longer kept. */
journal_history *journal_history_open(const journal_history_options *options, filterd_error *error);
void journal_history_close(journal_history *history);

/* Applies the next block. After JOURNAL_END it may be called again, for what is written since. */
journal_status journal_history_step(journal_history *history, filterd_error *error);

/* The end of the newest checkpoint that was written before that time; or 0. */
uint64_t journal_position_before(const char *dir, int64_t time);
