#include "daemon/cluster/nats/publisher.h"

#include <inttypes.h>
#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/base/log.h"

/* Before a message is sent again. A repeat costs only its bytes. */
#define UNANSWERED_MS 1000
#define REFUSED_MS 200

typedef struct queued {
    filterd_bytes bytes;
    uint64_t tag;
    struct queued *prev, *next;
} queued;

struct publisher {
    nats_client *client;
    nats_subscription replies;
    char subject[NATS_SUBJECT_SIZE], reply[NATS_SUBJECT_SIZE];
    uint64_t inbox, count; /* both are in `reply`, so that a late one is told apart */
    uint64_t retry;        /* when to send the first message again */
    publisher_stored *on_stored;
    void *context;
    queued *queue;
    size_t backlog;
};

static void send_first(publisher *self)
{
    const filterd_bytes *first = &self->queue->bytes;
    snprintf(self->reply, sizeof self->reply, "_INBOX.%" PRIx64 ".%" PRIu64, self->inbox,
             self->count);
    nats_client_publish(self->client, self->subject, self->reply, first->data, first->size);
    self->retry = nats_client_now(self->client) +
                  (nats_client_connection(self->client) ? UNANSWERED_MS : REFUSED_MS);
}

static void drop_first(publisher *self)
{
    queued *first = self->queue;
    DL_DELETE(self->queue, first);
    self->backlog -= first->bytes.size;
    self->count++;
    filterd_bytes_free(&first->bytes);
    free(first);
}

static void on_reply(void *context, natsMsg *message)
{
    publisher *self = context;
    uint64_t position, tag = publisher_first_tag(self);
    filterd_error error;
    if (!self->queue || strcmp(natsMsg_GetSubject(message), self->reply) != 0) {
        /* It answers a repeat. */
    } else if (nats_client_read_reply(message, &position, &error)) {
        drop_first(self);
        if (self->queue)
            send_first(self);
        if (self->on_stored)
            self->on_stored(self->context, position, tag);
    } else {
        log_limited("nats: %s was not stored: %s; trying again", self->subject, error.message);
        self->retry = nats_client_now(self->client) + REFUSED_MS;
        nats_client_doubt(self->client);
        if (self->on_stored)
            self->on_stored(self->context, 0, tag);
    }
    nats_client_release(message);
}

static void on_poll(void *context)
{
    publisher *self = context;
    if (self->queue && nats_client_now(self->client) >= self->retry)
        send_first(self);
}

publisher *publisher_new(nats_client *client, const char *subject, publisher_stored *on_stored,
                         void *context)
{
    publisher *self = memory_new(1, sizeof *self);
    *self = (publisher){.client = client,
                        .replies = {.context = self, .on_message = on_reply, .on_poll = on_poll},
                        .inbox = nats_client_random(),
                        .on_stored = on_stored,
                        .context = context};
    snprintf(self->subject, sizeof self->subject, "%s", subject);
    snprintf(self->reply, sizeof self->reply, "_INBOX.%" PRIx64 ".*", self->inbox);
    nats_client_subscribe(client, &self->replies, self->reply);
    return self;
}

void publisher_clear(publisher *self)
{
    while (self->queue)
        drop_first(self);
}

void publisher_free(publisher *self)
{
    nats_client_unsubscribe(self->client, &self->replies);
    publisher_clear(self);
    free(self);
}

void publisher_add(publisher *self, filterd_bytes message, uint64_t tag)
{
    queued *added = memory_new(1, sizeof *added);
    *added = (queued){.bytes = message, .tag = tag};
    self->backlog += message.size;
    DL_APPEND(self->queue, added);
    if (self->queue == added)
        send_first(self);
}

size_t publisher_backlog(const publisher *self)
{
    return self->backlog;
}

uint64_t publisher_first_tag(const publisher *self)
{
    return self->queue ? self->queue->tag : UINT64_MAX;
}
