/* Stands before a summary, and keeps out of it the ticks that were misdated and then taken back.
 * Thinning cannot be undone, so while a stream has a state to go back to, what it does waits. */
#pragma once

#include "daemon/outputs/history/summary.h"

/* Starts with only `to`, and `error`, which is set with `code`. One thread uses it at a time. */
typedef struct {
    summary *to;
    rpc_code code;
    filterd_error *error;
    bool holding;
    struct held *first;
    size_t bytes;
} misdated_filter;

/* As a stream_listener's functions. */
void misdated_add(misdated_filter *self, const filterd_model *model,
                  const filterd_estimate *estimate);
void misdated_add_change(misdated_filter *self, const stream_record *change);

/* Passes on all that waits, and so frees it. */
void misdated_flush(misdated_filter *self);
