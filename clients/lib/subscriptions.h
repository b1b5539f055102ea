/* A client's subscriptions, which outlast its connections, and the packed estimates they bring. */
#pragma once

#include "clients/lib/types.h"
#include "core/base/bytes.h"
#include "proto/rpc/frame.h"

typedef struct subscription {
    struct subscription *next;
    int number; /* the caller's name for it */
    char *pattern;
    filterd_subscribe_options options;
    uint32_t request;         /* the `subscribe` that waits for its answer, if remote is 0 */
    int64_t remote;           /* the daemon's name for it on this connection */
    struct stream_mark *seen; /* with `replay`: how far each stream was delivered */
    uint64_t cursor;          /* will replace options.from once it is old enough */
    int64_t cursor_time;      /* when it came; 0 if none has */
} subscription;

subscription *subscription_new(int number, const char *pattern,
                               const filterd_subscribe_options *options);
void subscription_free(subscription *self);

/* Appends its `subscribe` request. A replay goes back a little, and what was delivered will be
 * skipped. */
void subscription_request(subscription *self, uint32_t request, filterd_bytes *out);

/* Takes in a "cursor" notification. */
void subscription_advance(subscription *self, uint64_t cursor);

/* Hands each row of an "estimates" notification to on_estimate. False if it is malformed. */
bool subscription_deliver(subscription *self, msgpack_object_array params,
                          const filterd_client_options *handlers);
