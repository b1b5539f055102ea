/* get, forecast, smooth, reset and streams. They go through the log like ticks, so each sees what
 * came before it, and is answered even if the owner changes meanwhile. */
#pragma once

#include "daemon/cluster/node.h"
#include "proto/cluster/report.h"

typedef struct queries queries;

/* Free it with free(), after the router, which ends every wait. */
queries *queries_new(cluster *node);

/* As `ask` of the back end. */
void queries_ask(queries *self, const char *method, msgpack_object_array params,
                 backend_answered *done, void *context);

/* One partition's REPORT_ANSWER. It takes over the memory, which is empty or has the item's data.
 */
void queries_take(queries *self, size_t partition, const report_item *item, filterd_bytes memory);
