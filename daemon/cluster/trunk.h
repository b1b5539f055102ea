/* A connection to NATS that the loop reads and writes itself, so that a message wakes no other
 * thread and is handled while it is in the cache.
 *
 * Once lost it stays so, and a new one must be dialled: were nats.c 3.4 to reconnect it, the new
 * socket's bytes would complete the message that the old one broke off. */
#pragma once

#include <uv.h>

#include "daemon/cluster/dial.h"

typedef struct trunk trunk;

/* As dial, on any thread. */
trunk *trunk_dial(natsOptions *options, const char *list, natsConnection *known,
                  filterd_error *error);

/* From here on it belongs to the loop. `readable` should call trunk_read. */
void trunk_start(trunk *self, uv_loop_t *loop, void (*readable)(void *context), void *context);

/* Only after the start. What is still unsent is dropped. */
void trunk_free(trunk *self);

/* For subscribing, which must be synchronous, and publishing. No call may wait for the server. */
natsConnection *trunk_connection(const trunk *self);
bool trunk_is_lost(const trunk *self);

/* Passes a message's worth of bytes, at the most, on to the subscriptions. False if none had come.
 * `readable`: the loop has just said so. */
bool trunk_read(trunk *self, bool readable);

/* Writes what the socket takes, and the rest when it can. */
void trunk_write(trunk *self);
size_t trunk_backlog(const trunk *self);

/* Waits so long, at the most, for the server to take all that was published. It is lost then. */
void trunk_finish(trunk *self, int milliseconds);
