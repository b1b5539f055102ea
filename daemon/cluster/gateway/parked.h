/* One model's ticks that cannot be sent again, while it is away. They wait here and not in their
 * streams' queues, since an owner's state must follow from the log alone. */
#pragma once

#include "daemon/server.h"
#include "proto/cluster/wire.h"

/* Starts as {0}. */
typedef struct {
    struct parked_tick *ticks; /* the oldest first */
    uint64_t fields;           /* the digest of those that they were checked against */
} parked_ticks;

/* Copies the tick, and notes its time of arrival. */
void parked_add(parked_ticks *self, server *host, const hub_model *model, const hub_tick *tick);

/* The oldest, for the caller to submit again and free; or NULL. If the version is served with other
 * fields, it refuses them all instead. */
hub_tick *parked_take(parked_ticks *self, server *host, const wire_model *version);
