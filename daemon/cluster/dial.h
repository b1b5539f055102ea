/* Connecting to NATS as the settings say. These calls block, and any thread may make them. */
#pragma once

#include <nats/nats.h>

#include "daemon/base/config.h"

/* What every connection of this daemon has in common. NULL if a file cannot be used. */
natsOptions *dial_options(const config *settings, const char *name, filterd_error *error);

/* Connects to one of the listed servers, or of those that `known`, if given, has been told of. */
natsConnection *dial(natsOptions *options, const char *list, natsConnection *known,
                     filterd_error *error);

/* Why this thread's last call of the library failed. */
const char *dial_cause(natsStatus status);
