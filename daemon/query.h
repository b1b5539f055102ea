/* The methods that only read, for RPC and HTTP alike. Each flushes, then appends its result as one
 * MessagePack value, or on failure nothing. docs/protocol.md gives params and results. */
#pragma once

#include <msgpack.h>

#include "daemon/server.h"

typedef rpc_code query(server *host, msgpack_object_array params, filterd_bytes *out,
                       filterd_error *error);

query query_get, query_streams, query_models, query_stats, query_forecast, query_smooth;

query query_reset; /* the one that writes */

/* The served stream that the first param names. */
rpc_code query_stream(server *host, msgpack_object_array params, hub_stream **out,
                      filterd_error *error);

/* Appends the names of the stream's alarms that are on. */
void query_pack_alarms(const hub_stream *stream, filterd_bytes *out);

/* How many models are served or have an error to show. */
size_t query_listed_models(server *host);
