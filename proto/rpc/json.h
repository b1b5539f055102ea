/* MessagePack values as JSON. */
#pragma once

#include <msgpack/object.h>

#include "core/base/bytes.h"

/* Appends the value. Keys that are not text become "", and extensions null. */
void rpc_json_write(filterd_bytes *out, const msgpack_object *value);

/* The same for one value that is still packed. `out` fails if it cannot be unpacked. */
void rpc_json_from_packed(filterd_bytes *out, const filterd_bytes *packed);
