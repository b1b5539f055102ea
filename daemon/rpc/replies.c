#include "daemon/rpc/replies.h"

#include <utlist.h>

#include "core/base/memory.h"
#include "proto/rpc/pack.h"

struct reply {
    connection *client;
    rpc_kind kind;
    uint32_t id;
    size_t weight;
    bool closed;
    filterd_bytes own, following; /* held back: its response, and those that were ready at once */
    reply *prev, *next;
};

reply *replies_defer(connection *client, const rpc_message *message, reply_weight weight)
{
    reply *self = memory_new(1, sizeof *self);
    *self = (reply){.client = client, .kind = message->kind, .id = message->id, .weight = weight};
    client->references += !client->replies;
    client->replies_weight += weight;
    DL_APPEND(client->replies, self);
    return self;
}

connection *replies_client(const reply *self)
{
    return self->client;
}

filterd_bytes *replies_open(reply *self)
{
    return self == self->client->replies ? outbox_open(self->client) : &self->own;
}

filterd_bytes *replies_open_now(connection *client)
{
    if (!client->replies)
        return outbox_open_first(client);
    reply *last = client->replies->prev;
    last->weight += REPLY_SMALL;
    client->replies_weight += REPLY_SMALL;
    return &last->following;
}

static void pass_on(filterd_bytes *out, filterd_bytes *held)
{
    filterd_bytes_append(out, held->data, held->size);
    out->failed |= held->failed;
    filterd_bytes_free(held);
}

void replies_close(reply *self)
{
    connection *client = self->client;
    self->closed = true;
    client->replies_held += self->own.size;
    while (client->replies && client->replies->closed) {
        reply *first = client->replies;
        /* Writing also resumes a stalled connection, and closes a leaving one. */
        filterd_bytes *out = outbox_open_first(client);
        client->replies_held -= first->own.size;
        pass_on(out, &first->own);
        pass_on(out, &first->following);
        client->replies_weight -= first->weight;
        DL_DELETE(client->replies, first);
        free(first);
    }
    outbox_count(client);
    if (!client->replies)
        connection_release(client);
}

/* With no `deferred`, for the message in hand. */
static void answer(connection *client, reply *deferred, rpc_kind kind, uint32_t id, rpc_code code,
                   const char *cause, filterd_bytes *result)
{
    if (!code && result->failed) {
        code = RPC_MEMORY;
        cause = "out of memory for the result";
    }
    outbox_gather(client); /* estimates of earlier ticks come first */
    if (kind != RPC_REQUEST) {
        filterd_bytes *out = code ? outbox_open_error(client) : NULL;
        if (out)
            outbox_pack_error(out, code, cause, 0);
        return;
    }
    filterd_bytes *out = deferred ? replies_open(deferred) : replies_open_now(client);
    if (code) {
        outbox_pack_failure(out, id);
        outbox_pack_error(out, code, cause, 0);
        pack_nil(out);
    } else {
        pack_response(out, id);
        if (out == &client->out)
            outbox_give(client, result);
        else
            filterd_bytes_append(out, result->data, result->size);
    }
}

void replies_answer(reply *self, rpc_code code, const char *cause, filterd_bytes *result)
{
    if (!self->client->closed)
        answer(self->client, self, self->kind, self->id, code, cause, result);
    replies_close(self);
}

void replies_answer_now(connection *client, const rpc_message *message, rpc_code code,
                        const char *cause, filterd_bytes *result)
{
    answer(client, NULL, message->kind, message->id, code, cause, result);
}

static void on_settled(void *context, rpc_code code, const char *cause, uint64_t cursor)
{
    (void)cause, (void)cursor;
    connection *client = replies_client(context);
    client->settled = true;
    client->settled_code = code;
    replies_close(context); /* with no response: the message is tried again */
}

bool replies_settle(connection *client, const rpc_message *message)
{
    backend *store = &client->port->host->backend;
    if (client->settled || !store->remote) {
        client->settled = false;
        return true;
    }
    store->settle(store, NULL, 0, on_settled, replies_defer(client, message, REPLY_BARRIER));
    return false;
}
