#include "daemon/cluster/bus.h"

#include <inttypes.h>
#include <jansson.h>

#include "core/base/memory.h"
#include "daemon/base/log.h"
#include "daemon/cluster/trunk.h"
#include "daemon/cluster/wire.h"

#define RECONNECT_MS 250
#define REQUEST_MS 2000
#define PROBE_MS 1000  /* of silence, before a server is asked for a sign of life */
#define ANSWER_MS 2000 /* that it has for that, before it is given up for another */

#define EARLY_WRITE (128 << 10) /* is written at once, while it is in the cache */
#define MAX_BACKLOG (1 << 20)

/* For each round of chores: so much that the server need not hold a backlog for a busy daemon. */
#define MAX_READS 64

struct bus {
    uv_loop_t *loop;
    const char *servers;
    natsConnection *connection;
    jsCtx *jetstream;
    natsOptions *options; /* for trunks */
    trunk *trunk;         /* or NULL */
    struct redial *redial;
    uint64_t next_dial, heard, probed; /* the last is 0 unless an answer is awaited */
    bus_ear *ears, probe, replies;     /* the last serves those that are shared */
    uint64_t last_ear;
    size_t references;
    filterd_bytes letters;
};

typedef struct {
    uint64_t ear;
    natsMsg *message; /* NULL: no responders */
} letter;

typedef struct redial {
    bus_errand errand;
    trunk *trunk;
} redial;

/* nats.c exports this, though nats.h leaves it out. natsMsg_Destroy wakes a thread to call it,
 * which costs more than all else that a small message does. */
void natsMsg_free(void *message);

void bus_discard(natsMsg *message)
{
    if (message)
        natsMsg_free(message);
}

static void collect(bus *self, const bus_ear *ear)
{
    uint64_t count = 0;
    natsSubscription_QueuedMsgs(ear->subscription, &count);
    while (count--) {
        letter next = {.ear = ear->id};
        if (!natsSubscription_NextMsg(&next.message, ear->subscription, 0) || ear->unserved)
            filterd_bytes_append(&self->letters, &next, sizeof next);
    }
}

static void deliver(bus *self, letter next)
{
    bus_ear *ear;
    HASH_FIND(hh, self->ears, &next.ear, sizeof next.ear, ear);
    if (ear && !next.message)
        ear->unserved(ear->context);
    else if (ear && ear->hear)
        ear->hear(ear->context, next.message);
    else
        bus_discard(next.message);
}

/* Its subject is the probe's, then an ear's id and that ear's token. */
static void on_reply(void *context, natsMsg *message)
{
    bus *self = context;
    const char *id = natsMsg_GetSubject(message) + strlen(self->probe.subject) + 1;
    letter next = {strtoull(id, NULL, 10), message};
    if (next.ear == self->replies.id)
        bus_discard(message);
    else
        deliver(self, next);
}

/* nats.c does not tell whose request it was. */
static void on_unserved(void *context)
{
    for (bus_ear *ear = ((bus *)context)->ears; ear; ear = ear->hh.next)
        if (ear->shared)
            ear->unserved(ear->context);
}

/* All are collected first, since an ear that hears may open and close ears. */
static bool receive(bus *self, bool readable)
{
    if (!self->trunk || !trunk_read(self->trunk, readable))
        return false;
    self->heard = bus_now(self);
    self->probed = 0;
    for (const bus_ear *ear = self->ears; ear; ear = ear->hh.next)
        if (ear->subscription)
            collect(self, ear);
    wire_require(&self->letters);
    for (size_t i = 0; i < self->letters.size / sizeof(letter); i++)
        deliver(self, ((const letter *)self->letters.data)[i]);
    self->letters.size = 0;
    return true;
}

static void on_readable(void *context)
{
    receive(context, true);
}

static void subscribe(bus *self, bus_ear *ear)
{
    if (ear->shared || !bus_is_connected(self))
        return;
    natsStatus status = natsConnection_SubscribeSync(&ear->subscription,
                                                     trunk_connection(self->trunk), ear->subject);
    if (status)
        log_limited("nats: cannot subscribe to %s: %s", ear->subject, natsStatus_GetText(status));
    else
        natsSubscription_SetPendingLimits(ear->subscription, -1, -1);
}

static void unsubscribe(bus_ear *ear)
{
    natsSubscription_Destroy(ear->subscription);
    ear->subscription = NULL;
}

static void take_trunk(bus *self, trunk *dialled)
{
    self->trunk = dialled;
    self->heard = bus_now(self);
    self->probed = 0;
    trunk_start(dialled, self->loop, on_readable, self);
    for (bus_ear *ear = self->ears; ear; ear = ear->hh.next)
        subscribe(self, ear);
}

static void drop_trunk(bus *self)
{
    for (bus_ear *ear = self->ears; ear; ear = ear->hh.next)
        unsubscribe(ear);
    trunk_free(self->trunk);
    self->trunk = NULL;
}

static bool run_redial(bus_errand *errand)
{
    const bus *self = errand->bus;
    redial *job = (redial *)errand;
    job->trunk = trunk_dial(self->options, self->servers, self->connection, &errand->error);
    return job->trunk != NULL;
}

static void on_redialled(bus_errand *errand)
{
    bus *self = errand->bus;
    self->redial = NULL;
    self->next_dial = bus_now(self) + RECONNECT_MS;
    if (errand->ok)
        take_trunk(self, ((redial *)errand)->trunk);
    if (errand->ok && errand->owner)
        log_info("nats: connected again");
    else if (errand->ok)
        drop_trunk(self);
    else
        log_limited("%s; trying again", errand->error.message);
    free(errand);
}

static void keep_connected(bus *self)
{
    uint64_t now = bus_now(self);
    if (self->trunk &&
        (trunk_is_lost(self->trunk) || (self->probed && now > self->probed + ANSWER_MS))) {
        log_warning("nats: %s; trying again", trunk_is_lost(self->trunk)
                                                  ? "the connection is lost"
                                                  : "the server does not answer");
        drop_trunk(self);
    }
    if (self->trunk && !self->probed && now > self->heard + PROBE_MS) {
        bus_send(self, self->probe.subject, NULL, NULL, 0);
        bus_flush(self);
        self->probed = now;
    }
    if (!self->trunk && !self->redial && now >= self->next_dial) {
        self->redial = memory_new(1, sizeof *self->redial);
        self->redial->errand = (bus_errand){.owner = self, .run = run_redial, .done = on_redialled};
        bus_start_errand(self, &self->redial->errand);
    }
}

void bus_chores(bus *self)
{
    for (int reads = 0; reads < MAX_READS && receive(self, false);)
        reads++;
    keep_connected(self);
    for (bus_ear *ear = self->ears, *next; ear; ear = next) {
        next = ear->hh.next;
        if (ear->chore)
            ear->chore(ear->context);
    }
}

/* The library reconnects this one by itself. */
static bool connect_for_errands(bus *self, const config *settings, const char *name,
                                filterd_error *error)
{
    natsOptions *options = dial_options(settings, name, error);
    if (!options)
        return false;
    natsOptions_SetMaxReconnect(options, -1);
    natsOptions_SetReconnectWait(options, RECONNECT_MS);
    natsOptions_SetPingInterval(options, PROBE_MS);
    natsOptions_SetMaxPingsOut(options, ANSWER_MS / PROBE_MS);
    natsOptions_SetFailRequestsOnDisconnect(options, true);
    self->connection = dial(options, self->servers, NULL, error);
    natsOptions_Destroy(options);
    if (!self->connection)
        return false;
    if (natsConnection_GetMaxPayload(self->connection) < WIRE_MESSAGE_SIZE)
        return filterd_fail(error, 0, "the NATS server's max_payload must be %d or more",
                            WIRE_MESSAGE_SIZE);
    natsStatus status = natsConnection_JetStream(&self->jetstream, self->connection,
                                                 &(jsOptions){.Wait = REQUEST_MS});
    return !status || filterd_fail(error, 0, "cannot use JetStream: %s", dial_cause(status));
}

/* The library itself stays open until the process ends: its delivery threads may still be handing
 * it messages to free. */
static void release(bus *self)
{
    if (--self->references)
        return;
    jsCtx_Destroy(self->jetstream);
    natsConnection_Destroy(self->connection);
    natsOptions_Destroy(self->options);
    filterd_bytes_free(&self->letters);
    free(self);
}

bus *bus_open(uv_loop_t *loop, const config *settings, const char *name, filterd_error *error)
{
    bus *self = memory_new(1, sizeof *self);
    *self = (bus){.loop = loop, .servers = settings->nats, .references = 1};
    if (connect_for_errands(self, settings, name, error))
        self->options = dial_options(settings, name, error);
    trunk *dialled = self->options ? trunk_dial(self->options, self->servers, NULL, error) : NULL;
    if (!dialled) {
        release(self);
        return NULL;
    }
    take_trunk(self, dialled);
    char inbox[BUS_SUBJECT_SIZE];
    int size = snprintf(inbox, sizeof inbox, "_INBOX.%" PRIx64, wire_random());
    bus_listen(self, &self->probe, inbox);
    self->replies = (bus_ear){.context = self, .hear = on_reply, .unserved = on_unserved};
    memcpy(inbox + size, ".*.*", sizeof ".*.*");
    bus_listen(self, &self->replies, inbox);
    return self;
}

void bus_close(bus *self)
{
    bus_unlisten(self, &self->probe);
    bus_unlisten(self, &self->replies);
    if (self->redial)
        self->redial->errand.owner = NULL;
    if (bus_is_connected(self))
        trunk_finish(self->trunk, REQUEST_MS);
    if (self->trunk)
        drop_trunk(self);
    natsConnection_Close(self->connection);
    release(self);
}

bool bus_is_connected(const bus *self)
{
    return self->trunk && !trunk_is_lost(self->trunk);
}

bool bus_is_congested(const bus *self)
{
    return self->trunk && trunk_backlog(self->trunk) > MAX_BACKLOG;
}

jsCtx *bus_jetstream(bus *self)
{
    return self->jetstream;
}

uint64_t bus_now(const bus *self)
{
    return uv_now(self->loop);
}

void bus_listen(bus *self, bus_ear *ear, const char *subject)
{
    bus_unlisten(self, ear);
    ear->id = ++self->last_ear;
    snprintf(ear->subject, sizeof ear->subject, "%s", subject);
    HASH_ADD(hh, self->ears, id, sizeof ear->id, ear);
    if (!ear->hh.tbl)
        abort(); /* as memory.h does */
    subscribe(self, ear);
}

void bus_expect(bus *self, bus_ear *ear)
{
    char subject[BUS_SUBJECT_SIZE];
    snprintf(subject, sizeof subject, "%.64s.%" PRIu64, self->probe.subject, self->last_ear + 1);
    ear->shared = true;
    bus_listen(self, ear, subject);
}

void bus_unlisten(bus *self, bus_ear *ear)
{
    if (!ear->id)
        return;
    HASH_DELETE(hh, self->ears, ear); // NOLINT(clang-analyzer-core.NullDereference): it is in there
    unsubscribe(ear);
    ear->id = 0;
}

void bus_send(bus *self, const char *subject, const char *reply, const void *data, size_t size)
{
    if (!bus_is_connected(self))
        return;
    natsConnection *out = trunk_connection(self->trunk);
    size_t before = trunk_backlog(self->trunk);
    natsStatus status = reply ? natsConnection_PublishRequest(out, subject, reply, data, (int)size)
                              : natsConnection_Publish(out, subject, data, (int)size);
    if (status)
        log_limited("nats: cannot publish on %s: %s", subject, natsStatus_GetText(status));
    if (before < EARLY_WRITE && before + size >= EARLY_WRITE)
        bus_flush(self);
}

void bus_flush(bus *self)
{
    if (self->trunk)
        trunk_write(self->trunk);
}

bool bus_reply_is_ok(natsMsg *reply, filterd_error *error)
{
    const char *text = natsMsg_GetData(reply);
    size_t size = (size_t)natsMsg_GetDataLength(reply);
    if (size && !memmem(text, size, "\"error\"", strlen("\"error\"")))
        return true;
    json_t *body = json_loadb(text, size, 0, NULL);
    json_t *failure = json_object_get(body, "error");
    const char *cause = json_string_value(json_object_get(failure, "description"));
    bool ok = (body && !failure) || filterd_fail(error, 0, "%s", cause ? cause : "a bad reply");
    json_decref(body);
    return ok;
}

uint64_t bus_reply_position(natsMsg *reply)
{
    json_t *body =
        json_loadb(natsMsg_GetData(reply), (size_t)natsMsg_GetDataLength(reply), 0, NULL);
    uint64_t position = (uint64_t)json_integer_value(json_object_get(body, "seq"));
    json_decref(body);
    return position;
}

static void run_errand(uv_work_t *work)
{
    bus_errand *errand = (bus_errand *)work;
    errand->ok = errand->run(errand);
    nats_ReleaseThreadMemory(); /* or the library would wait for this thread at the end */
}

static void end_errand(uv_work_t *work, int status)
{
    (void)status;
    bus_errand *errand = (bus_errand *)work;
    bus *self = errand->bus;
    errand->done(errand);
    release(self);
}

void bus_start_errand(bus *self, bus_errand *errand)
{
    errand->bus = self;
    self->references++;
    uv_queue_work(self->loop, &errand->work, run_errand, end_errand);
}
