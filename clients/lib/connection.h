/* One connection to the daemon, authenticated, as frames in and bytes out. */
#pragma once

#include "clients/lib/transport.h"
#include "core/base/bytes.h"
#include "proto/rpc/frame.h"

typedef struct channel channel;

/* The frame lives until the handler returns. */
typedef void channel_handler(void *context, const uint8_t *frame, size_t size);

/* Returns once the daemon has answered, so a wrong port or token fails here. `lasting` is as for
 * transport_open. The token may be NULL. */
channel *channel_open(const transport_options *options, const char *token, int64_t deadline,
                      bool *lasting, filterd_error *error);
void channel_close(channel *line);

/* The largest frame that the daemon takes. */
size_t channel_max_frame(const channel *line);

/* Frames appended here go out with the next exchange. */
filterd_bytes *channel_output(channel *line);

/* Writes what the socket takes. False if the connection is lost. */
bool channel_write(channel *line, filterd_error *error);

/* Writes, and hands over the frames that have arrived. It waits until the deadline for bytes to
 * arrive, and *moved says whether any went either way. False if the connection is lost. */
bool channel_exchange(channel *line, int64_t deadline, channel_handler *handler, void *context,
                      bool *moved, filterd_error *error);

/* Reads a frame into the channel's memory, where it lives until the next is read. */
bool channel_decode(channel *line, const uint8_t *frame, size_t size, rpc_message *out);

/* Copies the text under a key of a map, cut to fit; "" if there is none. Returns out. */
const char *channel_text(const msgpack_object *map, const char *key, char *out, size_t size);

/* The integer under a key of a map, or 0. */
int64_t channel_integer(const msgpack_object *map, const char *key);
