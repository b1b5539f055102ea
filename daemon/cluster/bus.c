#include "daemon/cluster/bus.h"

#include <jansson.h>
#include <pthread.h>

#include "core/base/memory.h"
#include "daemon/base/log.h"
#include "daemon/cluster/wire.h"

#define MAX_SERVERS 64
#define RECONNECT_MS 250
#define PING_MS 1500  /* a server that misses three is given up for another */
#define WRITE_MS 2000 /* the longest that a stuck server can hold up the loop */
#define REQUEST_MS 2000

struct bus {
    uv_async_t bell;
    natsConnection *connection;
    jsCtx *jetstream;
    bus_ear *ears;
    uint64_t last_ear;
    size_t references;
    filterd_bytes taken; /* letters */
};

typedef struct {
    uint64_t ear;
    natsMsg *message;
} letter;

/* Static, since the library may still deliver after an unsubscribe or a close. JetStream's flow
 * control bounds it. */
static struct {
    pthread_mutex_t lock;
    filterd_bytes letters;
    uv_async_t *bell;
} mailbox = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void on_message(natsConnection *connection, natsSubscription *subscription, natsMsg *message,
                       void *ear)
{
    (void)connection, (void)subscription;
    pthread_mutex_lock(&mailbox.lock);
    if (mailbox.bell) {
        filterd_bytes_append(&mailbox.letters, &(letter){(uintptr_t)ear, message}, sizeof(letter));
        wire_require(&mailbox.letters);
        uv_async_send(mailbox.bell);
    } else {
        natsMsg_Destroy(message);
    }
    pthread_mutex_unlock(&mailbox.lock);
}

void bus_dispatch(bus *self)
{
    pthread_mutex_lock(&mailbox.lock);
    filterd_bytes letters = mailbox.letters;
    mailbox.letters = self->taken;
    pthread_mutex_unlock(&mailbox.lock);
    for (size_t i = 0; i < letters.size / sizeof(letter); i++) {
        const letter *next = (const letter *)letters.data + i;
        bus_ear *ear;
        HASH_FIND(hh, self->ears, &next->ear, sizeof next->ear, ear);
        if (ear)
            ear->hear(ear->context, next->message);
        else
            natsMsg_Destroy(next->message);
    }
    letters.size = 0;
    self->taken = letters;
}

static void on_bell(uv_async_t *bell)
{
    bus_dispatch(bell->data);
}

void bus_chores(bus *self)
{
    for (bus_ear *ear = self->ears, *next; ear; ear = next) {
        next = ear->hh.next;
        if (ear->chore)
            ear->chore(ear->context);
    }
}

static void on_disconnected(natsConnection *connection, void *unused)
{
    (void)unused;
    if (!natsConnection_IsClosed(connection))
        log_warning("nats: the connection is lost; trying again");
}

static void on_reconnected(natsConnection *connection, void *unused)
{
    (void)connection, (void)unused;
    log_info("nats: connected again");
}

static void on_error(natsConnection *connection, natsSubscription *subscription, natsStatus status,
                     void *unused)
{
    (void)connection, (void)subscription, (void)unused;
    log_limited("nats: %s", natsStatus_GetText(status));
}

static natsStatus set_servers(natsOptions *options, const char *list)
{
    char *copy = memory_strdup(list), *rest = copy;
    const char *urls[MAX_SERVERS];
    int count = 0;
    for (const char *url; count < MAX_SERVERS && (url = strtok_r(rest, ", ", &rest));)
        urls[count++] = url;
    natsStatus status = count ? natsOptions_SetServers(options, urls, count) : NATS_INVALID_ARG;
    free(copy);
    return status;
}

static natsStatus set_security(natsOptions *options, const config *settings)
{
    natsStatus status = NATS_OK;
    if (settings->nats_credentials)
        status = natsOptions_SetUserCredentialsFromFiles(options, settings->nats_credentials, NULL);
    if (!status && (settings->nats_ca || settings->nats_cert || strstr(settings->nats, "tls://")))
        status = natsOptions_SetSecure(options, true);
    if (!status && settings->nats_ca)
        status = natsOptions_LoadCATrustedCertificates(options, settings->nats_ca);
    if (!status && settings->nats_cert)
        status =
            natsOptions_LoadCertificatesChain(options, settings->nats_cert, settings->nats_key);
    return status;
}

static natsStatus connect_to(bus *self, const config *settings, const char *name)
{
    natsOptions *options = NULL;
    natsStatus status = natsOptions_Create(&options);
    if (status)
        return status;
    natsOptions_SetName(options, name);
    natsOptions_UseGlobalMessageDelivery(options, true); /* one thread, not one a subscription */
    natsOptions_SetIOBufSize(options, 2 * WIRE_MESSAGE_SIZE); /* a message takes one read */
    natsOptions_SetMaxReconnect(options, -1);
    natsOptions_SetReconnectWait(options, RECONNECT_MS);
    natsOptions_SetPingInterval(options, PING_MS);
    natsOptions_SetMaxPingsOut(options, 3);
    natsOptions_SetWriteDeadline(options, WRITE_MS);
    natsOptions_SetFailRequestsOnDisconnect(options, true);
    natsOptions_SetDisconnectedCB(options, on_disconnected, NULL);
    natsOptions_SetReconnectedCB(options, on_reconnected, NULL);
    natsOptions_SetErrorHandler(options, on_error, NULL);
    status = set_servers(options, settings->nats);
    if (!status)
        status = set_security(options, settings);
    if (!status)
        status = natsConnection_Connect(&self->connection, options);
    natsOptions_Destroy(options);
    if (status)
        return status;
    return natsConnection_JetStream(&self->jetstream, self->connection,
                                    &(jsOptions){.Wait = REQUEST_MS});
}

/* The library itself stays open until the process ends: its delivery threads may still be handing
 * it messages to free. */
static void free_bus(bus *self)
{
    jsCtx_Destroy(self->jetstream);
    natsConnection_Destroy(self->connection);
    filterd_bytes_free(&self->taken);
    free(self);
}

bus *bus_open(uv_loop_t *loop, const config *settings, const char *name, filterd_error *error)
{
    bus *self = memory_new(1, sizeof *self);
    natsStatus status = connect_to(self, settings, name);
    if (status) {
        /* The URL may hold a password, so it is not repeated. */
        const char *detail = nats_GetLastError(NULL);
        filterd_error_set(error, 0, "cannot connect to NATS: %s",
                          detail ? detail : natsStatus_GetText(status));
    } else if (natsConnection_GetMaxPayload(self->connection) < WIRE_MESSAGE_SIZE) {
        filterd_error_set(error, 0, "the NATS server's max_payload must be %d or more",
                          WIRE_MESSAGE_SIZE);
    } else {
        uv_async_init(loop, &self->bell, on_bell);
        self->bell.data = self;
        self->references = 1;
        mailbox.bell = &self->bell;
        return self;
    }
    free_bus(self);
    return NULL;
}

static void release(bus *self)
{
    if (--self->references == 0)
        free_bus(self);
}

static void on_closed(uv_handle_t *bell)
{
    release(bell->data);
}

void bus_close(bus *self)
{
    if (bus_is_connected(self))
        natsConnection_FlushTimeout(self->connection, REQUEST_MS);
    natsConnection_Close(self->connection);
    pthread_mutex_lock(&mailbox.lock);
    mailbox.bell = NULL;
    pthread_mutex_unlock(&mailbox.lock);
    bus_dispatch(self);
    filterd_bytes_free(&mailbox.letters);
    uv_close((uv_handle_t *)&self->bell, on_closed);
}

bool bus_is_connected(bus *self)
{
    return natsConnection_Status(self->connection) == NATS_CONN_STATUS_CONNECTED;
}

jsCtx *bus_jetstream(bus *self)
{
    return self->jetstream;
}

uint64_t bus_now(const bus *self)
{
    return uv_now(self->bell.loop);
}

void bus_listen(bus *self, bus_ear *ear, const char *subject)
{
    bus_unlisten(self, ear);
    ear->id = ++self->last_ear;
    HASH_ADD(hh, self->ears, id, sizeof ear->id, ear);
    if (!ear->hh.tbl)
        abort();                                /* as memory.h does */
    void *closure = (void *)(uintptr_t)ear->id; // NOLINT(performance-no-int-to-ptr)
    natsStatus status = natsConnection_Subscribe(&ear->subscription, self->connection, subject,
                                                 on_message, closure);
    if (status)
        log_limited("nats: cannot subscribe to %s: %s", subject, natsStatus_GetText(status));
    else
        natsSubscription_SetPendingLimits(ear->subscription, -1, -1);
}

void bus_unlisten(bus *self, bus_ear *ear)
{
    if (!ear->id)
        return;
    HASH_DELETE(hh, self->ears, ear);
    natsSubscription_Destroy(ear->subscription);
    ear->subscription = NULL;
    ear->id = 0;
}

void bus_send(bus *self, const char *subject, const char *reply, const void *data, size_t size)
{
    if (!bus_is_connected(self))
        return;
    natsStatus status =
        reply ? natsConnection_PublishRequest(self->connection, subject, reply, data, (int)size)
              : natsConnection_Publish(self->connection, subject, data, (int)size);
    if (status)
        log_limited("nats: cannot publish on %s: %s", subject, natsStatus_GetText(status));
}

bool bus_reply_is_ok(natsMsg *reply, filterd_error *error)
{
    if (natsMsg_IsNoResponders(reply))
        return filterd_fail(error, 0, "the stream has no leader, or is gone");
    json_t *body =
        json_loadb(natsMsg_GetData(reply), (size_t)natsMsg_GetDataLength(reply), 0, NULL);
    json_t *failure = json_object_get(body, "error");
    const char *cause = json_string_value(json_object_get(failure, "description"));
    bool ok = (body && !failure) || filterd_fail(error, 0, "%s", cause ? cause : "a bad reply");
    json_decref(body);
    return ok;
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
    uv_queue_work(self->bell.loop, &errand->work, run_errand, end_errand);
}
