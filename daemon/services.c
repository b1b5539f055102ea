#include "daemon/services.h"

#include "core/base/memory.h"
#include "daemon/cluster/service.h"
#include "daemon/models/watcher.h"
#include "daemon/rpc/service.h"
#include "daemon/storage/storage.h"
#include "daemon/web/services.h"

/* Stored streams come back before the model directory is read, and both before any client is
 * heard. The store stops last, once no more ticks can come. */
static const server_service *const services[] = {
    &cluster_service,      &storage_service,
    &watcher_service,      &web_line_out_service, /* stops after all that take ticks in */
    &cluster_join_service, &rpc_service,
    &web_line_service,     &web_http_service,
};

static void *states[COUNT_OF(services)];

bool services_start(server *host, filterd_error *error)
{
    for (size_t i = 0; i < COUNT_OF(services); i++) {
        if (!services[i]->start(host, &states[i], error)) {
            states[i] = NULL;
            return false;
        }
    }
    return true;
}

void services_stop(server *host)
{
    for (size_t i = COUNT_OF(services); i-- > 0;) {
        hub_flush(host->hub);
        if (states[i])
            services[i]->stop(states[i]);
        states[i] = NULL;
    }
}
