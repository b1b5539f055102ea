/* One connection to the daemon, authenticated, as frames in and bytes out. */
#pragma once

#include "clients/lib/transport.h"
#include "core/base/bytes.h"
#include "proto/rpc/frame.h"

typedef struct connection connection;

/* The frame lives until the handler returns. */
typedef void connection_handler(void *context, const uint8_t *frame, size_t size);

/* Returns once the daemon has answered, so a wrong port or token fails here. On failure *lasting
 * says that another try would fail too. The token may be NULL. */
connection *connection_open(const transport_options *options, const char *token, int64_t deadline,
                            bool *lasting, filterd_error *error);
void connection_close(connection *conn);

/* The largest frame that the daemon takes. */
size_t connection_max_frame(const connection *conn);

/* Frames appended here go out with the next exchange. */
filterd_bytes *connection_output(connection *conn);

/* Writes what the socket takes. False if the connection is lost. */
bool connection_write(connection *conn, filterd_error *error);

/* Writes, and hands over the frames that have arrived. It waits until the deadline for bytes to
 * arrive, and *moved says whether any went either way. False if the connection is lost. */
bool connection_exchange(connection *conn, int64_t deadline, connection_handler *handler,
                         void *context, bool *moved, filterd_error *error);

/* Reads a frame into the connection's memory, where it lives until the next is read. */
bool connection_decode(connection *conn, const uint8_t *frame, size_t size, rpc_message *out);

/* Copies the text under a key of a map, cut to fit; "" if there is none. Returns out. */
const char *map_text(const msgpack_object *map, const char *key, char *out, size_t size);

/* The integer under a key of a map, or 0. */
int64_t map_integer(const msgpack_object *map, const char *key);
