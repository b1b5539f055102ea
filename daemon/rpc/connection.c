#include "daemon/rpc/connection.h"

#include <unistd.h>
#include <utlist.h>

#include "daemon/base/log.h"
#include "daemon/rpc/methods.h"
#include "proto/rpc/pack.h"

#define STRANGER_FRAME 4096 /* the largest before a client has logged in */

static uint64_t deadline_from_now(const connection *self)
{
    const server *host = self->port->host;
    return uv_now(host->loop) + (uint64_t)host->config->frame_timeout / 1000000 + 1;
}

static void set_stalled(connection *self, bool stalled)
{
    if (stalled && !self->stalled_prev)
        DL_APPEND2(self->port->stalled, self, stalled_prev, stalled_next);
    if (!stalled && self->stalled_prev) {
        DL_DELETE2(self->port->stalled, self, stalled_prev, stalled_next);
        self->stalled_prev = NULL;
    }
}

void connection_release(connection *self)
{
    if (--self->references)
        return;
    filterd_bytes_free(&self->in);
    filterd_bytes_free(&self->large);
    filterd_bytes_free(&self->out);
    free(self);
}

static void on_closed(uv_handle_t *handle)
{
    connection_release(handle->data);
}

void connection_leave(connection *self)
{
    if (self->leaving)
        return;
    hub_flush(self->port->host->hub);
    for (const rpc_handlers **at = self->port->handlers; *at; at++)
        if ((*at)->leaving)
            (*at)->leaving(self);
    set_stalled(self, false);
    self->leaving = true;
    self->deadline = deadline_from_now(self);
    outbox_open(self);
}

void connection_close(connection *self)
{
    if (self->closed)
        return;
    rpc_port *port = self->port;
    connection_leave(self);
    port->host->backend.forget(&port->host->backend, &self->sender);
    self->closed = true;
    if (self->dirty_prev)
        DL_DELETE2(port->dirty, self, dirty_prev, dirty_next);
    DL_DELETE(port->connections, self);
    outbox_count(self);
    server_free_bytes(port->host, &self->out);
    self->sent = 0;
    port->host->stats.connections--;
    uv_close((uv_handle_t *)&self->poll, on_closed);
    transport_close(&self->link);
    log_debug("%s: closed", self->peer);
}

void connection_expel(connection *self, rpc_code code, const char *cause)
{
    log_limited("%s: %s; closing the connection", self->peer, cause);
    connection_leave(self);
    pack_notification(outbox_open(self), "error", 1);
    outbox_pack_error(&self->out, code, cause, 0);
}

static void refuse_frame(connection *self, rpc_frame_status status)
{
    server *host = self->port->host;
    filterd_error error;
    rpc_code code = RPC_LIMIT;
    host->stats.malformed++;
    if (status == RPC_FRAME_TOO_LARGE && !self->access)
        code = rpc_fail(&error, RPC_UNAUTHORIZED, "this daemon needs a token: call auth first");
    else if (status == RPC_FRAME_TOO_LARGE)
        filterd_error_set(&error, 0, "a frame is larger than max_frame, %zu bytes",
                          host->config->max_frame);
    else if (status == RPC_FRAME_TOO_DEEP)
        filterd_error_set(&error, 0, "a frame nests deeper than max_depth, %zu",
                          host->config->max_depth);
    else
        code = rpc_fail(&error, RPC_MALFORMED,
                        "not MessagePack-RPC: expected [0, id, method, params] or "
                        "[2, method, params]");
    connection_expel(self, code, error.message);
}

/* Returns the bytes used, or 0 if the first frame is partial or refused or has to wait. */
static size_t handle_frame(connection *self, const uint8_t *data, size_t size)
{
    const config *settings = self->port->host->config;
    size_t frame_size = 0;
    if (!self->scanner.offset && self->access == ACCESS_WRITE && !methods_ticks_must_wait(self))
        for (const rpc_handlers **at = self->port->handlers; *at && !frame_size; at++)
            frame_size = (*at)->shortcut ? (*at)->shortcut(self, data, size) : 0;
    if (frame_size)
        return frame_size;
    rpc_message message;
    rpc_frame_status status = rpc_frame_scan(&self->scanner, data, size,
                                             self->access ? settings->max_frame : STRANGER_FRAME,
                                             settings->max_depth, &frame_size);
    if (status == RPC_FRAME_PARTIAL)
        return 0;
    if (status != RPC_FRAME_COMPLETE ||
        !rpc_message_read(&self->port->zone, data, frame_size, &message) ||
        message.kind == RPC_RESPONSE) {
        refuse_frame(self, status);
        return 0;
    }
    if (!methods_call(self, &message)) {
        set_stalled(self, true);
        return 0;
    }
    return frame_size;
}

/* data is the port's buffer or the connection's own; what is left of it stays in the latter. */
static void handle_frames(connection *self, const uint8_t *data, size_t size)
{
    size_t used = 0;
    int64_t deadline = clock_steady() + SERVER_SLICE;
    for (size_t taken = 1; taken && used < size && !self->leaving; used += taken) {
        bool in_time = !used || clock_steady() < deadline;
        taken = in_time ? handle_frame(self, data + used, size - used) : 0;
        if (!in_time)
            set_stalled(self, true);
    }
    if (self->stalled_prev && clock_steady() >= deadline)
        rpc_port_resume(self->port);
    if (self->leaving)
        used = size;
    if (data == self->port->buffer) {
        filterd_bytes_append(&self->in, data + used, size - used);
    } else if (used && data) {
        memmove(self->in.data, data + used, size - used);
        self->in.size -= used;
    }
    outbox_count(self);

    if (self->leaving || !self->access)
        return;
    if (!self->in.size || self->stalled_prev)
        self->deadline = 0;
    else if (used || !self->deadline)
        self->deadline = deadline_from_now(self);
}

void connection_retry(connection *self)
{
    set_stalled(self, false);
    handle_frames(self, self->in.data, self->in.size);
    connection_poll(self);
}

/* The rest of a frame is read to where it belongs, once earlier ones have made room there. */
static uint8_t *input_room(const connection *self)
{
    const filterd_bytes *in = &self->in;
    return in->size && in->capacity - in->size > RPC_READ_SIZE ? in->data + in->size
                                                               : self->port->buffer;
}

static void take_input(connection *self, const uint8_t *data, size_t size)
{
    server *host = self->port->host;
    host->stats.bytes_in += size;
    self->active = true;
    if (data != self->port->buffer)
        self->in.size += size;
    else if (self->in.size)
        filterd_bytes_append(&self->in, data, size);
    if (!self->in.size)
        handle_frames(self, data, size);
    else if (!self->in.failed)
        handle_frames(self, self->in.data, self->in.size);
    if (self->in.failed)
        connection_expel(self, RPC_MEMORY, "out of memory for a frame");
    else if (self->in.size > RPC_READ_SIZE && !self->stalled_prev &&
             self->port->input / 2 > host->config->max_queue_total)
        connection_expel(self, RPC_LIMIT,
                         "unfinished frames take more than max_queue_total allows");
}

static void read_input(connection *self)
{
    bool was_ready = self->link.ready;
    uint8_t *room = input_room(self);
    ssize_t got = transport_read(&self->link, room, RPC_READ_SIZE);
    if (self->link.ready && !was_ready && self->access)
        self->deadline = 0;
    if (got > 0)
        take_input(self, room, (size_t)got);
    if (self->link.fault)
        log_limited("%s: TLS failed%s: %s", self->peer,
                    self->link.ready ? "" : " (does the client trust the certificate?)",
                    self->link.fault);
    else if (got < 0 && self->in.size)
        log_limited("%s: the connection ended in the middle of a frame", self->peer);
    /* Even a broken one is closed in its turn to be written to, since thousands may go at once. */
    self->mute |= got == TRANSPORT_BROKEN || self->link.fault;
    if (got == TRANSPORT_BROKEN || got == TRANSPORT_ENDED || self->link.fault)
        connection_leave(self);
    else if (got == TRANSPORT_CLEARTEXT)
        connection_expel(self, RPC_MALFORMED, "this port speaks TLS, and the client does not");
}

static void on_poll(uv_poll_t *poll, int status, int events)
{
    connection *self = poll->data;
    if (status < 0) {
        /* The peer has reset, and libuv stopped polling. Ticks that came before are still read. */
        self->events = 0;
        self->mute = true;
        events = UV_READABLE | UV_WRITABLE;
    }
    if (events & UV_WRITABLE) {
        self->blocked = false;
        outbox_open(self);
    }
    if ((events & UV_READABLE || !self->link.ready) && !self->leaving && !self->stalled_prev)
        read_input(self);
    if (!self->dirty_prev || self->leaving)
        connection_poll(self);
}

void connection_poll(connection *self)
{
    if (self->closed)
        return;
    int events = (self->leaving || self->stalled_prev ? 0 : UV_READABLE) |
                 (self->blocked || transport_wants_write(&self->link) ? UV_WRITABLE : 0);
    if (events != self->events)
        uv_poll_start(&self->poll, events, on_poll);
    self->events = events;
}

void connection_wake(void *self)
{
    outbox_open(self);
}

void connection_open(rpc_port *port, int fd, const struct sockaddr *peer, socklen_t peer_size)
{
    server *host = port->host;
    connection *self = calloc(1, sizeof *self);
    if (!self || !transport_open(&self->link, fd, port->certificate) ||
        uv_poll_init_socket(host->loop, &self->poll, fd)) {
        log_limited("listen: refused a connection: out of memory");
        host->stats.connections_refused++;
        transport_close(self ? &self->link : &(transport){.fd = fd});
        free(self);
        return;
    }
    self->port = port;
    self->sender = (hub_sender){.eased = connection_wake, .owner = self};
    outbox_init(self);
    self->poll.data = self;
    self->references = 1;
    self->access = host->tokens ? ACCESS_NONE : ACCESS_WRITE;
    if (!self->access || !self->link.ready)
        self->deadline = deadline_from_now(self);
    listener_format(peer, peer_size, self->peer);
    DL_APPEND(port->connections, self);
    host->stats.connections++;
    host->stats.connections_total++;
    connection_poll(self);
    log_debug("%s: connected", self->peer);
}
