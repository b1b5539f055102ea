/* Requests whose answers come from the cluster. */
#include "core/base/memory.h"
#include "daemon/rpc/methods.h"
#include "proto/rpc/names.h"
#include "proto/rpc/pack.h"

static void on_answered(void *context, rpc_code code, const char *cause,
                        const filterd_bytes *result)
{
    methods_answer(context, code, cause, result);
}

void methods_ask_remote(connection *client, const rpc_message *message, const char *method)
{
    const server_remote *remote = &client->port->host->remote;
    methods_defer(client, message, true);
    remote->ask(remote->context, method, message->params, on_answered, client);
}

/* Ends the wait without a reply. */
static void go_on(connection *client)
{
    client->deferred.request = false;
    methods_answer(client, RPC_OK, NULL, &(filterd_bytes){0});
}

static void on_settled(void *context, rpc_code code, const char *cause, uint64_t cursor)
{
    (void)cause, (void)cursor;
    connection *client = context;
    client->settled = true;
    client->settled_code = code;
    go_on(client);
}

bool methods_settle_remote(connection *client, const rpc_message *message, bool watch,
                           rpc_code *code)
{
    if (client->settled) {
        client->settled = false;
        *code = watch ? client->settled_code : RPC_OK;
        return true;
    }
    const server *host = client->port->host;
    msgpack_object_str text;
    if (watch && unpack_str(unpack_param(message->params, 0), &text) &&
        text.size <= host->config->max_name && names_check_pattern(text.ptr, text.size, NULL)) {
        char pattern[JOURNAL_MAX_NAME + 1];
        snprintf(pattern, sizeof pattern, "%.*s", (int)text.size, text.ptr);
        host->remote.want(host->remote.context, pattern);
    }
    methods_defer(client, message, false);
    host->remote.settle(host->remote.context, NULL, 0, on_settled, client);
    return false;
}

/* A sender for one tick, so that an outcome which comes after the wait has failed is dropped. */
typedef struct {
    hub_sender sender;
    connection *client;
    bool answered;
} awaited;

static void on_outcome(hub_sender *sender, const hub_outcome *outcome)
{
    awaited *self = (awaited *)sender;
    self->answered = true;
    methods_tick_done(&self->client->sender, outcome);
}

static void on_tick_settled(void *context, rpc_code code, const char *cause, uint64_t cursor)
{
    (void)cursor;
    awaited *self = context;
    if (self->answered) {
        go_on(self->client);
    } else {
        hub_forget_sender(self->client->port->host->hub, &self->sender);
        methods_answer(self->client, code ? code : RPC_UNAVAILABLE,
                       code ? cause : "the tick's outcome was lost on its way", NULL);
    }
    free(self);
}

void methods_tick_remote(connection *client, const rpc_message *message, hub_tick *tick)
{
    const server_remote *remote = &client->port->host->remote;
    awaited *self = memory_new(1, sizeof *self);
    *self = (awaited){.sender.done = on_outcome, .client = client};
    tick->sender = &self->sender;
    methods_submit(client, tick);
    if (self->answered) {
        free(self);
        return;
    }
    methods_defer(client, message, true);
    remote->settle(remote->context, tick->stream, tick->stream_size, on_tick_settled, self);
}
