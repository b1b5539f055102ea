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
    bool or_oldest; /* a position that is not kept stands for 0 */
    stream_listener listener;
    const char *only; /* the one stream that the listener wants, which is quicker; or NULL */
    /* These get the listener's context, and may be NULL. The first is told of a gap, a lost model,
     * and a damaged checkpoint that another stands in for. */
    void (*notice)(void *context, const char *message);
    /* Is told of a model or checkpoint for want of which estimates are left out. With it, a damaged
     * model counts as lost. */
    void (*lost)(void *context, const char *message);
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
