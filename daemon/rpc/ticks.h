/* What the methods tick and ticks share. */
#pragma once

#include "daemon/rpc/methods.h"

/* An id with room for a source that came as a number. */
typedef struct {
    hub_id id;
    char digits[24];
} tick_id;

/* Reads the source of [source, x] and returns x; anything else is x itself. NULL for a bad one. */
const msgpack_object *ticks_read_source(const msgpack_object *object, tick_id *out);

/* Tells the sender of a tick that was never queued, after those that were. */
void ticks_refuse(hub *streams, const hub_tick *tick, rpc_code code, const char *cause);

/* Its sender hears of a refusal, whether that comes at once or from the engine. */
static inline void ticks_submit(hub *streams, const hub_tick *tick)
{
    filterd_error error;
    rpc_code code = hub_submit(streams, tick, &error);
    if (code)
        ticks_refuse(streams, tick, code, error.message);
}

/* The same for up to HUB_PREFETCH, in a cluster. */
void ticks_route(hub *streams, const hub_tick *ticks, size_t count);

/* The error map of a refused tick, with room for `more` keys. */
void ticks_pack_refusal(filterd_bytes *out, const hub_outcome *outcome, size_t more);
