/* What each RPC method does. */
#pragma once

#include "daemon/rpc/connection.h"

/* False if the message has to wait, and nothing was done. */
bool methods_call(connection *client, const rpc_message *message);

/* Whether such a message would have to wait. `submits`: it brings ticks. */
bool methods_must_wait(const connection *client, bool submits, rpc_kind kind);

/* Sends a result, or with a code the error. A notification gets only the latter. */
void methods_reply(connection *client, const rpc_message *message, rpc_code code, const char *cause,
                   const filterd_bytes *result);

/* Puts the reply off until methods_answer, which must follow once, even if the client has gone.
 * Its later messages wait meanwhile, but for tick notifications if those may pass. */
void methods_defer(connection *client, const rpc_message *message, bool ticks_pass);
void methods_answer(connection *client, rpc_code code, const char *cause,
                    const filterd_bytes *result);

/* remote.c: in a cluster, where answers come later. A connection awaits one at a time. */

/* Passes the message to the owners of its streams. */
void methods_ask_remote(connection *client, const rpc_message *message, const char *method);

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

/* Takes some whole tick notifications by the short cut, if it can. Returns the bytes used. */
size_t methods_plain_ticks(connection *client, const uint8_t *data, size_t size);

/* Submits a tick. Its sender hears of a refusal, whether that comes at once or from the engine. */
void methods_submit(connection *client, const hub_tick *tick);
