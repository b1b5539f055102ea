/* Connecting to NATS as the settings say. These calls block, and any thread may make them. */
#pragma once

#include <nats/nats.h>

#include "core/base/bytes.h"
#include "daemon/base/config.h"

/* Connects to one of the servers, whose URLs stand between commas. The library will not reconnect:
 * it holds its lock while it tries, which would stall the loop. NULL, with an error, on failure. */
natsConnection *dial(const config *settings, const char *servers, const char *name,
                     filterd_error *error);

/* Appends, each after a comma, the servers that this connection has been told of. */
void dial_add_discovered(filterd_bytes *servers, const config *settings, natsConnection *known);

/* Why this thread's last call of the library failed. */
const char *dial_cause(natsStatus status);
