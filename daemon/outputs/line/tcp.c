/* --line-out: every estimate and alarm as line protocol to one TCP address, through a bounded
 * queue. */
#include <stdlib.h>

#include "core/base/memory.h"
#include "daemon/base/listener.h"
#include "daemon/base/log.h"
#include "daemon/base/prometheus.h"
#include "daemon/services.h"
#include "proto/line/writer.h"
#include "proto/rpc/pack.h"

#define RETRY_FIRST_MS 100
#define RETRY_LONGEST_MS 5000
#define CONNECT_MS 5000
#define STOP_MS 2000      /* to send what is queued when the daemon stops */
#define WRITE_SIZE 262144 /* the most that a broken connection makes it send twice */
#define KEEPALIVE_SECONDS 60

typedef enum {
    OUT_WAITING,
    OUT_RESOLVING,
    OUT_CONNECTING,
    OUT_CONNECTED,
    OUT_CLOSING
} out_phase;

/* The keys of the last version that was seen of one model. */
typedef struct {
    char hash[FILTERD_HASH_SIZE];
    line_template *keys;
    UT_hash_handle hh;
    char name[];
} known_model;

typedef struct {
    server *host;
    known_model *models;
    server_hooks hooks;
    pubsub_subscription *subscription;
    char *address;
    const char *name, *port; /* within address */

    out_phase phase;
    bool stopping, complained;
    uint64_t retry_ms, connected_ms;
    uv_timer_t timer;
    uv_getaddrinfo_t lookup;
    struct addrinfo *found, *untried;
    uv_tcp_t socket;
    uv_connect_t connecting;
    uv_write_t writing;
    char reply[256]; /* read only to notice a close */

    /* libuv holds on to `sending`, so new lines gather in `queued`. Both hold whole lines. */
    filterd_bytes sending, queued;
    size_t sent, in_flight; /* bytes of `sending` */
    uint64_t dropped;
} line_out;

static void advance(line_out *self);
static void send_more(line_out *self);

static size_t backlog(const line_out *self)
{
    return self->sending.size - self->sent + self->queued.size;
}

static const line_template *keys_of(line_out *self, const hub_update *update)
{
    size_t size = strcspn(update->stream, ".");
    known_model *known;
    HASH_FIND(hh, self->models, update->stream, size, known);
    if (!known) {
        known = memory_new(1, sizeof *known + size);
        memcpy(known->name, update->stream, size);
        HASH_ADD(hh, self->models, name, size, known);
    }
    const filterd_model_info *info = filterd_model_describe(update->model);
    if (strcmp(known->hash, info->hash) != 0) {
        if (known->keys)
            line_template_free(known->keys);
        known->keys = line_template_new(info);
        memcpy(known->hash, info->hash, sizeof known->hash);
    }
    return known->keys;
}

/* Counts the lines since the queue had `before` bytes, or else that there was no room for them. */
static void count_lines(line_out *self, size_t before)
{
    if (self->queued.size > before && !self->queued.failed) {
        self->host->stats.sent++;
        return;
    }
    self->queued.size = before;
    self->queued.failed = false;
    self->dropped++;
    self->host->stats.dropped++;
    log_limited("line-out: max_queue bytes are waiting, so estimates are being dropped");
}

static void on_estimate(void *context, const hub_update *update)
{
    line_out *self = context;
    size_t before = self->queued.size;
    if (backlog(self) < self->host->config->max_queue)
        line_write_estimate(&self->queued, keys_of(self, update), update->stream, update->estimate);
    count_lines(self, before);
}

/* Alarms may pass the limit by a quarter, so that estimates do not crowd them out. */
static void on_event(void *context, const pubsub_event *event)
{
    line_out *self = context;
    if (event->kind != PUBSUB_ALARM)
        return;
    size_t before = self->queued.size;
    alarm_notice notice = pubsub_alarm_notice(event);
    if (backlog(self) < self->host->config->max_queue / 4 * 5)
        line_write_alarm(&self->queued, &notice);
    count_lines(self, before);
}

static void on_socket_closed(uv_handle_t *socket)
{
    line_out *self = socket->data;
    self->phase = OUT_WAITING;
    advance(self);
}

static void complain(line_out *self, int status)
{
    if (!self->complained && !self->untried && !self->stopping)
        log_limited("line-out: %s: %s; trying again", self->host->config->line_out,
                    status == UV_EOF ? "closed by the other end" : uv_strerror(status));
    self->complained |= !self->untried;
}

static void hang_up(line_out *self, int status)
{
    if (self->phase != OUT_CONNECTING && self->phase != OUT_CONNECTED)
        return;
    complain(self, status);
    /* A listener that accepts and closes at once is backed off from like one that refuses. */
    if (self->phase == OUT_CONNECTED &&
        uv_now(self->host->loop) - self->connected_ms > RETRY_LONGEST_MS)
        self->retry_ms = RETRY_FIRST_MS;
    self->phase = OUT_CLOSING;
    uv_timer_stop(&self->timer);
    uv_close((uv_handle_t *)&self->socket, on_socket_closed);
}

static void on_written(uv_write_t *request, int status)
{
    line_out *self = request->handle->data;
    size_t size = self->in_flight;
    self->in_flight = 0;
    if (status < 0) {
        hang_up(self, status);
        return;
    }
    self->sent += size;
    self->host->stats.bytes_out += size;
    send_more(self);
}

static void send_more(line_out *self)
{
    if (self->phase != OUT_CONNECTED || self->in_flight)
        return;
    if (backlog(self) == 0) {
        if (self->stopping)
            hang_up(self, 0);
        return;
    }
    if (self->sent == self->sending.size) {
        filterd_bytes emptied = self->sending;
        emptied.size = self->sent = 0;
        self->sending = self->queued;
        self->queued = emptied;
    }
    /* Each write ends a line, so that a new connection starts at the beginning of one. */
    char *from = (char *)self->sending.data + self->sent;
    size_t left = self->sending.size - self->sent;
    char *end = left > WRITE_SIZE ? memchr(from + WRITE_SIZE, '\n', left - WRITE_SIZE) : NULL;
    uv_buf_t piece = uv_buf_init(from, (unsigned)(end ? (size_t)(end + 1 - from) : left));
    int status = uv_write(&self->writing, (uv_stream_t *)&self->socket, &piece, 1, on_written);
    if (status < 0)
        hang_up(self, status);
    else
        self->in_flight = piece.len;
}

static void on_turn(void *context)
{
    send_more(context);
}

static void on_alloc(uv_handle_t *socket, size_t suggested, uv_buf_t *buffer)
{
    (void)suggested;
    line_out *self = socket->data;
    *buffer = uv_buf_init(self->reply, sizeof self->reply);
}

static void on_read(uv_stream_t *socket, ssize_t size, const uv_buf_t *buffer)
{
    (void)buffer;
    if (size < 0)
        hang_up(socket->data, (int)size);
}

static void on_connected(uv_connect_t *request, int status)
{
    line_out *self = request->handle->data;
    if (status < 0 || self->phase != OUT_CONNECTING) {
        hang_up(self, status);
        return;
    }
    log_info("line-out: connected to %s", self->host->config->line_out);
    self->phase = OUT_CONNECTED;
    self->complained = false;
    self->untried = NULL;
    if (!self->stopping)
        uv_timer_stop(&self->timer);
    self->connected_ms = uv_now(self->host->loop);
    uv_tcp_nodelay(&self->socket, 1);
    uv_tcp_keepalive(&self->socket, 1, KEEPALIVE_SECONDS);
    uv_read_start((uv_stream_t *)&self->socket, on_alloc, on_read);
    send_more(self);
}

static void on_timeout(uv_timer_t *timer)
{
    hang_up(timer->data, UV_ETIMEDOUT);
}

static void on_resolved(uv_getaddrinfo_t *request, int status, struct addrinfo *found)
{
    line_out *self = request->data;
    uv_freeaddrinfo(self->found);
    self->found = self->untried = found;
    self->phase = OUT_WAITING;
    if (status < 0)
        complain(self, status);
    advance(self);
}

/* The name is looked up for every attempt, since its address may be what changed. */
static void on_retry(uv_timer_t *timer)
{
    line_out *self = timer->data;
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    self->phase = OUT_RESOLVING;
    self->lookup.data = self;
    int status =
        uv_getaddrinfo(timer->loop, &self->lookup, on_resolved, self->name, self->port, &hints);
    if (status < 0)
        on_resolved(&self->lookup, status, NULL);
}

static void free_output(void *state)
{
    line_out *self = state;
    if (backlog(self) > 0)
        log_warning("line-out: stopped with %zu bytes unsent", backlog(self));
    uv_freeaddrinfo(self->found);
    filterd_bytes_free(&self->sending);
    filterd_bytes_free(&self->queued);
    known_model *known = self->models;
    HASH_CLEAR(hh, self->models);
    for (known_model *next; known; known = next) {
        next = known->hh.next;
        line_template_free(known->keys);
        free(known);
    }
    free(self->address);
    free(self);
}

/* With no socket open: tries the next address, or waits to begin again, or ends. */
static void advance(line_out *self)
{
    if (self->stopping) {
        uv_timer_stop(&self->timer);
    } else if (!self->untried) {
        uv_timer_start(&self->timer, on_retry, self->retry_ms, 0);
        self->retry_ms =
            self->retry_ms * 2 < RETRY_LONGEST_MS ? self->retry_ms * 2 : RETRY_LONGEST_MS;
    } else {
        const struct sockaddr *address = self->untried->ai_addr;
        self->untried = self->untried->ai_next;
        self->phase = OUT_CONNECTING;
        uv_tcp_init(self->host->loop, &self->socket);
        self->socket.data = self;
        uv_timer_start(&self->timer, on_timeout, CONNECT_MS, 0);
        int status = uv_tcp_connect(&self->connecting, &self->socket, address, on_connected);
        if (status < 0)
            hang_up(self, status);
    }
}

static void pack_stats(void *context, filterd_bytes *out)
{
    const line_out *self = context;
    pack_map(out, 3);
    pack_key_bool(out, "connected", self->phase == OUT_CONNECTED);
    pack_key_uint(out, "queued_bytes", backlog(self));
    pack_key_uint(out, "dropped", self->dropped);
}

static void write_metrics(void *context, filterd_bytes *out)
{
    const line_out *self = context;
    prometheus_single(out, "line_out_connected", "Whether --line-out has a connection.",
                      self->phase == OUT_CONNECTED);
    prometheus_single(out, "line_out_queued_bytes", "Bytes waiting for --line-out.",
                      (double)backlog(self));
    prometheus_single(out, "line_out_dropped_total", "Estimates that --line-out had no room for.",
                      (double)self->dropped);
}

static bool start(server *host, void **state, filterd_error *error)
{
    if (!host->config->line_out)
        return true;
    line_out *self = *state = memory_new(1, sizeof *self);
    self->host = host;
    self->address = memory_strdup(host->config->line_out);
    pubsub_subscriber everything = {
        .pattern = ">", .context = self, .estimate = on_estimate, .event = on_event};
    if (!listener_split(self->address, &self->name, &self->port, error) ||
        !(self->subscription = pubsub_subscribe(hub_pubsub(host->hub), &everything, error)))
        return filterd_fail(error, 0, "--line-out: %s", error->message);
    self->hooks = (server_hooks){.context = self,
                                 .turn = on_turn,
                                 .stats_key = "line_out",
                                 .stats = pack_stats,
                                 .metrics = write_metrics};
    server_attach(host, &self->hooks);
    self->retry_ms = RETRY_FIRST_MS;
    uv_timer_init(host->loop, &self->timer);
    self->timer.data = self;
    uv_timer_start(&self->timer, on_retry, 0, 0);
    return true;
}

static void stop(void *state)
{
    line_out *self = state;
    pubsub_unsubscribe(hub_pubsub(self->host->hub), self->subscription);
    server_detach(self->host, &self->hooks);
    self->stopping = true;
    if (self->phase == OUT_WAITING) {
        advance(self);
    } else if (self->phase == OUT_RESOLVING) {
        uv_cancel((uv_req_t *)&self->lookup);
    } else if (self->phase != OUT_CLOSING) {
        uv_timer_start(&self->timer, on_timeout, STOP_MS, 0);
        send_more(self);
    }
}

const server_service line_output = {.start = start, .stop = stop, .free = free_output};
