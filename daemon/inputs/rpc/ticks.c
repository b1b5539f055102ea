/* tick: from params to the back end, and its outcomes back. */
#include "daemon/inputs/rpc/ticks.h"

#include <inttypes.h>
#include <math.h>

#include "daemon/base/log.h"
#include "proto/rpc/names.h"
#include "proto/rpc/pack.h"
#include "proto/rpc/tick.h"

#define IS_REQUEST (UINT64_C(1) << 32) /* in a tick's tag, above the request's id */

void ticks_pack_refusal(filterd_bytes *out, const hub_outcome *outcome, size_t more)
{
    bool timed = outcome->t != RPC_NOW;
    outbox_pack_error(out, outcome->code, outcome->cause,
                      more + !!outcome->stream + timed + !!outcome->id);
    if (outcome->stream)
        pack_key_text(out, "stream", outcome->stream);
    if (timed)
        pack_key_int(out, "t", outcome->t);
    if (outcome->id)
        pack_key_int(out, "id", outcome->id->number);
}

/* The response to a tick that was a request. */
static void pack_outcome(filterd_bytes *out, const hub_outcome *outcome)
{
    const hub_update *update = outcome->update;
    if (update) {
        pack_response(out, (uint32_t)outcome->tag);
        rpc_template_encode(update->form, update->stream, update->stream_size, update->estimate,
                            out);
    } else {
        outbox_pack_failure(out, (uint32_t)outcome->tag);
        ticks_pack_refusal(out, outcome, 0);
        pack_nil(out);
    }
}

static void on_outcome(hub_sender *sender, const hub_outcome *outcome)
{
    connection *client = (connection *)sender;
    if (outcome->tag & IS_REQUEST) {
        pack_outcome(replies_open_now(client), outcome);
    } else if (outcome->code != RPC_DUPLICATE) {
        /* Such a sender may never read its errors. */
        log_limited("%s: refused a tick of %s: %s", client->peer,
                    outcome->stream ? outcome->stream : "no stream", outcome->cause);
        filterd_bytes *out = outbox_open_error(client);
        if (out)
            ticks_pack_refusal(out, outcome, 0);
    }
}

/* A request whose outcome comes later has a sender of its own. */
typedef struct {
    hub_sender sender;
    reply *reply; /* NULL once it is answered */
} later_request;

static later_request *answer_later(connection *client, uint32_t id,
                                   void (*done)(hub_sender *sender, const hub_outcome *outcome))
{
    later_request *self = memory_new(1, sizeof *self);
    self->sender = (hub_sender){.done = done, .held = client->sender.held};
    self->reply = replies_defer(client, &(rpc_message){.kind = RPC_REQUEST, .id = id}, REPLY_SMALL);
    return self;
}

static void on_later_outcome(hub_sender *sender, const hub_outcome *outcome)
{
    later_request *self = (later_request *)sender;
    pack_outcome(replies_open(self->reply), outcome);
    replies_close(self->reply);
    self->reply = NULL;
}

static void on_waiting_outcome(hub_sender *sender, const hub_outcome *outcome)
{
    on_later_outcome(sender, outcome);
    free(sender);
}

static hub_sender *follow(hub_sender *sender, uint64_t tag)
{
    return &answer_later((connection *)sender, (uint32_t)tag, on_waiting_outcome)->sender;
}

hub_sender *ticks_sender(connection *client)
{
    client->sender.done = on_outcome;
    client->sender.follow = follow;
    return &client->sender;
}

const msgpack_object *ticks_read_source(const msgpack_object *object, tick_id *out)
{
    out->id = (stream_id){.source = ""};
    if (object->type != MSGPACK_OBJECT_ARRAY)
        return object;
    if (object->via.array.size != 2)
        return NULL;
    const msgpack_object *source = object->via.array.ptr;
    msgpack_object_str text = {.ptr = out->digits};
    if (source->type == MSGPACK_OBJECT_POSITIVE_INTEGER)
        text.size =
            (uint32_t)snprintf(out->digits, sizeof out->digits, "%" PRIu64, source->via.u64);
    else if (source->type == MSGPACK_OBJECT_NEGATIVE_INTEGER)
        text.size =
            (uint32_t)snprintf(out->digits, sizeof out->digits, "%" PRId64, source->via.i64);
    else if (!unpack_str(source, &text) || text.size > RPC_MAX_SOURCE ||
             !names_printable(text.ptr, text.size))
        return NULL;
    out->id = (stream_id){.source = text.ptr, .source_size = text.size};
    return source + 1;
}

static bool read_value(const msgpack_object *object, double *out)
{
    if (object->type == MSGPACK_OBJECT_BOOLEAN)
        *out = object->via.boolean;
    else if (object->type == MSGPACK_OBJECT_STR && !object->via.str.size)
        *out = NAN;
    else
        return unpack_real(object, out);
    return true;
}

static rpc_code read_named(hub *streams, msgpack_object_map map, hub_tick *tick, double *values,
                           filterd_error *error)
{
    if (!names_check_stream(tick->stream, tick->stream_size, error))
        return RPC_BAD_NAME;
    hub_model *model;
    rpc_code code = hub_model_of(streams, tick->stream, tick->stream_size, &model, error);
    if (code)
        return code;
    tick->value_count = model->info->fields;
    for (size_t i = 0; i < tick->value_count; i++)
        values[i] = NAN;
    for (size_t i = 0; i < map.size; i++) {
        msgpack_object_str name = {0};
        char quoted[NAMES_QUOTE_SIZE];
        int field = unpack_str(&map.ptr[i].key, &name) ? hub_field(model, name.ptr, name.size) : -1;
        if (field < 0)
            return rpc_fail(error, RPC_BAD_VALUES, "model %s has no field '%s'", model->name,
                            names_quote(name.ptr, name.size, quoted));
        if (!read_value(&map.ptr[i].val, &values[field]))
            return rpc_fail(error, RPC_BAD_VALUES, "field %s is neither a number nor nil",
                            names_quote(name.ptr, name.size, quoted));
    }
    return RPC_OK;
}

static rpc_code read_values(hub *streams, const msgpack_object *object, hub_tick *tick,
                            double *values, filterd_error *error)
{
    if (object->type == MSGPACK_OBJECT_MAP)
        return read_named(streams, object->via.map, tick, values, error);
    if (object->type != MSGPACK_OBJECT_ARRAY || object->via.array.size > FILTERD_MAX_FIELDS)
        return rpc_fail(error, RPC_BAD_VALUES,
                        "values is an array with one for each field, or a map by field name");
    tick->value_count = object->via.array.size;
    for (size_t i = 0; i < tick->value_count; i++)
        if (!read_value(&object->via.array.ptr[i], &values[i]))
            return rpc_fail(error, RPC_BAD_VALUES, "value %zu is neither a number nor nil", i + 1);
    return RPC_OK;
}

static rpc_code read_tick(hub *streams, msgpack_object_array params, hub_tick *tick, double *values,
                          tick_id *id, filterd_error *error)
{
    msgpack_object_str name;
    if (params.size < 3 || params.size > 4 || !unpack_str(params.ptr, &name))
        return rpc_fail(error, RPC_BAD_PARAMS, "tick takes [stream, t, values] and perhaps an id");
    tick->stream = name.ptr;
    tick->stream_size = name.size;

    const msgpack_object *t = unpack_param(params, 1), *given = unpack_param(params, 3);
    if (given && !unpack_int(ticks_read_source(given, id), &id->id.number))
        return rpc_fail(error, RPC_BAD_PARAMS,
                        "an id is a 64-bit integer or [source, integer]; a source is an integer or "
                        "text of up to %d bytes",
                        RPC_MAX_SOURCE);
    tick->id = given ? &id->id : NULL;
    if (t && (!unpack_time(t, &tick->t) || tick->t == RPC_NOW)) {
        tick->t = RPC_NOW;
        bool real = t->type == MSGPACK_OBJECT_FLOAT64 || t->type == MSGPACK_OBJECT_FLOAT32;
        return rpc_fail(error, RPC_BAD_TIME,
                        "t is %s; send integer nanoseconds, a timestamp, or nil for now",
                        real ? "a float, which cannot hold nanoseconds"
                             : "no time between the years 1678 and 2262");
    }
    return read_values(streams, &params.ptr[2], tick, values, error);
}

/* An outcome that comes after the wait for it has failed is dropped. */
static void on_remote_settled(void *context, rpc_code code, const char *cause, uint64_t cursor)
{
    (void)cursor;
    later_request *self = context;
    if (self->reply) {
        backend *store = &replies_client(self->reply)->port->host->backend;
        store->forget(store, &self->sender);
        replies_answer(self->reply, code ? code : RPC_UNAVAILABLE,
                       code ? cause : "the tick's outcome was lost on its way", NULL);
    }
    free(self);
}

static void submit_remote(connection *client, const rpc_message *message, hub_tick *tick)
{
    server *host = client->port->host;
    later_request *self = answer_later(client, message->id, on_later_outcome);
    tick->sender = &self->sender;
    server_submit(host, tick, 1);
    if (self->reply)
        host->backend.settle(&host->backend, tick->stream, tick->stream_size, on_remote_settled,
                             self);
    else
        free(self);
}

bool ticks_call_one(connection *client, const rpc_message *message)
{
    server *host = client->port->host;
    bool request = message->kind == RPC_REQUEST;
    double values[FILTERD_MAX_FIELDS];
    tick_id id;
    filterd_error error;
    hub_tick tick = {.t = RPC_NOW,
                     .values = values,
                     .sender = ticks_sender(client),
                     .confirm = request,
                     .tag = request ? IS_REQUEST | message->id : 0};
    rpc_code code = read_tick(host->hub, message->params, &tick, values, &id, &error);
    if (code)
        hub_refuse(host->hub, &tick, code, error.message);
    else if (request && host->backend.remote)
        submit_remote(client, message, &tick);
    else
        server_submit(host, &tick, 1);
    return true;
}

size_t ticks_take_plain(connection *client, const uint8_t *data, size_t size)
{
    hub_sender *sender = ticks_sender(client);
    rpc_plain_tick read[HUB_MOST_TICKS];
    stream_id ids[HUB_MOST_TICKS];
    hub_tick ticks[HUB_MOST_TICKS];
    size_t used = 0, count = 0, most = hub_ticks_in_time(client->port->host->hub);
    for (size_t taken; count < most && count < HUB_MOST_TICKS &&
                       (taken = rpc_tick_read(data + used, size - used, &read[count]));
         used += taken, count++) {
        const rpc_plain_tick *next = &read[count];
        if (next->source)
            ids[count] = (stream_id){next->source, next->source_size, next->id};
        ticks[count] = (hub_tick){.stream = next->stream,
                                  .stream_size = next->stream_size,
                                  .t = next->t,
                                  .values = next->values,
                                  .value_count = next->value_count,
                                  .id = next->source ? &ids[count] : NULL,
                                  .sender = sender};
    }
    hub_look_up(client->port->host->hub, ticks, count);
    server_submit(client->port->host, ticks, count);
    return used;
}

bool ticks_call_resume(connection *client, const rpc_message *message)
{
    client->sender.held = &client->held;
    client->held = RPC_OK;
    filterd_bytes result = {0};
    pack_bool(&result, true);
    replies_answer_now(client, message, RPC_OK, NULL, &result);
    filterd_bytes_free(&result);
    return true;
}
