/* tick and ticks: from params to the hub, and its outcomes back. */
#include <inttypes.h>
#include <math.h>

#include "core/base/memory.h"
#include "daemon/base/log.h"
#include "daemon/rpc/methods.h"
#include "daemon/rpc/subscription.h"
#include "proto/rpc/names.h"
#include "proto/rpc/pack.h"
#include "proto/rpc/tick.h"

#define IS_REQUEST (UINT64_C(1) << 32) /* in a tick's tag, above the request's id */
#define MAX_SPELLED_OUT 4096

/* An id with room for a source that came as a number. */
typedef struct {
    hub_id id;
    char digits[24];
} tick_id;

/* The error map of a refused tick, with room for `more` keys. */
static void pack_refusal(filterd_bytes *out, const hub_outcome *outcome, size_t more)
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

void methods_tick_done(hub_sender *sender, const hub_outcome *outcome)
{
    connection *client = (connection *)sender;
    const hub_update *update = outcome->update;
    if (update) {
        pack_response(outbox_open(client), (uint32_t)outcome->tag);
        rpc_template_encode(update->form, update->stream, update->stream_size, update->estimate,
                            &client->out);
    } else if (outcome->tag & IS_REQUEST) {
        pack_refusal(outbox_open_failure(client, (uint32_t)outcome->tag), outcome, 0);
        pack_nil(&client->out);
    } else if (outcome->code != RPC_DUPLICATE) {
        /* Such a sender may never read its errors. */
        log_limited("%s: refused a tick of %s: %s", client->peer,
                    outcome->stream ? outcome->stream : "no stream", outcome->cause);
        filterd_bytes *out = outbox_open_error(client);
        if (out)
            pack_refusal(out, outcome, 0);
    }
}

/* Tells the sender of a tick that was never queued, after those that were. */
static void refuse(hub *streams, const hub_tick *tick, rpc_code code, const char *cause)
{
    char name[JOURNAL_MAX_NAME + 1];
    if (code != RPC_DUPLICATE || tick->confirm)
        hub_flush(streams);
    if (tick->stream)
        snprintf(name, sizeof name, "%.*s", (int)tick->stream_size, tick->stream);
    hub_outcome outcome = {.tag = tick->tag,
                           .code = code,
                           .cause = cause,
                           .stream = tick->stream ? name : NULL,
                           .t = tick->t,
                           .id = tick->id};
    tick->sender->done(tick->sender, &outcome);
}

void methods_submit(connection *client, const hub_tick *tick)
{
    hub *streams = client->port->host->hub;
    filterd_error error;
    rpc_code code = hub_submit(streams, tick, &error);
    if (code)
        refuse(streams, tick, code, error.message);
}

static void submit_all(connection *client, hub_tick *ticks, size_t count)
{
    hub_prefetch(client->port->host->hub, ticks, count);
    for (size_t i = 0; i < count; i++)
        methods_submit(client, &ticks[i]);
}

/* Reads the source of [source, x] and returns x; anything else is x itself. NULL for a bad one. */
static const msgpack_object *read_source(const msgpack_object *object, tick_id *out)
{
    out->id = (hub_id){.source = ""};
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
    out->id = (hub_id){.source = text.ptr, .source_size = text.size};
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
    const hub_model *model = hub_model_of(streams, tick->stream, tick->stream_size, error);
    if (!model)
        return RPC_UNKNOWN_MODEL;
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
    if (given && !unpack_int(read_source(given, id), &id->id.number))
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

void methods_tick(connection *client, const rpc_message *message)
{
    server *host = client->port->host;
    bool request = message->kind == RPC_REQUEST;
    double values[FILTERD_MAX_FIELDS];
    tick_id id;
    filterd_error error;
    hub_tick tick = {.t = RPC_NOW,
                     .values = values,
                     .sender = &client->sender,
                     .confirm = request,
                     .tag = request ? IS_REQUEST | message->id : 0};
    rpc_code code = read_tick(host->hub, message->params, &tick, values, &id, &error);
    if (code) {
        host->stats.refused[code]++;
        refuse(host->hub, &tick, code, error.message);
    } else if (request && host->remote.settle) {
        methods_tick_remote(client, message, &tick);
    } else {
        methods_submit(client, &tick);
    }
}

size_t methods_plain_ticks(connection *client, const uint8_t *data, size_t size)
{
    if (client->access != ACCESS_WRITE || methods_must_wait(client, true, RPC_NOTIFICATION))
        return 0;
    rpc_plain_tick read[HUB_PREFETCH];
    hub_id ids[HUB_PREFETCH];
    hub_tick ticks[HUB_PREFETCH];
    size_t used = 0, count = 0;
    for (size_t taken;
         count < HUB_PREFETCH && (taken = rpc_tick_read(data + used, size - used, &read[count]));
         used += taken, count++) {
        const rpc_plain_tick *next = &read[count];
        if (next->source)
            ids[count] = (hub_id){next->source, next->source_size, next->id};
        ticks[count] = (hub_tick){.stream = next->stream,
                                  .stream_size = next->stream_size,
                                  .t = next->t,
                                  .values = next->values,
                                  .value_count = next->value_count,
                                  .id = next->source ? &ids[count] : NULL,
                                  .sender = &client->sender};
    }
    submit_all(client, ticks, count);
    return used;
}

/* The params of `ticks`. A NULL column was left out. */
typedef struct {
    msgpack_object_array streams;
    size_t count, fields;
    const char *index, *t, *values, *ids;
    bool has_ids;
    tick_id id; /* without a column, the first tick's */
} columns;

/* Counts the outcomes of `ticks` as a request. */
typedef struct {
    hub_sender sender;
    connection *client;
    size_t count, duplicate, refused, wanted;
    filterd_bytes errors;
} tally;

static void on_tallied(hub_sender *sender, const hub_outcome *outcome)
{
    tally *self = (tally *)sender;
    if (outcome->code == RPC_DUPLICATE) {
        self->duplicate++;
    } else if (self->refused++ < self->wanted) {
        pack_refusal(&self->errors, outcome, 1);
        pack_key_uint(&self->errors, "index", outcome->tag);
    }
}

/* Sets the count of ticks, or checks it against an earlier column's. */
static bool read_column(const msgpack_object *object, size_t width, const char **out, size_t *count)
{
    if (!object)
        return true;
    if (object->type != MSGPACK_OBJECT_BIN || object->via.bin.size % width ||
        (*count != SIZE_MAX && *count != object->via.bin.size / width))
        return false;
    *count = object->via.bin.size / width;
    *out = object->via.bin.ptr;
    return true;
}

static uint32_t stream_at(const columns *in, size_t i)
{
    uint32_t index = 0;
    if (in->index)
        memcpy(&index, in->index + i * sizeof index, sizeof index);
    return index;
}

static rpc_code read_streams(msgpack_object_array params, columns *out, filterd_error *error)
{
    msgpack_object_str name;
    out->streams = params.ptr[0].type == MSGPACK_OBJECT_ARRAY
                       ? params.ptr[0].via.array
                       : (msgpack_object_array){1, params.ptr};
    for (size_t i = 0; i < out->streams.size; i++)
        if (!unpack_str(&out->streams.ptr[i], &name))
            return rpc_fail(error, RPC_BAD_PARAMS, "streams is a name or an array of names");
    if (!read_column(unpack_param(params, 1), sizeof(uint32_t), &out->index, &out->count) ||
        (!out->index && out->streams.size != 1))
        return rpc_fail(error, RPC_BAD_PARAMS,
                        "index is a bin of uint32, and may be nil only for a single stream");
    for (size_t i = 0; out->index && i < out->count; i++)
        if (stream_at(out, i) >= out->streams.size)
            return rpc_fail(error, RPC_BAD_PARAMS,
                            "tick %zu has index %u, but there are %u streams", i, stream_at(out, i),
                            out->streams.size);
    return RPC_OK;
}

static bool read_ids(const msgpack_object *given, columns *out)
{
    const msgpack_object *numbers = read_source(given, &out->id);
    out->has_ids = true;
    return unpack_int(numbers, &out->id.id.number) ||
           (numbers && read_column(numbers, sizeof(int64_t), &out->ids, &out->count));
}

static rpc_code read_columns(hub *streams, msgpack_object_array params, columns *out,
                             filterd_error *error)
{
    *out = (columns){.count = SIZE_MAX};
    size_t doubles = SIZE_MAX;
    if (params.size < 4 || !unpack_param(params, 3) ||
        !read_column(&params.ptr[3], sizeof(double), &out->values, &doubles))
        return rpc_fail(error, RPC_BAD_PARAMS,
                        "ticks takes [streams, index, t, values], with values a bin of float64");
    rpc_code code = read_streams(params, out, error);
    if (code)
        return code;
    if (!read_column(unpack_param(params, 2), sizeof(int64_t), &out->t, &out->count))
        return rpc_fail(error, RPC_BAD_PARAMS, "t is nil, or a bin with an int64 for each tick");
    if (unpack_param(params, 4) && !read_ids(&params.ptr[4], out))
        return rpc_fail(error, RPC_BAD_PARAMS,
                        "ids is the first id or a bin with an int64 for each tick, alone or as "
                        "[source, ids]");
    if (out->count == SIZE_MAX) {
        msgpack_object_str name = out->streams.ptr->via.str;
        const hub_model *model = hub_model_of(streams, name.ptr, name.size, error);
        if (!model)
            return RPC_UNKNOWN_MODEL;
        if (doubles % model->info->fields)
            return rpc_fail(error, RPC_BAD_VALUES, "%zu values do not make ticks of %zu fields",
                            doubles, model->info->fields);
        out->count = doubles / model->info->fields;
    }
    out->fields = out->count ? doubles / out->count : 0;
    if (out->fields * out->count != doubles)
        return rpc_fail(error, RPC_BAD_VALUES, "%zu values do not divide among %zu ticks", doubles,
                        out->count);
    if (out->has_ids && !out->ids && out->count &&
        out->id.id.number > INT64_MAX - (int64_t)(out->count - 1))
        return rpc_fail(error, RPC_BAD_PARAMS, "the ids would pass the largest 64-bit integer");
    return RPC_OK;
}

static void tick_at(const columns *in, size_t i, hub_tick *tick, hub_id *id)
{
    msgpack_object_str name = in->streams.ptr[stream_at(in, i)].via.str;
    *tick = (hub_tick){.stream = name.ptr,
                       .stream_size = name.size,
                       .t = RPC_NOW,
                       .values = in->values + i * in->fields * sizeof(double),
                       .value_count = in->fields,
                       .id = in->has_ids ? id : NULL,
                       .tag = i};
    if (in->t)
        memcpy(&tick->t, in->t + i * sizeof tick->t, sizeof tick->t);
    *id = in->id.id;
    if (in->ids)
        memcpy(&id->number, in->ids + i * sizeof id->number, sizeof id->number);
    else
        id->number += (int64_t)i;
}

static void submit_columns(connection *client, const columns *in, hub_sender *sender)
{
    hub_id ids[HUB_PREFETCH];
    hub_tick ticks[HUB_PREFETCH];
    for (size_t first = 0; first < in->count; first += HUB_PREFETCH) {
        size_t count = 0;
        for (; count < HUB_PREFETCH && first + count < in->count; count++) {
            tick_at(in, first + count, &ticks[count], &ids[count]);
            ticks[count].sender = sender;
        }
        submit_all(client, ticks, count);
    }
}

static void on_tally_settled(void *context, rpc_code code, const char *cause, uint64_t cursor)
{
    (void)cursor;
    tally *counts = context;
    if (code)
        hub_forget_sender(counts->client->port->host->hub, &counts->sender);
    filterd_bytes result = {.failed = counts->errors.failed};
    pack_map(&result, 4);
    pack_key_uint(&result, "accepted", counts->count - counts->duplicate - counts->refused);
    pack_key_uint(&result, "duplicate", counts->duplicate);
    pack_key_uint(&result, "refused", counts->refused);
    pack_text(&result, "errors");
    pack_array(&result, counts->refused < counts->wanted ? counts->refused : counts->wanted);
    filterd_bytes_append(&result, counts->errors.data, counts->errors.size);
    methods_answer(counts->client, code, cause, &result);
    filterd_bytes_free(&result);
    filterd_bytes_free(&counts->errors);
    free(counts);
}

static void answer_ticks(connection *client, const rpc_message *message, const columns *in,
                         size_t wanted)
{
    server *host = client->port->host;
    tally *counts = memory_new(1, sizeof *counts);
    *counts =
        (tally){.sender.done = on_tallied, .client = client, .count = in->count, .wanted = wanted};
    submit_columns(client, in, &counts->sender);
    hub_flush(host->hub);
    methods_defer(client, message, true);
    if (host->remote.settle)
        host->remote.settle(host->remote.context, NULL, 0, on_tally_settled, counts);
    else
        on_tally_settled(counts, RPC_OK, NULL, 0);
}

void methods_ticks(connection *client, const rpc_message *message)
{
    hub *streams = client->port->host->hub;
    columns in;
    filterd_error error;
    int64_t wanted = RPC_TICKS_ERRORS;
    const msgpack_object *errors = unpack_param(message->params, 5);
    rpc_code code = read_columns(streams, message->params, &in, &error);
    if (!code && errors && (!unpack_int(errors, &wanted) || wanted < 0 || wanted > MAX_SPELLED_OUT))
        code = rpc_fail(&error, RPC_BAD_PARAMS, "errors is a count from 0 to %d", MAX_SPELLED_OUT);
    if (code) {
        hub_flush(streams);
        methods_reply(client, message, code, error.message, NULL);
    } else if (message->kind == RPC_REQUEST) {
        answer_ticks(client, message, &in, (size_t)wanted);
    } else {
        submit_columns(client, &in, &client->sender);
    }
}
