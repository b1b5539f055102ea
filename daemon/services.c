#include "daemon/services.h"

#include "core/base/memory.h"
#include "daemon/models/watcher.h"

/* They start from the top and stop from the bottom. So stored streams are back before the model
 * directory is read, and outputs and back ends still run when the inputs hand in their last
 * ticks. */
static const server_service *const services[] = {
    &cluster_service,
    &storage_service,
    &webhook_output,
    &watcher_service,
    &line_output,
    &mqtt_output,
    &cluster_join_service,

    /* The ports, and the outputs that use them. */
    &rpc_service,
    &http_service,
    &rpc_output,
    &events_output,
    &history_output,
    &live_output,

    &rpc_input,
    &line_tcp_input,
    &line_http_input,
    &json_input,
    &mqtt_input,
    NULL,
};

static void *states[COUNT_OF(services)];
static size_t started;

bool services_start(server *host, filterd_error *error)
{
    host->services = services;
    host->states = states;
    for (; services[started]; started++)
        if (services[started]->start && !services[started]->start(host, &states[started], error))
            return false;
    host->ready = true;
    return true;
}

void services_stop(server *host)
{
    for (size_t i = started; i-- > 0;) {
        hub_flush(host->hub);
        if (states[i] && services[i]->stop)
            services[i]->stop(states[i]);
    }
}

void services_free(void)
{
    for (size_t i = COUNT_OF(services) - 1; i-- > 0;)
        if (states[i] && services[i]->free)
            services[i]->free(states[i]);
}
