/* What each RPC method does. */
#pragma once

#include "daemon/rpc/replies.h"

/* False if the message has to wait, and nothing was done. */
bool methods_call(connection *client, const rpc_message *message);

/* Whether a tick notification would have to wait. */
bool methods_ticks_must_wait(const connection *client);

/* remote.c: in a cluster, where answers come later. */

/* Passes the message to the owners of its streams. */
void methods_ask_remote(connection *client, const rpc_message *message, const char *method,
                        reply_weight weight);

/* Waits until the client's ticks are through and, with `watch`, the owners know of the pattern in
 * the first param. False until then: the message stalls. After that the code says how it ended. */
bool methods_settle_remote(connection *client, const rpc_message *message, bool watch,
                           rpc_code *code);

/* Submits a tick that is a request. */
void methods_tick_remote(connection *client, const rpc_message *message, hub_tick *tick);

/* ticks.c and columns.c */

void methods_tick(connection *client, const rpc_message *message);
void methods_ticks(connection *client, const rpc_message *message);
void methods_tick_done(hub_sender *sender, const hub_outcome *outcome);

/* The response to a tick that was a request. */
void methods_pack_outcome(filterd_bytes *out, const hub_outcome *outcome);

/* Takes some whole tick notifications by the short cut, if it can. Returns the bytes used. */
size_t methods_plain_ticks(connection *client, const uint8_t *data, size_t size);
