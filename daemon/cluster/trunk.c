#include "daemon/cluster/trunk.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include "core/base/memory.h"
#include "daemon/base/clock.h"
#include "daemon/cluster/wire.h"

#define TLS_RECORD_SIZE (16 << 10)
#define TLS_HEAD_SIZE 5 /* a type, a version, and the size of the rest, big-endian */

struct trunk {
    uv_poll_t poll;
    natsConnection *connection;
    int socket; /* a duplicate, since the library closes its own without warning */
    int events;
    bool heard, secure, unsent, lost;
    void (*readable)(void *context);
    void *context;
};

static natsStatus on_attach(void **data, void *context, natsConnection *connection, natsSock socket)
{
    (void)connection;
    trunk *self = *data = context;
    self->socket = fcntl(socket, F_DUPFD_CLOEXEC, 0);
    return self->socket < 0 ? NATS_SYS_ERROR : NATS_OK;
}

static natsStatus on_reading(void *context, bool wanted)
{
    ((trunk *)context)->lost |= !wanted;
    return NATS_OK;
}

static natsStatus on_writing(void *context, bool wanted)
{
    ((trunk *)context)->unsent = wanted;
    return NATS_OK;
}

static natsStatus on_detach(void *context)
{
    return on_reading(context, false);
}

trunk *trunk_dial(natsOptions *options, const char *list, natsConnection *known,
                  filterd_error *error)
{
    trunk *self = memory_new(1, sizeof *self);
    natsOptions_SetAllowReconnect(options, false);
    natsOptions_SetPingInterval(options, 0); /* its timer would close it from another thread */
    natsOptions_SetEventLoop(options, self, on_attach, on_reading, on_writing, on_detach);
    self->connection = dial(options, list, known, error);
    if (self->connection)
        return self;
    free(self);
    return NULL;
}

static void on_poll(uv_poll_t *poll, int status, int events);

static void watch(trunk *self)
{
    int events = self->lost ? 0 : UV_READABLE | (self->unsent ? UV_WRITABLE : 0);
    if (events != self->events)
        uv_poll_start(&self->poll, events, on_poll);
    self->events = events;
}

static void on_poll(uv_poll_t *poll, int status, int events)
{
    trunk *self = poll->data;
    self->lost |= status < 0;
    if (events & UV_WRITABLE)
        trunk_write(self);
    if (events & UV_READABLE)
        self->readable(self->context);
}

void trunk_start(trunk *self, uv_loop_t *loop, void (*readable)(void *context), void *context)
{
    self->readable = readable;
    self->context = context;
    if (uv_poll_init_socket(loop, &self->poll, self->socket))
        abort(); /* as memory.h does */
    self->poll.data = self;
    watch(self);
}

static void on_closed(uv_handle_t *poll)
{
    free(poll->data);
}

void trunk_free(trunk *self)
{
    /* The library would wait to send its backlog; a failed write makes it give up. */
    shutdown(self->socket, SHUT_RDWR);
    trunk_write(self);
    natsConnection_Destroy(self->connection);
    uv_close((uv_handle_t *)&self->poll, on_closed);
    close(self->socket);
}

natsConnection *trunk_connection(const trunk *self)
{
    return self->connection;
}

bool trunk_is_lost(const trunk *self)
{
    return self->lost;
}

static bool await(const trunk *self, short events, int64_t deadline)
{
    int64_t left = deadline ? (deadline - clock_steady()) / 1000000 : 0;
    return left >= 0 && poll(&(struct pollfd){self->socket, events, 0}, 1, (int)left) > 0;
}

static void set_low_water(const trunk *self, int size)
{
    setsockopt(self->socket, SOL_SOCKET, SO_RCVLOWAT, &size, sizeof size);
}

/* With TLS the library blocks until it has a whole record, so it is only asked once one is there.
 * It also turns TLS on if the server asks, without telling; the protocol itself is text. */
static bool has_input(trunk *self)
{
    uint8_t head[TLS_HEAD_SIZE] = {0};
    ssize_t size = recv(self->socket, head, sizeof head, MSG_PEEK | MSG_DONTWAIT);
    if (size <= 0)
        return !size || errno != EAGAIN;
    self->secure |= !self->heard && head[0] < ' ';
    self->heard = true;
    if (!self->secure)
        return true;
    set_low_water(self, TLS_HEAD_SIZE + (head[3] << 8 | head[4]));
    bool whole = await(self, POLLIN, 0);
    if (whole)
        set_low_water(self, 1);
    return whole;
}

bool trunk_read(trunk *self, bool readable)
{
    size_t size = 0;
    bool sure = readable && self->heard && !self->secure;
    while (size < WIRE_MESSAGE_SIZE && !self->lost && (sure || has_input(self))) {
        natsConnection_ProcessReadEvent(self->connection);
        size += self->secure ? TLS_RECORD_SIZE : WIRE_MESSAGE_SIZE;
    }
    watch(self);
    return size > 0;
}

void trunk_write(trunk *self)
{
    if (self->unsent)
        natsConnection_ProcessWriteEvent(self->connection);
    watch(self);
}

size_t trunk_backlog(const trunk *self)
{
    int size = self->unsent ? natsConnection_Buffered(self->connection) : 0;
    return size > 0 ? (size_t)size : 0;
}

/* Closing with bytes unread would reset the connection, and the server might miss the last. */
void trunk_finish(trunk *self, int milliseconds)
{
    int64_t deadline = clock_steady() + milliseconds * (DURATION_SECOND / 1000);
    while (self->unsent && !self->lost && await(self, POLLOUT, deadline))
        trunk_write(self);
    shutdown(self->socket, SHUT_WR);
    char ignored[4096];
    while (await(self, POLLIN, deadline) && recv(self->socket, ignored, sizeof ignored, 0) > 0)
        continue;
    self->lost = true;
}
