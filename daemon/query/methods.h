/* What query_run chooses among. The hub is flushed. */
#pragma once

#include <msgpack.h>

#include "daemon/hub/hub.h"

typedef rpc_code query_method(hub *streams, msgpack_object_array params, filterd_bytes *out,
                              filterd_error *error);

query_method query_get, query_forecast, query_smooth, query_reset, query_streams;

/* Appends the names of the stream's alarms that are on. */
void query_pack_alarms(const hub_stream *stream, filterd_bytes *out);
