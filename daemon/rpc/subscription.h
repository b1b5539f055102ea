/* A connection's subscriptions: estimates and events into its outbox, or counted as lost. */
#pragma once

#include "daemon/rpc/connection.h"

/* The methods subscribe and unsubscribe. */
rpc_code subscriptions_add(connection *client, msgpack_object_array params, filterd_bytes *out,
                           filterd_error *error);
rpc_code subscriptions_remove(connection *client, msgpack_object_array params, filterd_bytes *out,
                              filterd_error *error);

/* Queues what they have gathered: packed batches, counts of losses, and cursors. The hub must be
 * flushed. */
void subscriptions_settle(connection *client);

void subscriptions_end(connection *client);

void subscriptions_pack_dropped(filterd_bytes *out, uint64_t id, uint64_t count);
