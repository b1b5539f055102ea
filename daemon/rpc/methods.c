#include "daemon/rpc/methods.h"

#include "core/base/memory.h"
#include "daemon/base/log.h"
#include "daemon/models/watcher.h"
#include "daemon/query.h"
#include "daemon/rpc/subscription.h"
#include "proto/rpc/names.h"
#include "proto/rpc/pack.h"

static void on_synced(void *context, rpc_code code, const char *cause, uint64_t cursor)
{
    filterd_bytes result = {0};
    pack_map(&result, 1);
    pack_text(&result, "cursor");
    if (replies_client(context)->port->host->store.cursor)
        pack_uint(&result, cursor);
    else
        pack_nil(&result);
    replies_answer(context, code, cause, &result);
    filterd_bytes_free(&result);
}

static void call_sync(connection *client, const rpc_message *message)
{
    hub_flush(client->port->host->hub); /* earlier ticks' responses come first */
    server_sync(client->port->host, on_synced, replies_defer(client, message, REPLY_SMALL));
}

static void on_spread(void *context, rpc_code code, const char *cause, uint64_t cursor)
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
    const server_remote *remote = &replies_client(context)->port->host->remote;
    if (remote->spread && !cause)
        remote->spread(remote->context, on_spread, context);
    else
        on_spread(context, cause ? RPC_UNAVAILABLE : RPC_OK, cause, 0);
}

static void call_reload(connection *client, const rpc_message *message)
{
    hub_flush(client->port->host->hub);
    watcher_reload(client->port->host->watcher, on_reloaded,
                   replies_defer(client, message, REPLY_BARRIER));
}

/* A wrong token ends the connection, so that guessing costs a connection a guess. */
static rpc_code run_auth(connection *client, msgpack_object_array params, filterd_bytes *out,
                         filterd_error *error)
{
    server *host = client->port->host;
    msgpack_object_str token;
    if (!unpack_str(unpack_param(params, 0), &token))
        return rpc_fail(error, RPC_BAD_PARAMS, "auth takes [token], a string");
    client->access = tokens_check(host->tokens, token.ptr, token.size);
    if (!client->access) {
        host->stats.auth_failures++;
        log_limited("%s: wrong token; closing the connection", client->peer);
        connection_leave(client);
        return rpc_fail(error, RPC_UNAUTHORIZED, "wrong token");
    }
    pack_map(out, 1);
    pack_key_text(out, "access", client->access == ACCESS_WRITE ? "write" : "read");
    return RPC_OK;
}

/* One of the three functions is set. */
typedef struct {
    const char *name;
    access_level access;
    bool submits;
    void (*call)(connection *client, const rpc_message *message); /* replies by itself */
    rpc_code (*run)(connection *client, msgpack_object_array params, filterd_bytes *out,
                    filterd_error *error);
    query *ask;
    enum {
        HERE,
        IN_ORDER, /* it goes through the logs, and so need not wait for earlier replies */
        AT_OWNER, /* likewise */
        ONCE_SETTLED,
        ONCE_WATCHED
    } in_cluster;
    bool large; /* its result may be */
} method;

static const method methods[] = {
    {"tick", ACCESS_WRITE, .submits = true, .call = methods_tick, .in_cluster = IN_ORDER},
    {"ticks", ACCESS_WRITE, .submits = true, .call = methods_ticks, .in_cluster = IN_ORDER},
    {"sync", ACCESS_READ, .call = call_sync, .in_cluster = IN_ORDER},
    {"subscribe", ACCESS_READ, .run = subscriptions_add, .in_cluster = ONCE_WATCHED},
    {"unsubscribe", ACCESS_READ, .run = subscriptions_remove, .in_cluster = ONCE_SETTLED},
    {"get", ACCESS_READ, .ask = query_get, .in_cluster = AT_OWNER},
    {"forecast", ACCESS_READ, .ask = query_forecast, .in_cluster = AT_OWNER, .large = true},
    {"smooth", ACCESS_READ, .ask = query_smooth, .in_cluster = AT_OWNER, .large = true},
    {"streams", ACCESS_READ, .ask = query_streams, .in_cluster = AT_OWNER, .large = true},
    {"models", ACCESS_READ, .ask = query_models},
    {"stats", ACCESS_READ, .ask = query_stats},
    {"reset", ACCESS_WRITE, .ask = query_reset, .in_cluster = AT_OWNER},
    {"reload", ACCESS_WRITE, .call = call_reload},
    {"auth", ACCESS_NONE, .run = run_auth},
};

static const method *find_method(msgpack_object_str name)
{
    for (size_t i = 0; i < COUNT_OF(methods); i++)
        if (unpack_equals(name, methods[i].name))
            return &methods[i];
    return NULL;
}

bool methods_ticks_must_wait(const connection *client)
{
    return client->replies_weight >= REPLY_BARRIER || server_paused(client->port->host);
}

static bool must_wait(const connection *client, const method *found, rpc_kind kind)
{
    const server *host = client->port->host;
    if (found && found->submits && methods_ticks_must_wait(client))
        return true;
    if (found && found->submits && kind == RPC_NOTIFICATION)
        return false;
    bool overtakes = found && host->remote.ask && client->replies_weight < REPLIES_ROOM &&
                     (found->in_cluster == IN_ORDER || found->in_cluster == AT_OWNER);
    return (client->replies && !overtakes) || outbox_is_overdrawn(client);
}

static rpc_code run_method(connection *client, const method *found, const rpc_message *message,
                           filterd_bytes *out, filterd_error *error)
{
    char quoted[NAMES_QUOTE_SIZE];
    if (!client->access && (!found || found->access))
        return rpc_fail(error, RPC_UNAUTHORIZED, "this daemon needs a token: call auth first");
    if (!found)
        return rpc_fail(error, RPC_UNKNOWN_METHOD, "no method '%s'",
                        names_quote(message->method.ptr, message->method.size, quoted));
    if (client->access < found->access)
        return rpc_fail(error, RPC_FORBIDDEN, "%s needs a write token, and this one only reads",
                        found->name);
    return found->run ? found->run(client, message->params, out, error)
                      : found->ask(client->port->host, message->params, out, error);
}

bool methods_call(connection *client, const rpc_message *message)
{
    const method *found = find_method(message->method);
    if (must_wait(client, found, message->kind))
        return false;
    if (found && found->call && client->access >= found->access) {
        found->call(client, message);
        return true;
    }
    if (found && found->in_cluster && client->access >= found->access &&
        client->port->host->remote.ask) {
        rpc_code waited = RPC_OK;
        if (found->in_cluster == AT_OWNER) {
            methods_ask_remote(client, message, found->name,
                               found->large ? REPLY_LARGE : REPLY_SMALL);
            return true;
        }
        if (!methods_settle_remote(client, message, found->in_cluster == ONCE_WATCHED, &waited))
            return false;
        if (waited) {
            replies_answer_now(client, message, waited, "the cluster did not answer; try again",
                               NULL);
            return true;
        }
    }
    hub_flush(client->port->host->hub);
    filterd_bytes *result = &client->port->result;
    filterd_error error;
    result->failed = false;
    rpc_code code = run_method(client, found, message, result, &error);
    replies_answer_now(client, message, code, error.message, result);
    result->size = 0;
    return true;
}
