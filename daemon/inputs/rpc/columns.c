/* ticks: many ticks as packed columns. */
#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/inputs/rpc/ticks.h"
#include "proto/rpc/pack.h"

#define MAX_SPELLED_OUT 4096
#define MAX_LOOKED_UP 16384 /* names that are looked up all at once, which takes a millisecond */

/* A frame is unpacked again for each of its slices, so they are longer than others. */
#define FRAME_SLICE (INT64_C(3) * SERVER_SLICE / 2)

/* The params of `ticks`. A NULL column was left out. */
typedef struct {
    msgpack_object_array streams;
    size_t count, fields;
    const char *index, *t, *values, *ids;
    bool has_ids;
    tick_id id;  /* without a column, the first tick's */
    bool tagged; /* with their places */
} columns;

typedef struct spelled_error {
    uint64_t index;
    filterd_bytes packed;
    struct spelled_error *next;
} spelled_error;

/* Counts the outcomes of `ticks` as a request. */
typedef struct tally {
    hub_sender sender;
    reply *reply;
    size_t count, duplicate, refused, wanted;
    spelled_error *errors;
    size_t listed;
    uint64_t beyond; /* no tick from this index on is among the first `wanted` refused */
} tally;

static int by_index(const spelled_error *a, const spelled_error *b)
{
    return (a->index > b->index) - (a->index < b->index);
}

/* Outcomes keep their order only within a stream. */
static void keep_first_errors(tally *self, size_t count)
{
    LL_SORT(self->errors, by_index);
    spelled_error **link = &self->errors;
    for (self->listed = 0; *link && self->listed < count; self->listed++)
        link = &(*link)->next;
    self->beyond = *link ? (*link)->index : self->beyond;
    for (spelled_error *gone; (gone = *link); free(gone)) {
        *link = gone->next;
        filterd_bytes_free(&gone->packed);
    }
}

static void free_tally(tally *self)
{
    keep_first_errors(self, 0);
    free(self);
}

static void on_tallied(hub_sender *sender, const hub_outcome *outcome)
{
    tally *self = (tally *)sender;
    if (outcome->code == RPC_DUPLICATE) {
        self->duplicate++;
        return;
    }
    self->refused++;
    if (outcome->tag >= self->beyond)
        return;
    spelled_error *added = memory_new(1, sizeof *added);
    added->index = outcome->tag;
    ticks_pack_refusal(&added->packed, outcome, 1);
    pack_key_uint(&added->packed, "index", outcome->tag);
    LL_PREPEND(self->errors, added);
    if (++self->listed > 2 * self->wanted)
        keep_first_errors(self, self->wanted);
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
    const msgpack_object *numbers = ticks_read_source(given, &out->id);
    out->has_ids = true;
    return unpack_int(numbers, &out->id.id.number) ||
           (numbers && read_column(numbers, sizeof(int64_t), &out->ids, &out->count));
}

static rpc_code read_columns(const connection *client, msgpack_object_array params, columns *out,
                             filterd_error *error)
{
    /* The model may have changed or gone since the first part of the frame was submitted. */
    *out = (columns){.count = client->submitted ? client->frame_ticks : SIZE_MAX};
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
        hub_model *model;
        code = hub_model_of(client->port->host->hub, name.ptr, name.size, &model, error);
        if (code)
            return code;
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

/* One for each name, as from hub_look_up. They last as long as the frame. NULL if memory runs
 * out. */
static hub_stream **look_up(rpc_port *port, msgpack_object_array names)
{
    hub_stream **known = msgpack_zone_malloc(&port->zone, names.size * sizeof(hub_stream *));
    hub_tick ticks[HUB_MOST_TICKS] = {0};
    for (size_t first = 0; known && first < names.size; first += HUB_MOST_TICKS) {
        size_t count = names.size - first < HUB_MOST_TICKS ? names.size - first : HUB_MOST_TICKS;
        for (size_t i = 0; i < count; i++) {
            ticks[i].stream = names.ptr[first + i].via.str.ptr;
            ticks[i].stream_size = names.ptr[first + i].via.str.size;
        }
        hub_look_up(port->host->hub, ticks, count);
        for (size_t i = 0; i < count; i++)
            known[first + i] = ticks[i].known;
    }
    return known;
}

/* Sets only what differs from one tick to the next. */
static inline void read_tick(const columns *in, size_t i, hub_tick *tick, stream_id *id)
{
    const msgpack_object_str *name = &in->streams.ptr[stream_at(in, i)].via.str;
    tick->stream = name->ptr;
    tick->stream_size = name->size;
    tick->values = in->values + i * in->fields * sizeof(double);
    tick->tag = in->tagged ? i : 0;
    if (in->t)
        memcpy(&tick->t, in->t + i * sizeof tick->t, sizeof tick->t);
    if (!in->has_ids)
        return;
    *id = in->id.id;
    if (in->ids)
        memcpy(&id->number, in->ids + i * sizeof id->number, sizeof id->number);
    else
        id->number += (int64_t)i;
    tick->id = id;
}

/* Goes on from the client's `submitted`. False if its share of the turn ends first, or
 * too many of its ticks wait. */
static bool submit_columns(connection *client, columns in, hub_sender *sender)
{
    server *host = client->port->host;
    client->frame_ticks = in.count;
    in.tagged = sender != &client->sender; /* a notification's errors have no index */
    hub_stream *const *known =
        in.streams.size <= MAX_LOOKED_UP ? look_up(client->port, in.streams) : NULL;
    stream_id ids[HUB_MOST_TICKS];
    hub_tick ticks[HUB_MOST_TICKS];
    for (size_t i = 0; i < HUB_MOST_TICKS && i < in.count; i++)
        ticks[i] = (hub_tick){.t = RPC_NOW, .value_count = (uint32_t)in.fields, .sender = sender};
    int64_t deadline = clock_steady() + FRAME_SLICE;
    size_t stride = hub_ticks_in_time(host->hub), look = client->submitted + stride;
    const size_t most = stride < HUB_MOST_TICKS ? stride : HUB_MOST_TICKS;
    for (size_t first = client->submitted; first < in.count; first += most) {
        if ((first >= look && clock_steady() > deadline) || hub_sender_is_full(host->hub, sender)) {
            client->submitted = first;
            return false;
        }
        look = first >= look ? first + stride : look;
        size_t count = in.count - first < most ? in.count - first : most;
        for (size_t i = 0; i < count; i++) {
            read_tick(&in, first + i, &ticks[i], &ids[i]);
            ticks[i].known = known ? known[stream_at(&in, first + i)] : NULL;
        }
        if (!known)
            hub_look_up(host->hub, ticks, count);
        server_submit(host, ticks, count);
    }
    client->submitted = 0;
    return true;
}

static void on_tally_settled(void *context, rpc_code code, const char *cause, uint64_t cursor)
{
    (void)cursor;
    tally *counts = context;
    backend *store = &replies_client(counts->reply)->port->host->backend;
    if (code)
        store->forget(store, &counts->sender);
    filterd_bytes result = {0};
    pack_map(&result, 4);
    pack_key_uint(&result, "accepted", counts->count - counts->duplicate - counts->refused);
    pack_key_uint(&result, "duplicate", counts->duplicate);
    pack_key_uint(&result, "refused", counts->refused);
    pack_text(&result, "errors");
    keep_first_errors(counts, counts->wanted);
    pack_array(&result, counts->listed);
    for (const spelled_error *at = counts->errors; at; at = at->next) {
        filterd_bytes_append(&result, at->packed.data, at->packed.size);
        result.failed |= at->packed.failed;
    }
    replies_answer(counts->reply, code, cause, &result);
    filterd_bytes_free(&result);
    free_tally(counts);
}

static bool answer_ticks(connection *client, const rpc_message *message, columns in, size_t wanted)
{
    server *host = client->port->host;
    if (!client->tally) {
        client->tally = memory_new(1, sizeof(tally));
        hub_sender sender = {.done = on_tallied,
                             .held = client->sender.held,
                             .eased = connection_wake,
                             .owner = client};
        *client->tally = (tally){sender, .count = in.count, .wanted = wanted, .beyond = in.count};
    }
    tally *counts = client->tally;
    if (!submit_columns(client, in, &counts->sender))
        return false;
    hub_flush(host->hub);
    if (counts->sender.waiting || client->sender.waiting) {
        client->submitted = in.count;
        return false;
    }
    client->tally = NULL;
    counts->reply = replies_defer(client, message, REPLY_SMALL);
    host->backend.settle(&host->backend, NULL, 0, on_tally_settled, counts);
    return true;
}

void ticks_abandon(connection *client)
{
    if (!client->tally)
        return;
    backend *store = &client->port->host->backend;
    store->forget(store, &client->tally->sender);
    free_tally(client->tally);
    client->tally = NULL;
}

bool ticks_call_packed(connection *client, const rpc_message *message)
{
    hub *streams = client->port->host->hub;
    columns in;
    filterd_error error;
    int64_t wanted = RPC_TICKS_ERRORS;
    const msgpack_object *errors = unpack_param(message->params, 5);
    /* A sender that is held resends much at each try, so its whole frame gets a single error. */
    rpc_code code = client->held && !client->submitted
                        ? rpc_fail(&error, client->held, HUB_HELD_CAUSE)
                        : read_columns(client, message->params, &in, &error);
    if (!code && errors && (!unpack_int(errors, &wanted) || wanted < 0 || wanted > MAX_SPELLED_OUT))
        code = rpc_fail(&error, RPC_BAD_PARAMS, "errors is a count from 0 to %d", MAX_SPELLED_OUT);
    if (!code)
        return message->kind == RPC_REQUEST ? answer_ticks(client, message, in, (size_t)wanted)
                                            : submit_columns(client, in, ticks_sender(client));
    hub_flush(streams);
    ticks_abandon(client);
    client->submitted = 0;
    if (client->sender.held && rpc_code_may_pass(code))
        client->held = code;
    replies_answer_now(client, message, code, error.message, NULL);
    return true;
}
