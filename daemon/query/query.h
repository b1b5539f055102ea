/* The methods that ask about streams and models, for RPC and HTTP alike. Each appends its result as
 * one MessagePack value, or on failure nothing. docs/protocol.md gives params and results. */
#pragma once

#include "daemon/server.h"

/* Flushes, then runs get, forecast, smooth, streams or reset on this hub's streams. */
rpc_code query_run(hub *streams, const char *method, msgpack_object_array params,
                   filterd_bytes *out, filterd_error *error);

/* The same, but long work is done in slices or on another thread, and `done` is then called later.
 * The hub must outlast a `streams`; a forecast or smoothing works on a copy. */
void query_ask(server *host, hub *streams, const char *method, msgpack_object_array params,
               backend_answered *done, void *context);

/* These two are about this daemon, even in a cluster. */
void query_models(server *host, filterd_bytes *out);
void query_stats(server *host, filterd_bytes *out);

/* How many models are served or have an error to show. */
size_t query_listed_models(server *host);
