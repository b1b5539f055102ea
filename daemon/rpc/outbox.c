#include <utlist.h>

#include "daemon/base/log.h"
#include "daemon/rpc/connection.h"
#include "proto/rpc/pack.h"

/* A turn that queues this much for one client writes early, while the bytes are in the cache. */
#define EARLY_WRITE (1 << 20)

/* Responses may pass max_queue by this much. So a client that subscribes and then only sends is
 * not paused by estimates that it has yet to read. */
#define RESPONSE_ROOM (1 << 20)

/* Copying fewer bytes costs less than a write of their own. */
#define WORTH_A_WRITE (64 << 10)

#define LARGE (1 << 20) /* bytes of a response: copying more would hold up the loop */

void outbox_init(connection *self)
{
    size_t limit = self->port->host->config->max_queue;
    self->early = limit < EARLY_WRITE ? limit : EARLY_WRITE;
    /* Subscribers get the same bytes. With equal buffers, thousands would double at one tick. */
    if (!self->out.capacity)
        filterd_bytes_reserve(&self->out,
                              OUTBOX_IDLE - 1 - (size_t)self->link.fd % (OUTBOX_IDLE / 2));
}

filterd_bytes *outbox_open(connection *self)
{
    if (!self->dirty_prev && !self->closed)
        DL_APPEND2(self->port->dirty, self, dirty_prev, dirty_next);
    return &self->out;
}

filterd_bytes *outbox_open_first(connection *self)
{
    if (self->answered || self->closed)
        return &self->out;
    if (self->dirty_prev)
        DL_DELETE2(self->port->dirty, self, dirty_prev, dirty_next);
    DL_PREPEND2(self->port->dirty, self, dirty_prev, dirty_next);
    self->answered = true;
    return &self->out;
}

void outbox_count(connection *self)
{
    size_t share = self->closed ? 0 : outbox_backlog(self) + self->in.size + self->replies_held;
    self->port->host->stats.queued_bytes += share - self->counted;
    self->counted = share;
    size_t input = self->closed ? 0 : self->in.size;
    self->port->input += input - self->counted_input;
    self->counted_input = input;
}

/* Writes some of what goes before `out`, and returns whether all of that is done with. A fast
 * reader could keep one call busy for long, so the rest waits for the next turn. */
static bool write_large(connection *self)
{
    size_t head = self->before_large, left = self->large.size - self->large_sent;
    if (!self->mute && !self->blocked) {
        struct iovec parts[] = {{self->out.data + self->sent, head},
                                {self->large.data + self->large_sent, left < LARGE ? left : LARGE}};
        ssize_t sent = transport_write(&self->link, parts, 2);
        size_t taken = sent > 0 ? (size_t)sent : 0, of_head = taken < head ? taken : head;
        self->mute = sent < 0;
        self->port->host->stats.bytes_out += taken;
        self->sent += of_head;
        self->before_large -= of_head;
        self->large_sent += taken - of_head;
        self->blocked = self->large_sent < self->large.size;
        self->active = true;
    }
    if (!self->mute && self->large_sent < self->large.size)
        return false;
    server_free_bytes(self->port->host, &self->large);
    self->large_sent = 0;
    return true;
}

/* Writes the backlog and then `more` bytes, as far as the socket takes them. Returns how many of
 * the latter are done with. */
static size_t write_some(connection *self, uint8_t *data, size_t more)
{
    if (self->out.failed)
        self->mute = true;
    if (self->large.size && !write_large(self))
        return 0;
    size_t backlog = outbox_backlog(self), taken = 0;
    if (!self->mute && !self->blocked && backlog) {
        struct iovec parts[] = {{self->out.data + self->sent, backlog}, {data, more}};
        ssize_t sent = transport_write(&self->link, parts, more ? 2 : 1);
        self->mute = sent < 0;
        taken = sent > 0 ? (size_t)sent : 0;
        self->port->host->stats.bytes_out += taken;
        self->blocked = taken < backlog + more;
        self->active = true;
    }
    if (self->mute) {
        taken = backlog + more;
        self->blocked = false;
    }
    self->sent += taken < backlog ? taken : backlog;
    /* Moving no more than was sent keeps the copying linear. */
    if (self->sent && self->sent >= outbox_backlog(self)) {
        memmove(self->out.data, self->out.data + self->sent, outbox_backlog(self));
        self->out.size -= self->sent;
        self->sent = 0;
    }
    return taken > backlog ? taken - backlog : 0;
}

static void send_backlog(connection *self)
{
    write_some(self, NULL, 0);
    outbox_count(self);
}

void outbox_append(connection *self, const filterd_bytes *bytes)
{
    size_t taken = bytes->size >= WORTH_A_WRITE ? write_some(self, bytes->data, bytes->size) : 0;
    filterd_bytes_append(outbox_open(self), bytes->data + taken, bytes->size - taken);
    outbox_count(self);
}

void outbox_give(connection *self, filterd_bytes *bytes)
{
    filterd_bytes *out = outbox_open(self);
    if (bytes->size < LARGE || self->large.size) {
        filterd_bytes_append(out, bytes->data, bytes->size);
        return;
    }
    self->before_large = out->size - self->sent;
    self->large = *bytes;
    *bytes = (filterd_bytes){0};
}

static bool all_are_full(const server *host)
{
    return host->stats.queued_bytes >= host->config->max_queue_total;
}

bool outbox_has_room(connection *self)
{
    const server *host = self->port->host;
    size_t limit = host->config->max_queue;
    if (!self->blocked) {
        if (outbox_backlog(self) < self->early)
            return true;
        send_backlog(self);
    }
    return !self->blocked || (outbox_backlog(self) < limit && !all_are_full(host));
}

bool outbox_has_recovered(const connection *self)
{
    const server *host = self->port->host;
    return outbox_backlog(self) <= host->config->max_queue / 2 &&
           !(self->blocked && all_are_full(host));
}

bool outbox_is_overdrawn(const connection *self)
{
    const server *host = self->port->host;
    size_t backlog = outbox_backlog(self);
    return (backlog > RESPONSE_ROOM &&
            (backlog - RESPONSE_ROOM > host->config->max_queue ||
             host->stats.queued_bytes / 2 > host->config->max_queue_total));
}

void outbox_gather(connection *self)
{
    for (const rpc_handlers **at = self->port->handlers; *at; at++)
        if ((*at)->before_write)
            (*at)->before_write(self);
}

void outbox_pack_dropped(filterd_bytes *out, uint64_t id, uint64_t count)
{
    pack_notification(out, "dropped", 2);
    pack_uint(out, id);
    pack_uint(out, count);
}

static void settle(connection *self)
{
    outbox_gather(self);
    if (self->lost_errors && outbox_has_recovered(self)) {
        outbox_pack_dropped(&self->out, 0, self->lost_errors);
        self->lost_errors = 0;
    }
}

void outbox_write(connection *self)
{
    settle(self);
    send_backlog(self);
    if (self->unsettled || self->lost_errors) {
        settle(self); /* the write may have made room to tell of losses */
        send_backlog(self);
    }
    if (self->dirty_prev)
        DL_DELETE2(self->port->dirty, self, dirty_prev, dirty_next);
    self->dirty_prev = NULL;
    self->answered = false;

    if (self->out.failed)
        log_limited("%s: out of memory for its queue; closing the connection", self->peer);
    bool is_owed = !self->mute && (outbox_backlog(self) || self->replies || self->sender.waiting);
    if (self->out.failed || (self->leaving && !is_owed)) {
        connection_close(self);
        return;
    }
    if (self->stalled_prev && !self->replies && !outbox_is_overdrawn(self) &&
        !server_paused(self->port->host))
        rpc_port_resume(self->port);
    connection_poll(self);
}

void outbox_pack_error(filterd_bytes *out, rpc_code code, const char *message, size_t more)
{
    pack_map(out, 2 + more + rpc_code_may_pass(code));
    pack_key_text(out, "code", rpc_code_name(code));
    pack_key_text(out, "message", message);
    if (rpc_code_may_pass(code))
        pack_key_bool(out, "retry", true);
}

filterd_bytes *outbox_open_error(connection *self)
{
    filterd_bytes *out = outbox_open(self);
    if (self->lost_errors || !outbox_has_room(self)) {
        self->lost_errors++;
        return NULL;
    }
    pack_notification(out, "error", 1);
    return out;
}

void outbox_pack_failure(filterd_bytes *out, uint32_t id)
{
    pack_array(out, 4);
    pack_uint(out, RPC_RESPONSE);
    pack_uint(out, id);
}
