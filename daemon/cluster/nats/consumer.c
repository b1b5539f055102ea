#include "daemon/cluster/nats/consumer.h"

#include <inttypes.h>
#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/base/log.h"

#define HEARTBEAT_MS 500
#define SILENCE_MS (4 * HEARTBEAT_MS) /* after which the consumer is taken for lost */
#define REFUSED_MS 250

typedef struct arrival {
    natsMsg *message;
    uint64_t position; /* 0 for flow control, which is answered when its turn comes */
    struct arrival *prev, *next;
} arrival;

struct consumer {
    nats_client *client;
    nats_subscription subscription;
    char stream[NATS_SUBJECT_SIZE], subject[NATS_SUBJECT_SIZE], inbox[NATS_SUBJECT_SIZE];
    consumer_place received;
    uint64_t delivered; /* a count, of the present consumer on the server */
    uint64_t deadline, tries, generation;
    uint64_t queued, unsent; /* messages here, and still on the server */
    arrival *queue;
};

/* The server removes the old consumer once nobody listens to it. */
static void start_consumer(consumer *self)
{
    self->delivered = 0;
    self->generation = nats_client_generation(self->client);
    snprintf(self->inbox, sizeof self->inbox, "_INBOX.%" PRIx64, nats_client_random());
    nats_client_subscribe(self->client, &self->subscription, self->inbox);
    char api[2 * NATS_SUBJECT_SIZE], request[5 * NATS_SUBJECT_SIZE];
    snprintf(api, sizeof api, "$JS.API.CONSUMER.CREATE.%s", self->stream);
    int size = snprintf(request, sizeof request,
                        "{\"stream_name\":\"%s\",\"config\":{\"filter_subject\":\"%s\","
                        "\"deliver_subject\":\"%s\",\"deliver_policy\":\"by_start_sequence\","
                        "\"opt_start_seq\":%" PRIu64 ",\"ack_policy\":\"none\",\"max_deliver\":1,"
                        "\"flow_control\":true,\"idle_heartbeat\":%d000000,"
                        "\"num_replicas\":1,\"mem_storage\":true}}",
                        self->stream, self->subject, self->inbox, self->received.position + 1,
                        HEARTBEAT_MS);
    nats_client_publish(self->client, api, self->inbox, request, (size_t)size);
    /* NATS may place it on a server that has died, so most tries are short; some are long, in case
     * it is only slow. */
    uint64_t wait = ++self->tries % 3 ? HEARTBEAT_MS : SILENCE_MS;
    self->deadline =
        nats_client_now(self->client) + (nats_client_connection(self->client) ? wait : REFUSED_MS);
}

static void enqueue(consumer *self, natsMsg *message, uint64_t position)
{
    arrival *added = memory_new(1, sizeof *added);
    *added = (arrival){.message = message, .position = position};
    DL_APPEND(self->queue, added);
    self->queued += position > 0;
}

/* True if it keeps the message. */
static bool take_delivery(consumer *self, natsMsg *message)
{
    jsMsgMetaData *about = NULL;
    if (natsMsg_GetMetaData(&about, message))
        return false;
    uint64_t position = about->Sequence.Stream, count = about->Sequence.Consumer;
    int64_t time = about->Timestamp;
    self->unsent = about->NumPending;
    jsMsgMetaData_Destroy(about);
    if (count != ++self->delivered) {
        start_consumer(self);
        return false;
    }
    if (position <=
        self->received.position) /* a replica that was behind starts earlier than asked */
        return false;
    self->received = (consumer_place){position, time};
    enqueue(self, message, position);
    return true;
}

static void take_heartbeat(consumer *self, natsMsg *message, const char *count)
{
    const char *stalled;
    if (strtoull(count, NULL, 10) != self->delivered)
        start_consumer(self);
    else if (!self->queue && !natsMsgHeader_Get(message, "Nats-Consumer-Stalled", &stalled))
        nats_client_publish(self->client, stalled, NULL, NULL, 0);
}

static void on_message(void *context, natsMsg *message)
{
    consumer *self = context;
    self->deadline = nats_client_now(self->client) + SILENCE_MS;
    const char *count;
    filterd_error error;
    if (strcmp(natsMsg_GetSubject(message), self->inbox) != 0) {
        if (take_delivery(self, message))
            return;
    } else if (natsMsg_GetReply(message)) {
        enqueue(self, message, 0);
        return;
    } else if (!natsMsgHeader_Get(message, "Nats-Last-Consumer", &count)) {
        take_heartbeat(self, message, count);
    } else if (!nats_client_read_reply(message, NULL, &error)) {
        log_limited("nats: cannot read %s: %s; trying again", self->stream, error.message);
        self->deadline = nats_client_now(self->client) + REFUSED_MS;
    }
    natsMsg_Destroy(message);
}

static void on_poll(void *context)
{
    consumer *self = context;
    if (nats_client_now(self->client) >= self->deadline ||
        self->generation != nats_client_generation(self->client)) {
        nats_client_doubt(self->client);
        start_consumer(self);
    }
}

consumer *consumer_new(nats_client *client, const char *stream, const char *subject, uint64_t after)
{
    consumer *self = memory_new(1, sizeof *self);
    *self =
        (consumer){.client = client,
                   .subscription = {.context = self, .on_message = on_message, .on_poll = on_poll},
                   .received.position = after};
    snprintf(self->stream, sizeof self->stream, "%s", stream);
    snprintf(self->subject, sizeof self->subject, "%s", subject);
    start_consumer(self);
    return self;
}

void consumer_stop(consumer *self)
{
    nats_client_unsubscribe(self->client, &self->subscription);
}

void consumer_free(consumer *self)
{
    consumer_stop(self);
    while (self->queue)
        consumer_advance(self);
    free(self);
}

consumer_place consumer_last_received(const consumer *self)
{
    return self->received;
}

void consumer_rewind(consumer *self, uint64_t after)
{
    while (self->queue)
        consumer_advance(self);
    self->received = (consumer_place){after, 0};
    self->unsent = 0;
    start_consumer(self);
}

size_t consumer_peek(consumer *self, consumer_message *out, size_t most)
{
    while (self->queue && !self->queue->position) {
        nats_client_publish(self->client, natsMsg_GetReply(self->queue->message), NULL, NULL, 0);
        consumer_advance(self);
    }
    size_t count = 0;
    for (const arrival *at = self->queue; at && count < most; at = at->next)
        if (at->position)
            out[count++] = (consumer_message){nats_client_payload(at->message), at->position};
    return count;
}

void consumer_advance(consumer *self)
{
    arrival *first = self->queue;
    DL_DELETE(self->queue, first);
    self->queued -= first->position > 0;
    nats_client_release(first->message);
    free(first);
}

uint64_t consumer_lag(const consumer *self)
{
    return self->queued + self->unsent;
}

bool consumer_may_reread(consumer_rereads *rereads, uint64_t position)
{
    if (position > rereads->position)
        *rereads = (consumer_rereads){position, 0, rereads->given_up};
    if (rereads->tries++ < CONSUMER_REREADS)
        return true;
    rereads->given_up = position;
    return false;
}
