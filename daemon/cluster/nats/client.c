#include "daemon/cluster/nats/client.h"

#include <jansson.h>
#include <pthread.h>

#include "core/base/memory.h"
#include "daemon/base/log.h"
#include "proto/cluster/wire.h"

#define REDIAL_MS 250

struct nats_client {
    uv_async_t wakeup; /* first, so that it can be cast back */
    const config *settings;
    char *name;
    filterd_bytes servers; /* those of the settings, and those heard of since */
    natsConnection *connection;
    nats_subscription *subscriptions;
    uint64_t last_id, next_dial, generation, doubts;

    uv_work_t work; /* while `dialling`, it owns the members after these two */
    bool dialling, closed;
    natsConnection *dialled;
    filterd_error error;
};

typedef struct {
    uint64_t subscription; /* an id, since it may have ended by the time that this is read */
    natsMsg *message;
} received;

/* Static, since the library's thread may still deliver a message after the client has closed. */
static struct {
    pthread_mutex_t lock;
    filterd_bytes queue; /* of `received` */
    uv_async_t *wakeup;  /* NULL without a client */
} inbox = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* The library wakes a thread of its own to free each message, so it is given many at once. */
static struct {
    natsMsg *messages[32];
    size_t count;
} spent;

static void destroy_spent(void)
{
    while (spent.count)
        natsMsg_Destroy(spent.messages[--spent.count]);
}

void nats_client_release(natsMsg *message)
{
    spent.messages[spent.count++] = message;
    if (spent.count == COUNT_OF(spent.messages) || !inbox.wakeup)
        destroy_spent();
}

static void on_library_message(natsConnection *connection, natsSubscription *handle,
                               natsMsg *message, void *id)
{
    (void)connection, (void)handle;
    pthread_mutex_lock(&inbox.lock);
    if (inbox.wakeup) {
        *(received *)wire_add(&inbox.queue, sizeof(received)) = (received){(uintptr_t)id, message};
        uv_async_send(inbox.wakeup);
    } else {
        natsMsg_Destroy(message);
    }
    pthread_mutex_unlock(&inbox.lock);
}

static void deliver(uv_async_t *wakeup)
{
    nats_client *self = (nats_client *)wakeup;
    pthread_mutex_lock(&inbox.lock);
    filterd_bytes queue = inbox.queue;
    inbox.queue = (filterd_bytes){0};
    inbox.wakeup = self->closed ? NULL : wakeup;
    pthread_mutex_unlock(&inbox.lock);
    for (size_t i = 0; i < queue.size / sizeof(received); i++) {
        received next = ((const received *)queue.data)[i];
        nats_subscription *to;
        HASH_FIND(hh, self->subscriptions, &next.subscription, sizeof next.subscription, to);
        if (to)
            to->on_message(to->context, next.message);
        else
            natsMsg_Destroy(next.message);
    }
    filterd_bytes_free(&queue);
}

static void attach(nats_client *self, nats_subscription *subscription)
{
    void *id = (void *)(uintptr_t)subscription->id; // NOLINT(performance-no-int-to-ptr)
    if (self->connection &&
        !natsConnection_Subscribe(&subscription->handle, self->connection, subscription->subject,
                                  on_library_message, id))
        natsSubscription_SetPendingLimits(subscription->handle, -1, -1);
}

static void detach(nats_subscription *subscription)
{
    natsSubscription_Destroy(subscription->handle);
    subscription->handle = NULL;
}

static bool dial_servers(nats_client *self)
{
    char *servers = strndup((const char *)self->servers.data, self->servers.size);
    self->dialled = dial(self->settings, servers ? servers : "", self->name, &self->error);
    free(servers);
    return self->dialled != NULL;
}

static void redial(uv_work_t *work)
{
    dial_servers(work->data);
    nats_ReleaseThreadMemory();
}

static void on_closed(uv_handle_t *wakeup)
{
    nats_client *self = (nats_client *)wakeup;
    filterd_bytes_free(&self->servers);
    free(self->name);
    free(self);
}

/* The library itself stays open until the process ends: its threads may still hold messages. */
static void finish_closing(nats_client *self)
{
    natsConnection_Destroy(self->connection);
    uv_close((uv_handle_t *)&self->wakeup, on_closed);
}

static void on_redialled(uv_work_t *work, int status)
{
    (void)status;
    nats_client *self = work->data;
    self->dialling = false;
    self->next_dial = nats_client_now(self) + REDIAL_MS;
    self->connection = self->dialled;
    self->generation += self->dialled != NULL;
    if (self->closed)
        finish_closing(self);
    else if (self->connection)
        log_info("nats: connected again");
    else
        log_limited("%s; trying again", self->error.message);
    for (nats_subscription *at = self->subscriptions; at; at = at->hh.next)
        attach(self, at);
}

static void drop_connection(nats_client *self)
{
    const char *text;
    bool silent = natsConnection_GetLastError(self->connection, &text) == NATS_STALE_CONNECTION;
    log_warning("nats: %s; trying again",
                silent ? "the server does not answer" : "the connection is lost");
    for (nats_subscription *at = self->subscriptions; at; at = at->hh.next)
        detach(at);
    dial_add_discovered(&self->servers, self->settings, self->connection);
    natsConnection_Destroy(self->connection);
    self->connection = NULL;
}

void nats_client_poll(nats_client *self)
{
    deliver(&self->wakeup);
    destroy_spent();
    if (self->connection && natsConnection_IsClosed(self->connection))
        drop_connection(self);
    if (!self->connection && !self->dialling && nats_client_now(self) >= self->next_dial) {
        self->dialling = true;
        uv_queue_work(self->wakeup.loop, &self->work, redial, on_redialled);
    }
    for (nats_subscription *at = self->subscriptions, *next; at; at = next) {
        next = at->hh.next;
        at->on_poll(at->context);
    }
}

nats_client *nats_client_open(uv_loop_t *loop, const config *settings, const char *name,
                              filterd_error *error)
{
    nats_client *self = memory_new(1, sizeof *self);
    *self = (nats_client){.settings = settings, .name = memory_strdup(name), .work.data = self};
    filterd_bytes_printf(&self->servers, "%s", settings->nats);
    wire_require(&self->servers);
    if (!dial_servers(self)) {
        *error = self->error;
        on_closed((uv_handle_t *)self);
        return NULL;
    }
    self->connection = self->dialled;
    uv_async_init(loop, &self->wakeup, deliver);
    deliver(&self->wakeup); /* which opens the inbox */
    return self;
}

void nats_client_close(nats_client *self)
{
    self->closed = true;
    deliver(&self->wakeup); /* which closes the inbox, and frees what is in it */
    destroy_spent();
    if (!self->dialling)
        finish_closing(self);
}

natsConnection *nats_client_connection(const nats_client *self)
{
    return self->connection;
}

uv_loop_t *nats_client_loop(const nats_client *self)
{
    return self->wakeup.loop;
}

uint64_t nats_client_generation(const nats_client *self)
{
    return self->generation;
}

void nats_client_doubt(nats_client *self)
{
    self->doubts++;
}

uint64_t nats_client_doubts(const nats_client *self)
{
    return self->doubts + self->generation;
}

uint64_t nats_client_now(const nats_client *self)
{
    return uv_now(self->wakeup.loop);
}

void nats_client_subscribe(nats_client *self, nats_subscription *subscription, const char *subject)
{
    nats_client_unsubscribe(self, subscription);
    subscription->id = ++self->last_id;
    snprintf(subscription->subject, sizeof subscription->subject, "%s", subject);
    HASH_ADD(hh, self->subscriptions, id, sizeof subscription->id, subscription);
    if (!subscription->hh.tbl)
        abort(); /* out of memory, as in memory.h */
    attach(self, subscription);
}

void nats_client_unsubscribe(nats_client *self, nats_subscription *subscription)
{
    if (!subscription->id)
        return;
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it is in there
    HASH_DELETE(hh, self->subscriptions, subscription);
    detach(subscription);
    subscription->id = 0;
}

void nats_client_publish(nats_client *self, const char *subject, const char *reply,
                         const void *data, size_t size)
{
    natsConnection *out = self->connection;
    if (!out)
        return;
    natsStatus status = reply ? natsConnection_PublishRequest(out, subject, reply, data, (int)size)
                              : natsConnection_Publish(out, subject, data, (int)size);
    if (status && status != NATS_CONNECTION_CLOSED)
        log_limited("nats: cannot publish on %s: %s", subject, natsStatus_GetText(status));
}

uint64_t nats_client_random(void)
{
    uint64_t value;
    if (uv_random(NULL, NULL, &value, sizeof value, 0, NULL))
        abort();
    return value;
}

bool nats_client_read_reply(natsMsg *reply, uint64_t *position, filterd_error *error)
{
    if (natsMsg_IsNoResponders(reply))
        return filterd_fail(error, 0, "the stream has no leader, or is gone");
    json_t *body =
        json_loadb(natsMsg_GetData(reply), (size_t)natsMsg_GetDataLength(reply), 0, NULL);
    json_t *failure = json_object_get(body, "error");
    const char *cause = json_string_value(json_object_get(failure, "description"));
    bool ok = (body && !failure) || filterd_fail(error, 0, "%s", cause ? cause : "a bad reply");
    if (position)
        *position = (uint64_t)json_integer_value(json_object_get(body, "seq"));
    json_decref(body);
    return ok;
}
