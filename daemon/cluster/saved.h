/* One stream in a partition's checkpoint. */
#pragma once

#include "daemon/hub/hub.h"

/* Appends all of it but its name, with a version and no checksum. */
void saved_write(const hub_stream *stream, filterd_bytes *out);

/* Adds the stream. The version of the model that it was saved under must be served. */
bool saved_restore(hub *streams, const char *name, bytes_reader in, filterd_error *error);
