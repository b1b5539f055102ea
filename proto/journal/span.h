/* Reads what bears on a span of time out of a data directory: one stream's estimates and changes,
 * or the alarms of many. It takes the index where it can, and goes on past damage. It writes
 * nothing.
 *
 * Ticks may be dated at any time, so a first pass finds where in the journal the span lies. The
 * second replays that stretch, from the checkpoint before it. */
#pragma once

#include "proto/journal/directory.h"

typedef struct {
    const char *dir, *pattern; /* borrowed */
    int64_t from, to;
    uint64_t end; /* the position up to which it reads */
    /* With `estimate`, the pattern is a stream's name. Without, only alarms are sure to be told. */
    stream_listener listener;
    /* As in the daemon's backend_span. It gets the listener's context. */
    void (*missing)(void *context, int64_t from, int64_t to, const char *cause);
} journal_span_options;

typedef struct journal_span journal_span;

journal_span *journal_span_new(const journal_span_options *options);
void journal_span_free(journal_span *self);

/* Does a little of the work. JOURNAL_END once all is done; never JOURNAL_DAMAGED. */
journal_status journal_span_step(journal_span *self, filterd_error *error);
