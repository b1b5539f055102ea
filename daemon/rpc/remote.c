/* Requests whose answers come from the cluster. */
#include "core/base/memory.h"
#include "daemon/rpc/ticks.h"
#include "proto/rpc/names.h"
#include "proto/rpc/pack.h"

static void on_answered(void *context, rpc_code code, const char *cause,
                        const filterd_bytes *result)
{
    replies_answer(context, code, cause, result);
}

void methods_ask_remote(connection *client, const rpc_message *message, const char *method,
                        reply_weight weight)
{
    const server_remote *remote = &client->port->host->remote;
    remote->ask(remote->context, method, message->params, on_answered,
                replies_defer(client, message, weight));
}

static void on_settled(void *context, rpc_code code, const char *cause, uint64_t cursor)
{
    (void)cause, (void)cursor;
    connection *client = replies_client(context);
    client->settled = true;
    client->settled_code = code;
    replies_close(context); /* with no response: the message is tried again */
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
    host->remote.settle(host->remote.context, NULL, 0, on_settled,
                        replies_defer(client, message, REPLY_BARRIER));
    return false;
}

/* A sender for one tick, so that an outcome which comes after the wait has failed is dropped. */
typedef struct {
    hub_sender sender;
    reply *reply; /* NULL once it is answered */
} awaited;

static void on_outcome(hub_sender *sender, const hub_outcome *outcome)
{
    awaited *self = (awaited *)sender;
    methods_pack_outcome(replies_open(self->reply), outcome);
    replies_close(self->reply);
    self->reply = NULL;
}

static void on_tick_settled(void *context, rpc_code code, const char *cause, uint64_t cursor)
{
    (void)cursor;
    awaited *self = context;
    if (self->reply) {
        hub_forget_sender(replies_client(self->reply)->port->host->hub, &self->sender);
        replies_answer(self->reply, code ? code : RPC_UNAVAILABLE,
                       code ? cause : "the tick's outcome was lost on its way", NULL);
    }
    free(self);
}

void methods_tick_remote(connection *client, const rpc_message *message, hub_tick *tick)
{
    const server_remote *remote = &client->port->host->remote;
    awaited *self = memory_new(1, sizeof *self);
    *self = (awaited){{on_outcome}, replies_defer(client, message, REPLY_SMALL)};
    tick->sender = &self->sender;
    ticks_submit(client->port->host->hub, tick);
    if (self->reply)
        remote->settle(remote->context, tick->stream, tick->stream_size, on_tick_settled, self);
    else
        free(self);
}
