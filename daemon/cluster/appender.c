#include "daemon/cluster/appender.h"

#include <inttypes.h>
#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/base/log.h"
#include "daemon/cluster/wire.h"

#define SILENCE_MS 1000 /* before sending again; a repeat costs only its bytes */
#define REFUSED_MS 200

typedef struct queued {
    filterd_bytes bytes;
    uint64_t mark;
    struct queued *prev, *next;
} queued;

struct appender {
    bus *bus;
    bus_ear ear;
    char subject[BUS_SUBJECT_SIZE], reply[BUS_SUBJECT_SIZE];
    uint64_t stored; /* the count ends the reply subject, so a late reply is told apart */
    uint64_t began, again;
    bool unserved; /* a request has been since the last was sent, and perhaps that one */
    appender_stored *on_stored; /* or NULL */
    void *context;
    queued *queue;
    size_t size;
};

static void send_first(appender *self)
{
    snprintf(self->reply, sizeof self->reply, "%.128s.%" PRIu64, self->ear.subject, self->stored);
    bus_send(self->bus, self->subject, self->reply, self->queue->bytes.data,
             self->queue->bytes.size);
    self->again = bus_now(self->bus) + (bus_is_connected(self->bus) ? SILENCE_MS : REFUSED_MS);
    self->unserved = false;
}

static void drop_first(appender *self)
{
    queued *first = self->queue;
    DL_DELETE(self->queue, first);
    self->size -= first->bytes.size;
    filterd_bytes_free(&first->bytes);
    free(first);
}

static void complain(const appender *self, const char *cause)
{
    log_limited("nats: %s was not stored: %s; trying again", self->subject, cause);
}

static void on_unserved(void *context)
{
    appender *self = context;
    if (!self->unserved)
        self->again = bus_now(self->bus) + REFUSED_MS;
    self->unserved = true;
}

static void on_reply(void *context, natsMsg *message)
{
    appender *self = context;
    filterd_error error;
    if (!self->queue || strcmp(natsMsg_GetSubject(message), self->reply) != 0) {
        /* It answers a repeat. */
    } else if (bus_reply_is_ok(message, &error)) {
        drop_first(self);
        self->stored++;
        self->began = bus_now(self->bus);
        if (self->queue)
            send_first(self);
        if (self->on_stored)
            self->on_stored(self->context, bus_reply_position(message));
    } else {
        complain(self, error.message);
        self->again = bus_now(self->bus) + REFUSED_MS;
    }
    bus_discard(message);
}

static void on_chore(void *context)
{
    appender *self = context;
    if (!self->queue || bus_now(self->bus) < self->again || bus_is_congested(self->bus))
        return;
    if (self->unserved)
        complain(self, "no answer, and NATS says of some stream that it has no leader or is gone");
    send_first(self);
}

appender *appender_new(bus *link, const char *subject)
{
    appender *self = memory_new(1, sizeof *self);
    *self = (appender){
        .bus = link,
        .ear = {.context = self, .hear = on_reply, .chore = on_chore, .unserved = on_unserved}};
    snprintf(self->subject, sizeof self->subject, "%s", subject);
    bus_expect(link, &self->ear);
    return self;
}

void appender_notify(appender *self, appender_stored *on_stored, void *context)
{
    self->on_stored = on_stored;
    self->context = context;
}

void appender_free(appender *self)
{
    bus_unlisten(self->bus, &self->ear);
    while (self->queue)
        drop_first(self);
    free(self);
}

void appender_add(appender *self, filterd_bytes *message, uint64_t mark)
{
    wire_require(message);
    queued *added = memory_new(1, sizeof *added);
    *added = (queued){.bytes = *message, .mark = mark};
    self->size += message->size;
    *message = (filterd_bytes){0};
    DL_APPEND(self->queue, added);
    if (self->queue == added) {
        self->began = bus_now(self->bus);
        send_first(self);
    }
}

bool appender_is_idle(const appender *self)
{
    return !self->queue;
}

size_t appender_size(const appender *self)
{
    return self->size;
}

uint64_t appender_first_mark(const appender *self)
{
    return self->queue ? self->queue->mark : UINT64_MAX;
}

uint64_t appender_delay(const appender *self)
{
    return self->queue ? bus_now(self->bus) - self->began : 0;
}
