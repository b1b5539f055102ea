#include "clients/lib/client.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <sys/random.h>
#include <utlist.h>

#include "clients/lib/session.h"
#include "core/base/arena.h"
#include "core/base/memory.h"
#include "proto/rpc/pack.h"
#include "proto/rpc/packed.h"
#include "proto/text/json.h"

#define DEFAULT_SECONDS 60.0               /* longer than a restart that replays a journal */
#define MAX_UNCONFIRMED ((size_t)16 << 20) /* half a million small ticks */

static const char *copy_text(arena *pool, const char *text)
{
    return text ? arena_strdup(pool, text) : NULL;
}

static void take_options(filterd_client *client, const filterd_client_options *given)
{
    filterd_client_options *own = &client->options;
    if (given)
        *own = *given;
    uint64_t random;
    if (getentropy(&random, sizeof random))
        abort();
    own->address = copy_text(client->pool, own->address ? own->address : FILTERD_DEFAULT_ADDRESS);
    own->source = own->source ? copy_text(client->pool, own->source)
                              : arena_printf(client->pool, "%016" PRIx64, random);
    own->token = copy_text(client->pool, own->token);
    own->ca_file = copy_text(client->pool, own->ca_file);
    own->tls |= own->ca_file != NULL;
    own->timeout = own->timeout > 0 ? own->timeout : DEFAULT_SECONDS;
    own->reconnect = own->reconnect != 0 ? own->reconnect : DEFAULT_SECONDS;
}

filterd_client *filterd_client_open(const filterd_client_options *options, filterd_error *error)
{
    filterd_client *client = memory_new(1, sizeof *client);
    client->pool = arena_new();
    take_options(client, options);
    client->box = outbox_new(client->options.source);
    bool lasting;
    if (strlen(client->options.source) > RPC_MAX_SOURCE)
        filterd_error_set(error, 0, "a source's name has at most %d bytes", RPC_MAX_SOURCE);
    else if (session_connect(client, &lasting, error))
        return client;
    filterd_client_close(client);
    return NULL;
}

static void forget_subscription(filterd_client *client, subscription *gone)
{
    subscription **place = &client->subscriptions;
    while (*place && *place != gone)
        place = &(*place)->next;
    *place = gone->next;
    subscription_free(gone);
}

void filterd_client_close(filterd_client *client)
{
    if (!client)
        return;
    while (client->subscriptions)
        forget_subscription(client, client->subscriptions);
    connection_close(client->conn);
    outbox_free(client->box);
    filterd_bytes_free(&client->call.frame);
    filterd_bytes_free(&client->call.result);
    arena_free(client->pool);
    free(client);
}

static bool has_room(const filterd_client *client)
{
    return outbox_size(client->box) < MAX_UNCONFIRMED;
}

bool filterd_client_tick(filterd_client *client, const char *stream, int64_t t,
                         const double *values, size_t count, filterd_error *error)
{
    size_t size = strlen(stream);
    if (!session_enter(client, error))
        return false;
    if (client->last_id == INT64_MAX)
        return filterd_fail(error, 0, "no id is left");
    if (!outbox_fits(client->box, size, count, client->max_frame) &&
        !filterd_client_poll(client, 0, error))
        return false;
    if (!outbox_fits(client->box, size, count, client->max_frame))
        return filterd_fail(error, 0, "a name of %zu bytes with %zu values is too large a tick",
                            size, count);
    if (!has_room(client) && !session_await(client, has_room, error))
        return false;
    outbox_add(client->box, stream, size, t, values, count, ++client->last_id);
    client->counts.sent++;
    return true;
}

bool filterd_client_set_id(filterd_client *client, int64_t id, filterd_error *error)
{
    if (id <= client->last_id)
        return filterd_fail(error, 0, "id %" PRId64 " is not above %" PRId64, id, client->last_id);
    client->last_id = id - 1;
    return true;
}

bool filterd_client_poll(filterd_client *client, double timeout, filterd_error *error)
{
    if (!session_enter(client, error))
        return false;
    session_flush(client);
    bool moved;
    return session_step(client, session_deadline(timeout), &moved, error);
}

/* Starts the call's frame, after the ticks before it. The params follow. */
static filterd_bytes *begin_call(filterd_client *client, const char *method, size_t params)
{
    session_flush(client);
    client->call.frame.size = 0;
    client->call.in_order =
        !strcmp(method, "sync") || !strcmp(method, "tick") || !strcmp(method, "ticks");
    client->call.request = ++client->last_request;
    pack_request(&client->call.frame, client->call.request, method, params);
    return &client->call.frame;
}

static bool is_answered(const filterd_client *client)
{
    return !client->call.waiting;
}

static bool finish_call(filterd_client *client, filterd_error *error)
{
    session_call(client);
    bool ok = session_await(client, is_answered, error);
    client->call.waiting = false;
    return ok && (!client->call.result.failed || filterd_fail(error, 0, "out of memory"));
}

bool filterd_client_sync(filterd_client *client, filterd_error *error)
{
    if (!session_enter(client, error))
        return false;
    begin_call(client, "sync", 0);
    if (!finish_call(client, error))
        return false;
    session_confirm(client, client->call.request);
    return true;
}

/* A reset has no id. Syncing before it leaves no tick to be resent after it, and a second reset
 * with no tick between changes nothing, so it can be repeated until it is synced too. */
bool filterd_client_reset(filterd_client *client, const char *stream, filterd_error *error)
{
    if (!filterd_client_sync(client, error))
        return false;
    uint64_t reconnections;
    do {
        reconnections = client->counts.reconnections;
        pack_text(begin_call(client, "reset", 1), stream);
        if (!finish_call(client, error) || !filterd_client_sync(client, error))
            return false;
    } while (reconnections != client->counts.reconnections);
    return true;
}

/* The newest subscription is the list's first. */
static bool is_subscribed(const filterd_client *client)
{
    return client->subscriptions->remote != 0;
}

int filterd_client_subscribe(filterd_client *client, const char *pattern,
                             const filterd_subscribe_options *options, filterd_error *error)
{
    if (!session_enter(client, error))
        return 0;
    session_flush(client);
    subscription *added = subscription_new(++client->last_subscription, pattern, options);
    LL_PREPEND(client->subscriptions, added);
    if (client->conn)
        subscription_request(added, ++client->last_request, connection_output(client->conn));
    if (session_await(client, is_subscribed, error))
        return added->number;
    forget_subscription(client, added);
    return 0;
}

bool filterd_client_unsubscribe(filterd_client *client, int number, filterd_error *error)
{
    subscription *found;
    LL_SEARCH_SCALAR(client->subscriptions, found, number, number);
    if (!session_enter(client, error))
        return false;
    if (!found)
        return filterd_fail(error, 0, "no subscription %d", number);
    /* One that is being renewed has no remote id yet; its estimates are merely ignored. */
    if (client->conn && found->remote) {
        pack_request(connection_output(client->conn), ++client->last_request, "unsubscribe", 1);
        pack_int(connection_output(client->conn), found->remote);
    }
    forget_subscription(client, found);
    return filterd_client_poll(client, 0, error);
}

static void pack_json(filterd_bytes *out, json_t *value)
{
    if (json_is_array(value)) {
        pack_array(out, json_array_size(value));
        for (size_t i = 0; i < json_array_size(value); i++)
            pack_json(out, json_array_get(value, i));
    } else if (json_is_object(value)) {
        pack_map(out, json_object_size(value));
        for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at)) {
            pack_text(out, json_object_iter_key(at));
            pack_json(out, json_object_iter_value(at));
        }
    } else if (json_is_integer(value)) {
        pack_int(out, json_integer_value(value));
    } else if (json_is_real(value)) {
        pack_real(out, json_real_value(value));
    } else if (json_is_boolean(value)) {
        pack_bool(out, json_is_true(value));
    } else {
        pack_text(out, json_string_value(value)); /* nil for null */
    }
}

char *filterd_client_call(filterd_client *client, const char *method, const char *params,
                          filterd_error *error)
{
    if (!session_enter(client, error))
        return NULL;
    json_error_t problem;
    json_t *list = json_loads(params ? params : "[]", 0, &problem);
    bool ok = json_is_array(list) || filterd_fail(error, 0, "the params are no JSON array: %s",
                                                  list ? "found an object" : problem.text);
    if (ok) {
        filterd_bytes *frame = begin_call(client, method, json_array_size(list));
        for (size_t i = 0; i < json_array_size(list); i++)
            pack_json(frame, json_array_get(list, i));
        ok = finish_call(client, error);
    }
    json_decref(list);
    return ok ? memory_strdup((const char *)client->call.result.data) : NULL;
}

const char *filterd_client_error_code(const filterd_client *client)
{
    return client->code;
}

const char *filterd_client_source(const filterd_client *client)
{
    return client->options.source;
}

filterd_client_counts filterd_client_count(const filterd_client *client)
{
    return client->counts;
}

void filterd_update_json(const filterd_update *update, filterd_bytes *out)
{
    /* The client has no model, so it fills in the few members of one that the writer reads. */
    filterd_pair outputs[FILTERD_MAX_OUTPUTS];
    for (size_t i = 0; i < update->outputs; i++)
        outputs[i].name.text = update->output_names[i];
    filterd_spec spec = {.outputs = {.count = update->outputs, .items = outputs}};
    filterd_model_info info = {.spec = &spec,
                               .channels = update->channels,
                               .outputs = update->outputs,
                               .layout = update->layout};
    strncpy(info.hash, update->model, sizeof info.hash - 1);
    filterd_json_estimate(out, &info, update->stream, &update->estimate);
}
