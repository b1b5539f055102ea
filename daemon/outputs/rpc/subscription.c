/* A connection's subscriptions: estimates and events into its outbox, or counted as lost. */
#include <math.h>
#include <utlist.h>

#include "core/base/duration.h"
#include "core/base/memory.h"
#include "daemon/base/log.h"
#include "daemon/rpc/replies.h"
#include "daemon/services.h"
#include "proto/rpc/names.h"
#include "proto/rpc/pack.h"

#define BATCH_BYTES (128 << 10) /* of rows, past which a packed batch is sent */
#define MAX_EVERY 1e9           /* seconds */

/* The packed estimates of one model, gathered during a turn. */
typedef struct batch {
    const filterd_model *model; /* retained while it has rows */
    size_t width;
    filterd_bytes layout, names, rows;
    struct batch *next;
} batch;

typedef struct subscription {
    uint64_t id;
    connection *client;
    stats *stats;
    pubsub_subscription *source;
    bool lifecycle, cursors;
    bool progressed; /* since its last cursor */
    uint64_t dropped;
    batch *batches;
    struct subscription *prev, *next; /* among the unsettled */
    UT_hash_handle hh;
} subscription;

static void unsettle(subscription *self)
{
    if (!self->prev)
        DL_APPEND(self->client->unsettled, self);
}

static void send_batch(subscription *self, batch *gathered)
{
    if (!gathered->model)
        return;
    filterd_bytes *out = outbox_open(self->client);
    pack_notification(out, "estimates", 4);
    pack_uint(out, self->id);
    filterd_bytes_append(out, gathered->layout.data, gathered->layout.size);
    pack_str(out, (const char *)gathered->names.data, gathered->names.size);
    pack_bin_head(out, gathered->rows.size);
    out->failed |= gathered->layout.failed || gathered->names.failed || gathered->rows.failed;
    outbox_append(self->client, &gathered->rows);
    gathered->layout.size = gathered->names.size = gathered->rows.size = 0;
    filterd_model_release(gathered->model);
    gathered->model = NULL;
}

static void send_batches(subscription *self)
{
    for (batch *at = self->batches; at; at = at->next)
        send_batch(self, at);
}

static void send_dropped(subscription *self)
{
    send_batches(self);
    outbox_pack_dropped(outbox_open(self->client), self->id, self->dropped);
    self->dropped = 0;
}

static bool admit_slowly(subscription *self)
{
    connection *client = self->client;
    outbox_open(client);
    if (self->dropped && outbox_has_recovered(client))
        send_dropped(self);
    if (!self->dropped && outbox_has_room(client)) {
        self->stats->sent++;
        if (self->cursors) {
            self->progressed = true;
            unsettle(self);
        }
        return true;
    }
    if (self->dropped++ == 0)
        log_limited("%s: this subscriber has fallen too far behind, and loses estimates",
                    client->peer);
    self->stats->dropped++;
    unsettle(self);
    return false;
}

/* Whether one more message may be queued; if not, it is counted as lost. */
static inline bool admit(subscription *self)
{
    if (self->dropped || self->cursors || !outbox_is_flowing(self->client))
        return admit_slowly(self);
    self->stats->sent++;
    return true;
}

static void on_estimate(void *context, const hub_update *update)
{
    subscription *self = context;
    if (!admit(self))
        return;
    if (update->sole) {
        filterd_bytes_append(&self->client->out, PUBSUB_FRAME_HEAD, sizeof PUBSUB_FRAME_HEAD - 1);
        rpc_template_encode(update->form, update->stream, update->stream_size, update->estimate,
                            &self->client->out);
        return;
    }
    const filterd_bytes *frame = pubsub_frame(update);
    filterd_bytes_append(&self->client->out, frame->data, frame->size);
    self->client->out.failed |= frame->failed;
}

static batch *open_batch(subscription *self, const hub_update *update)
{
    size_t prefix = strcspn(update->stream, ".") + 1;
    batch *spare = NULL;
    for (batch *at = self->batches; at; at = at->next) {
        /* Rows from an earlier version of the model go first, to keep each stream in order. */
        if (at->names.size >= prefix && !memcmp(at->names.data, update->stream, prefix))
            send_batch(self, at);
        spare = at->model ? spare : at;
    }
    if (!spare) {
        spare = memory_new(1, sizeof *spare);
        LL_PREPEND(self->batches, spare);
    }
    spare->model = filterd_model_retain(update->model);
    spare->width = filterd_model_describe(update->model)->width;
    rpc_template_layout(update->form, &spare->layout);
    unsettle(self);
    return spare;
}

static inline void add_row(batch *gathered, const hub_update *update)
{
    size_t name_size = update->stream_size, values_size = gathered->width * sizeof(double);
    uint8_t *name = filterd_bytes_reserve(&gathered->names, name_size + 1);
    rpc_row *row = (rpc_row *)filterd_bytes_reserve(&gathered->rows, sizeof *row + values_size);
    if (!name || !row)
        return;
    gathered->names.size += name_size + 1;
    gathered->rows.size += sizeof *row + values_size;
    const filterd_estimate *estimate = update->estimate;
    *row = (rpc_row){estimate->seq, estimate->t, estimate->flags, estimate->engines};
    memcpy(row + 1, estimate->values, values_size);
    name[name_size] = '\n';
    memcpy(name, update->stream, name_size);
}

static void on_packed_estimate(void *context, const hub_update *update)
{
    subscription *self = context;
    if (!admit(self))
        return;
    batch *gathered = self->batches;
    while (gathered && gathered->model != update->model)
        gathered = gathered->next;
    if (!gathered)
        gathered = open_batch(self, update);
    add_row(gathered, update);
    if (gathered->rows.size >= BATCH_BYTES)
        send_batch(self, gathered);
}

static void on_event(void *context, const pubsub_event *event)
{
    subscription *self = context;
    if ((event->kind != PUBSUB_ALARM && !self->lifecycle) || !admit(self))
        return;
    send_batches(self);
    pack_notification(&self->client->out, "event", 1);
    pubsub_pack_event(event, &self->client->out);
}

/* A replay waits while the socket is full. outbox_has_room writes, and so may find that it is. */
static bool has_room(void *context)
{
    subscription *self = context;
    return !self->client->blocked && outbox_has_room(self->client) && !self->client->blocked;
}

static void on_failed(void *context, const char *cause)
{
    subscription *self = context;
    send_batches(self);
    pack_notification(outbox_open(self->client), "error", 1);
    outbox_pack_error(&self->client->out, RPC_STORAGE, cause, 1);
    pack_key_uint(&self->client->out, "subscription", self->id);
}

static void send_cursor(subscription *self)
{
    backend *store = &self->client->port->host->backend;
    self->progressed = false;
    if (!store->cursor || !pubsub_is_live(self->source))
        return;
    pack_notification(outbox_open(self->client), "cursor", 2);
    pack_uint(&self->client->out, self->id);
    pack_uint(&self->client->out, store->cursor(store));
}

/* Queues packed batches, counts of losses, and cursors. The hub must be flushed. */
static void send_gathered(connection *client)
{
    for (subscription *self = client->unsettled, *next; self; self = next) {
        next = self->next;
        send_batches(self);
        if (self->dropped && !outbox_has_recovered(client))
            continue;
        if (self->dropped)
            send_dropped(self);
        if (self->progressed)
            send_cursor(self);
        DL_DELETE(client->unsettled, self);
        self->prev = NULL;
    }
}

static void end(connection *client, subscription *self)
{
    send_batches(self);
    if (self->dropped)
        send_dropped(self);
    if (self->prev)
        DL_DELETE(client->unsettled, self);
    if (self->source)
        pubsub_unsubscribe(hub_pubsub(client->port->host->hub), self->source);
    for (batch *at = self->batches, *next; at; at = next) {
        next = at->next;
        filterd_bytes_free(&at->layout);
        filterd_bytes_free(&at->names);
        filterd_bytes_free(&at->rows);
        free(at);
    }
    free(self);
}

static void end_all(connection *client)
{
    send_gathered(client);
    subscription *self = client->subscriptions;
    HASH_CLEAR(hh, client->subscriptions);
    for (subscription *next; self; self = next) {
        next = self->hh.next;
        end(client, self);
    }
}

typedef struct {
    char pattern[JOURNAL_MAX_NAME + 1];
    double every;
    bool packed, lifecycle, cursors, replays;
    uint64_t from;
} request;

static bool read_option(msgpack_object_str key, const msgpack_object *value, request *out)
{
    bool *flag = unpack_equals(key, "packed")      ? &out->packed
                 : unpack_equals(key, "lifecycle") ? &out->lifecycle
                 : unpack_equals(key, "cursors")   ? &out->cursors
                                                   : NULL;
    if (flag && value->type == MSGPACK_OBJECT_BOOLEAN) {
        *flag = value->via.boolean;
        return true;
    }
    if (unpack_equals(key, "from") && value->type == MSGPACK_OBJECT_POSITIVE_INTEGER) {
        out->from = value->via.u64;
        return out->replays = true;
    }
    return unpack_equals(key, "every") && unpack_real(value, &out->every) && out->every >= 0 &&
           out->every <= MAX_EVERY;
}

static rpc_code read_request(const config *settings, msgpack_object_array params, request *out,
                             filterd_error *error)
{
    msgpack_object_str pattern;
    const msgpack_object *options = unpack_param(params, 1);
    if (!unpack_str(unpack_param(params, 0), &pattern) ||
        (options && options->type != MSGPACK_OBJECT_MAP))
        return rpc_fail(error, RPC_BAD_PARAMS,
                        "subscribe takes [pattern] and perhaps a map of options");
    if (pattern.size > settings->max_name)
        return rpc_fail(error, RPC_BAD_NAME, "a pattern has %u bytes, and max_name is %zu",
                        pattern.size, settings->max_name);
    if (!names_check_pattern(pattern.ptr, pattern.size, error))
        return RPC_BAD_NAME;
    memcpy(out->pattern, pattern.ptr, pattern.size);

    for (size_t i = 0; options && i < options->via.map.size; i++) {
        const msgpack_object_kv *pair = &options->via.map.ptr[i];
        msgpack_object_str key = {0};
        char quoted[NAMES_QUOTE_SIZE];
        if (!unpack_str(&pair->key, &key) ||
            (pair->val.type != MSGPACK_OBJECT_NIL && !read_option(key, &pair->val, out)))
            return rpc_fail(error, RPC_BAD_PARAMS,
                            "bad option '%s'; there are every (seconds), from (a cursor), and "
                            "packed, cursors and lifecycle (booleans)",
                            names_quote(key.ptr, key.size, quoted));
    }
    return RPC_OK;
}

static rpc_code begin(subscription *self, const request *wanted, filterd_error *error)
{
    server *host = self->client->port->host;
    if (wanted->replays && !host->backend.replay)
        return rpc_fail(error, RPC_UNSUPPORTED, "`from` needs a daemon that runs with --data");
    pubsub_subscriber subscriber = {.pattern = wanted->pattern,
                                    .every = llround(wanted->every * DURATION_SECOND),
                                    .context = self,
                                    .estimate = wanted->packed ? on_packed_estimate : on_estimate,
                                    .event = on_event,
                                    .has_room = has_room,
                                    .failed = on_failed};
    self->source = pubsub_subscribe(hub_pubsub(host->hub), &subscriber, error);
    if (!self->source)
        return RPC_BAD_NAME;
    rpc_code code = wanted->replays
                        ? host->backend.replay(&host->backend, self->source, wanted->from, error)
                        : RPC_OK;
    if (code)
        return code;
    HASH_ADD(hh, self->client->subscriptions, id, sizeof self->id, self);
    return self->hh.tbl ? RPC_OK : rpc_fail(error, RPC_MEMORY, "out of memory");
}

static rpc_code add(connection *client, msgpack_object_array params, filterd_bytes *out,
                    filterd_error *error)
{
    server *host = client->port->host;
    request wanted = {0};
    rpc_code code = read_request(host->config, params, &wanted, error);
    if (code)
        return code;
    if (client->settled_code)
        return rpc_fail(error, client->settled_code, "the cluster did not answer; try again");
    if (HASH_COUNT(client->subscriptions) >= host->config->max_subscriptions)
        return rpc_fail(error, RPC_LIMIT, "no room for another: max_subscriptions is %zu",
                        host->config->max_subscriptions);
    subscription *self = memory_new(1, sizeof *self);
    *self = (subscription){.id = client->last_subscription + 1,
                           .client = client,
                           .stats = &host->stats,
                           .lifecycle = wanted.lifecycle,
                           .cursors = wanted.cursors};
    code = begin(self, &wanted, error);
    if (code)
        end(client, self);
    else
        pack_uint(out, ++client->last_subscription);
    return code;
}

static rpc_code remove_one(connection *client, msgpack_object_array params, filterd_bytes *out,
                           filterd_error *error)
{
    int64_t id;
    if (!unpack_int(unpack_param(params, 0), &id))
        return rpc_fail(error, RPC_BAD_PARAMS, "unsubscribe takes [id], as subscribe gave it");
    subscription *self;
    HASH_FIND(hh, client->subscriptions, &id, sizeof id, self);
    if (!self)
        return rpc_fail(error, RPC_UNKNOWN_SUBSCRIPTION, "this connection has no subscription %jd",
                        (intmax_t)id);
    HASH_DELETE(hh, client->subscriptions, self);
    end(client, self);
    pack_bool(out, true);
    return RPC_OK;
}

/* The client's earlier ticks are filtered first, so that they precede this request. */
static bool answer_once_settled(connection *client, const rpc_message *message,
                                rpc_code (*run)(connection *, msgpack_object_array, filterd_bytes *,
                                                filterd_error *))
{
    if (!replies_settle(client, message))
        return false;
    filterd_bytes result = {0};
    filterd_error error;
    rpc_code code = run(client, message->params, &result, &error);
    replies_answer_now(client, message, code, error.message, &result);
    filterd_bytes_free(&result);
    return true;
}

static bool call_subscribe(connection *client, const rpc_message *message)
{
    server *host = client->port->host;
    request wanted = {0};
    if (!read_request(host->config, message->params, &wanted, NULL))
        host->backend.watch(&host->backend, wanted.pattern, false);
    return answer_once_settled(client, message, add);
}

static bool call_unsubscribe(connection *client, const rpc_message *message)
{
    return answer_once_settled(client, message, remove_one);
}

static const rpc_method methods[] = {
    {"subscribe", call_subscribe, ACCESS_READ, RPC_IN_TURN},
    {"unsubscribe", call_unsubscribe, ACCESS_READ, RPC_IN_TURN},
    {0},
};

const server_service rpc_output = {
    .rpc = &(const rpc_handlers){methods, .before_write = send_gathered, .leaving = end_all}};
