/* In place of the rest, in a build without nats.c. */
#include "daemon/services.h"

static bool start(server *host, void **state, filterd_error *error)
{
    (void)state;
    return !host->config->nats ||
           filterd_fail(error, 0,
                        "this filterd was built without --nats: install libnats-dev and "
                        "configure with -Dnats=enabled");
}

const server_service cluster_service = {.start = start}, cluster_join_service = {.start = start};
