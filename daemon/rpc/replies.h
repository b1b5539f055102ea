/* Responses that come later. They reach the client in the order of its requests, whichever is ready
 * first. */
#pragma once

#include "daemon/rpc/connection.h"

typedef struct reply reply;

/* What a reply takes of a connection's REPLIES_ROOM, which bounds the responses held back. */
typedef enum {
    REPLY_SMALL = 1,
    REPLY_LARGE = 64,
    REPLIES_ROOM = 1024,
    REPLY_BARRIER = 1 << 20 /* not even a tick notification passes it */
} reply_weight;

/* replies_close must follow once, even if the client has gone. */
reply *replies_defer(connection *client, const rpc_message *message, reply_weight weight);

/* Where to append its response. */
filterd_bytes *replies_open(reply *self);

/* Frees it, now or later, and perhaps a connection that has closed. */
void replies_close(reply *self);

/* Appends a result, or with a code the error, and closes it. A notification gets only the error. It
 * may take the result's memory. */
void replies_answer(reply *self, rpc_code code, const char *cause, filterd_bytes *result);

connection *replies_client(const reply *self);

/* The same two for the message in hand, whose response is ready at once. */
filterd_bytes *replies_open_now(connection *client);
void replies_answer_now(connection *client, const rpc_message *message, rpc_code code,
                        const char *cause, filterd_bytes *result);

/* Whether all of the client's ticks have had their outcomes. If not, the message must wait; once it
 * is tried again this is true, and the client's settled_code says whether the wait failed. */
bool replies_settle(connection *client, const rpc_message *message);
