/* Values of any size in JetStream, cut into messages, since nats.c 3.4 has no object store. A key's
 * value never changes, so nothing rests on a conditional write. The calls block. */
#pragma once

#include "daemon/cluster/nats/jetstream.h"

bool object_store_put(const jetstream *store, const char *key, const filterd_bytes *object,
                      filterd_error *error);

/* `out` must be empty. */
bool object_store_get(const jetstream *store, const char *key, filterd_bytes *out,
                      filterd_error *error);
