/* `read_span` for a back end that has only `replay`: a subscription that ends where it would become
 * live. It tells estimates, and the alarms that they turn. */
#pragma once

#include "daemon/server.h"

void replayed_read_span(server *host, backend_span *span);
