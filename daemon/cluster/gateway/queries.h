/* get, forecast, smooth, reset and streams. They go through the log like ticks, so each sees what
 * came before it, and is answered even if the owner changes meanwhile. Forecasts and smoothings are
 * computed off the owner's loop, and time out if it dies after a later checkpoint. */
#pragma once

#include "daemon/cluster/node.h"

typedef struct queries queries;

/* Free it with free(), after the router, which ends every wait. */
queries *queries_new(cluster *node);

/* As `ask` of the back end. */
void queries_ask(queries *self, const char *method, msgpack_object_array params,
                 backend_answered *done, void *context);

/* One partition's answer: the result, or with a code the cause. */
void queries_take(queries *self, uint64_t number, rpc_code code, bytes_reader answer);
