/* Starts and stops the daemon's parts in their order. */
#pragma once

#include "daemon/server.h"

/* On failure, those that started still need stopping. */
bool services_start(server *host, filterd_error *error);
void services_stop(server *host);

/* Once the loop has ended. */
void services_free(void);
