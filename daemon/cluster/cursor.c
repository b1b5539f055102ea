#include "daemon/cluster/cursor.h"

#include <inttypes.h>
#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/base/log.h"
#include "daemon/cluster/wire.h"

#define HEARTBEAT_MS 500
#define SILENCE_MS (4 * HEARTBEAT_MS) /* and the consumer is taken for lost */
#define REFUSED_MS 250

typedef struct arrival {
    natsMsg *message;
    uint64_t position; /* 0 for flow control, which is answered when its turn comes */
    struct arrival *prev, *next;
} arrival;

struct cursor {
    bus *bus;
    bus_ear ear;
    char stream[BUS_SUBJECT_SIZE], subject[BUS_SUBJECT_SIZE], inbox[BUS_SUBJECT_SIZE];
    uint64_t received;  /* position */
    uint64_t delivered; /* by the present consumer */
    uint64_t deadline, tries, queued, unsent;
    arrival *queue;
};

/* The server removes the old consumer once nobody listens to it. */
static void start_consumer(cursor *self)
{
    self->delivered = 0;
    snprintf(self->inbox, sizeof self->inbox, "_INBOX.%" PRIx64, wire_random());
    bus_listen(self->bus, &self->ear, self->inbox);
    char api[2 * BUS_SUBJECT_SIZE], request[5 * BUS_SUBJECT_SIZE];
    snprintf(api, sizeof api, "$JS.API.CONSUMER.CREATE.%s", self->stream);
    int size = snprintf(request, sizeof request,
                        "{\"stream_name\":\"%s\",\"config\":{\"filter_subject\":\"%s\","
                        "\"deliver_subject\":\"%s\",\"deliver_policy\":\"by_start_sequence\","
                        "\"opt_start_seq\":%" PRIu64 ",\"ack_policy\":\"none\",\"max_deliver\":1,"
                        "\"flow_control\":true,\"idle_heartbeat\":%d000000,"
                        "\"num_replicas\":1,\"mem_storage\":true}}",
                        self->stream, self->subject, self->inbox, self->received + 1, HEARTBEAT_MS);
    bus_send(self->bus, api, self->inbox, request, (size_t)size);
    /* NATS may place it on a server that has died, so most tries are short; some are long, in case
     * it is only slow. */
    uint64_t wait = ++self->tries % 3 ? HEARTBEAT_MS : SILENCE_MS;
    self->deadline = bus_now(self->bus) + (bus_is_connected(self->bus) ? wait : REFUSED_MS);
}

static void enqueue(cursor *self, natsMsg *message, uint64_t position)
{
    arrival *added = memory_new(1, sizeof *added);
    *added = (arrival){.message = message, .position = position};
    DL_APPEND(self->queue, added);
    self->queued += position > 0;
}

/* True if it keeps the message. */
static bool take_delivery(cursor *self, natsMsg *message)
{
    jsMsgMetaData *about = NULL;
    if (natsMsg_GetMetaData(&about, message))
        return false;
    uint64_t position = about->Sequence.Stream, count = about->Sequence.Consumer;
    self->unsent = about->NumPending;
    jsMsgMetaData_Destroy(about);
    if (count != ++self->delivered) {
        start_consumer(self);
        return false;
    }
    if (position <= self->received) /* a replica that was behind starts earlier than asked */
        return false;
    self->received = position;
    enqueue(self, message, position);
    return true;
}

static void take_heartbeat(cursor *self, natsMsg *message, const char *count)
{
    const char *stalled;
    if (strtoull(count, NULL, 10) != self->delivered)
        start_consumer(self);
    else if (!self->queue && !natsMsgHeader_Get(message, "Nats-Consumer-Stalled", &stalled))
        bus_send(self->bus, stalled, NULL, NULL, 0);
}

static void try_later(cursor *self, const char *cause)
{
    log_limited("nats: cannot read %s: %s; trying again", self->stream, cause);
    self->deadline = bus_now(self->bus) + REFUSED_MS;
}

static void on_unserved(void *context)
{
    try_later(context, "the stream has no leader, or is gone");
}

static void on_message(void *context, natsMsg *message)
{
    cursor *self = context;
    self->deadline = bus_now(self->bus) + SILENCE_MS;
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
    } else if (!bus_reply_is_ok(message, &error)) {
        try_later(self, error.message);
    }
    bus_discard(message);
}

static void on_chore(void *context)
{
    cursor *self = context;
    if (bus_now(self->bus) >= self->deadline)
        start_consumer(self);
}

cursor *cursor_new(bus *link, const char *stream, const char *subject, uint64_t after)
{
    cursor *self = memory_new(1, sizeof *self);
    *self = (cursor){
        .bus = link,
        .ear = {.context = self, .hear = on_message, .chore = on_chore, .unserved = on_unserved},
        .received = after};
    snprintf(self->stream, sizeof self->stream, "%s", stream);
    snprintf(self->subject, sizeof self->subject, "%s", subject);
    start_consumer(self);
    return self;
}

void cursor_free(cursor *self)
{
    bus_unlisten(self->bus, &self->ear);
    while (self->queue)
        cursor_advance(self);
    free(self);
}

void cursor_rewind(cursor *self, uint64_t after)
{
    while (self->queue)
        cursor_advance(self);
    self->received = after;
    start_consumer(self);
}

bool cursor_peek(cursor *self, bytes_reader *message, uint64_t *position)
{
    while (self->queue && !self->queue->position) {
        bus_send(self->bus, natsMsg_GetReply(self->queue->message), NULL, NULL, 0);
        cursor_advance(self);
    }
    if (!self->queue)
        return false;
    *message = (bytes_reader){(const uint8_t *)natsMsg_GetData(self->queue->message),
                              (size_t)natsMsg_GetDataLength(self->queue->message), false};
    *position = self->queue->position;
    return true;
}

void cursor_advance(cursor *self)
{
    arrival *first = self->queue;
    DL_DELETE(self->queue, first);
    self->queued -= first->position > 0;
    bus_discard(first->message);
    free(first);
}

uint64_t cursor_lag(const cursor *self)
{
    return self->queued + self->unsent;
}
