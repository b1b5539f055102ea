#include "daemon/rpc/methods.h"

#include "core/base/memory.h"
#include "daemon/base/log.h"
#include "daemon/models/watcher.h"
#include "daemon/query/query.h"
#include "daemon/rpc/replies.h"
#include "proto/rpc/names.h"
#include "proto/rpc/pack.h"

static void on_synced(void *context, rpc_code code, const char *cause, uint64_t cursor)
{
    filterd_bytes result = {0};
    pack_map(&result, 1);
    pack_text(&result, "cursor");
    if (replies_client(context)->port->host->backend.replay)
        pack_uint(&result, cursor);
    else
        pack_nil(&result);
    replies_answer(context, code, cause, &result);
    filterd_bytes_free(&result);
}

static bool call_sync(connection *client, const rpc_message *message)
{
    server *host = client->port->host;
    if (client->held)
        replies_answer_now(client, message, client->held, HUB_HELD_CAUSE, NULL);
    else
        host->backend.sync(&host->backend, on_synced, replies_defer(client, message, REPLY_SMALL));
    return true;
}

static void on_models_settled(void *context, rpc_code code, const char *cause, uint64_t cursor)
{
    (void)cursor;
    server *host = replies_client(context)->port->host;
    filterd_bytes result = {0};
    pack_map(&result, query_listed_models(host));
    for (const hub_model *model = hub_models(host->hub); model; model = model->hh.next) {
        if (model->serving || model->error) {
            pack_text(&result, model->name);
            pack_map(&result, 2);
            pack_key_text(&result, "hash", model->serving ? model->info->hash : NULL);
            pack_key_text(&result, "error", model->error);
        }
    }
    replies_answer(context, code, cause, &result);
    filterd_bytes_free(&result);
}

static void on_reloaded(void *context, const char *cause)
{
    backend *store = &replies_client(context)->port->host->backend;
    if (cause)
        on_models_settled(context, RPC_UNAVAILABLE, cause, 0);
    else
        store->settle_models(store, on_models_settled, context);
}

static bool call_reload(connection *client, const rpc_message *message)
{
    watcher_reload(client->port->host->watcher, on_reloaded,
                   replies_defer(client, message, REPLY_BARRIER));
    return true;
}

static bool refuse(connection *client, const rpc_message *message, rpc_code code, const char *cause)
{
    hub_flush(client->port->host->hub);
    replies_answer_now(client, message, code, cause, NULL);
    return true;
}

static bool answer_with(connection *client, const rpc_message *message,
                        void (*pack)(server *host, filterd_bytes *out))
{
    filterd_bytes result = {0};
    pack(client->port->host, &result);
    replies_answer_now(client, message, RPC_OK, NULL, &result);
    filterd_bytes_free(&result);
    return true;
}

static bool call_models(connection *client, const rpc_message *message)
{
    return answer_with(client, message, query_models);
}

static bool call_stats(connection *client, const rpc_message *message)
{
    return answer_with(client, message, query_stats);
}

/* A wrong token ends the connection, so that guessing costs a connection a guess. */
static bool call_auth(connection *client, const rpc_message *message)
{
    server *host = client->port->host;
    msgpack_object_str token;
    if (!unpack_str(unpack_param(message->params, 0), &token))
        return refuse(client, message, RPC_BAD_PARAMS, "auth takes [token], a string");
    client->access = tokens_check(host->tokens, token.ptr, token.size);
    if (!client->access) {
        host->stats.auth_failures++;
        log_limited("%s: wrong token; closing the connection", client->peer);
        connection_leave(client);
        return refuse(client, message, RPC_UNAUTHORIZED, "wrong token");
    }
    filterd_bytes result = {0};
    pack_map(&result, 1);
    pack_key_text(&result, "access", client->access == ACCESS_WRITE ? "write" : "read");
    replies_answer_now(client, message, RPC_OK, NULL, &result);
    filterd_bytes_free(&result);
    return true;
}

static const rpc_method *find_method(const rpc_port *port, msgpack_object_str name)
{
    for (const rpc_handlers **at = port->handlers; *at; at++)
        for (const rpc_method *method = (*at)->methods; method->name; method++)
            if (unpack_equals(name, method->name))
                return method;
    return NULL;
}

static void on_answered(void *context, rpc_code code, const char *cause, filterd_bytes *result)
{
    replies_answer(context, code, cause, result);
}

static bool ask(connection *client, const rpc_message *message, reply_weight weight)
{
    server *host = client->port->host;
    host->backend.ask(&host->backend, find_method(client->port, message->method)->name,
                      message->params, on_answered, replies_defer(client, message, weight));
    return true;
}

static bool ask_small(connection *client, const rpc_message *message)
{
    return ask(client, message, REPLY_SMALL);
}

static bool ask_large(connection *client, const rpc_message *message)
{
    return ask(client, message, REPLY_LARGE);
}

static const rpc_method methods[] = {
    {"sync", call_sync, ACCESS_READ, RPC_PIPELINED},
    {"get", ask_small, ACCESS_READ, RPC_PIPELINED},
    {"forecast", ask_large, ACCESS_READ, RPC_PIPELINED},
    {"smooth", ask_large, ACCESS_READ, RPC_PIPELINED},
    {"streams", ask_large, ACCESS_READ, RPC_PIPELINED},
    {"reset", ask_small, ACCESS_WRITE, RPC_PIPELINED},
    {"models", call_models, ACCESS_READ, RPC_IN_TURN},
    {"stats", call_stats, ACCESS_READ, RPC_IN_TURN},
    {"reload", call_reload, ACCESS_WRITE, RPC_IN_TURN},
    {"auth", call_auth, ACCESS_NONE, RPC_IN_TURN},
    {0},
};

const rpc_handlers methods_builtin = {.methods = methods};

bool methods_ticks_must_wait(const connection *client)
{
    const server *host = client->port->host;
    return client->replies_weight >= REPLY_BARRIER || server_paused(host) ||
           hub_sender_is_full(host->hub, &client->sender);
}

static bool must_wait(const connection *client, rpc_order order, rpc_kind kind)
{
    if (order == RPC_SUBMITS && methods_ticks_must_wait(client))
        return true;
    if (order == RPC_SUBMITS && kind == RPC_NOTIFICATION)
        return false;
    if (order != RPC_SUBMITS) {
        hub_flush(client->port->host->hub); /* earlier ticks' responses come first */
        if (client->sender.waiting)
            return true;
    }
    bool overtakes = order != RPC_IN_TURN && client->port->host->backend.remote &&
                     client->replies_weight < REPLIES_ROOM;
    return (client->replies && !overtakes) || outbox_is_overdrawn(client);
}

bool methods_call(connection *client, const rpc_message *message)
{
    const rpc_method *found = find_method(client->port, message->method);
    if (must_wait(client, found ? found->order : RPC_IN_TURN, message->kind))
        return false;
    if (found && client->access >= found->access)
        return found->call(client, message);
    if (!client->access)
        return refuse(client, message, RPC_UNAUTHORIZED,
                      "this daemon needs a token: call auth first");
    char quoted[NAMES_QUOTE_SIZE];
    filterd_error error;
    rpc_code code = found
                        ? rpc_fail(&error, RPC_FORBIDDEN,
                                   "%s needs a write token, and this one only reads", found->name)
                        : rpc_fail(&error, RPC_UNKNOWN_METHOD, "no method '%s'",
                                   names_quote(message->method.ptr, message->method.size, quoted));
    return refuse(client, message, code, error.message);
}
