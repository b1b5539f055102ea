/* The methods tick and resume, in ticks.c, and ticks, in columns.c. */
#pragma once

#include "daemon/rpc/replies.h"

bool ticks_call_one(connection *client, const rpc_message *message);
bool ticks_call_packed(connection *client, const rpc_message *message);
bool ticks_call_resume(connection *client, const rpc_message *message);

/* Gives up a frame of ticks that has had to stop halfway. */
void ticks_abandon(connection *client);

/* Takes some whole tick notifications without unpacking them. Returns the bytes used. */
size_t ticks_take_plain(connection *client, const uint8_t *data, size_t size);

/* The sender of a connection's ticks, which passes their outcomes on to the client. */
hub_sender *ticks_sender(connection *client);

/* An id with room for a source that came as a number. */
typedef struct {
    stream_id id;
    char digits[24];
} tick_id;

/* Reads the source of [source, x] and returns x; anything else is x itself. NULL for a bad one. */
const msgpack_object *ticks_read_source(const msgpack_object *object, tick_id *out);

/* The error map of a refused tick, with room for `more` keys. */
void ticks_pack_refusal(filterd_bytes *out, const hub_outcome *outcome, size_t more);
