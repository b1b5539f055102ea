/* Finds a message's method among the services, checks that it may run now, and runs it. */
#pragma once

#include "daemon/rpc/connection.h"

/* False if the message has to wait, and nothing was done. */
bool methods_call(connection *client, const rpc_message *message);

/* Whether a tick notification would have to wait. */
bool methods_ticks_must_wait(const connection *client);

/* The port's own: those that are neither an input nor an output. */
extern const rpc_handlers methods_builtin;
