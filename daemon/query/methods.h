/* What query.c chooses among. */
#pragma once

#include <msgpack/object.h>

#include "daemon/hub/hub.h"

/* A method's result, and any work that it leaves for later so as not to hold up the loop. Work sets
 * `code` and `error` if it fails, and frees its state as it ends. */
typedef struct query_job {
    filterd_bytes result;
    rpc_code code;
    filterd_error error;

    void *state;
    /* If set, the rest waits for this stream's queue. The two functions are optional: the first
     * then copies from the stream, on any thread, and the second reads it on the loop. */
    hub_stream *stream;
    void (*take)(struct query_job *job, const named_stream *stream);
    void (*read)(struct query_job *job, const hub_stream *stream);

    /* At most one of these is set. The first works on the loop until the deadline, and is true once
     * it has ended. The second does it all, on any thread. */
    bool (*step)(struct query_job *job, int64_t deadline);
    void (*compute)(struct query_job *job);
} query_job;

/* The hub is flushed, and the params are valid only during the call. A failure leaves no work. */
typedef rpc_code query_method(hub *streams, msgpack_object_array params, query_job *job);

query_method query_get, query_forecast, query_smooth, query_reset, query_streams;

/* Appends the names of the stream's alarms that are on. */
void query_pack_alarms(const hub_stream *stream, filterd_bytes *out);
