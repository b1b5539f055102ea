/* One RPC client, and the port that they all share.
 *
 * Frames are handled as they are read, and all that they cause is queued in `out`, which is written
 * at the end of the loop turn. A connection that cannot go on yet stalls: it keeps its bytes and
 * reads no more, so TCP pauses the sender. */
#pragma once

#include "daemon/base/listener.h"
#include "daemon/rpc/transport.h"
#include "daemon/server.h"
#include "proto/rpc/frame.h"

/* One turn's share of a connection: some two thousand ticks, whose estimates stay in the cache. */
#define RPC_READ_SIZE 65536

typedef struct connection connection;

/* Where a message stands among a connection's earlier requests. */
typedef enum {
    RPC_IN_TURN,   /* it waits until they have all been answered */
    RPC_PIPELINED, /* a remote back end keeps it in order, so there it need not wait */
    RPC_SUBMITS    /* likewise, but it waits while senders are paused */
} rpc_order;

typedef struct {
    const char *name;
    /* Answers through replies.h. False if the message has to wait, and is to be tried again. */
    bool (*call)(connection *client, const rpc_message *message);
    access_level access;
    rpc_order order;
} rpc_method;

/* What a service adds to the port. The functions may be NULL. */
typedef struct rpc_handlers {
    const rpc_method *methods; /* the last has no name */
    /* Submits ticks from whole frames at the start of the bytes. Returns how many bytes it used. */
    size_t (*shortcut)(connection *client, const uint8_t *data, size_t size);
    /* Queues what it has gathered for the client, ahead of a response or a write. */
    void (*before_write)(connection *client);
    void (*leaving)(connection *client);
} rpc_handlers;

typedef struct {
    server *host;
    const rpc_handlers **handlers; /* of all services; ends with NULL */
    server_hooks hooks;
    listener *listener;
    gnutls_certificate_credentials_t certificate; /* or NULL */
    uv_timer_t timeouts;
    uv_idle_t resume;
    connection *connections, *dirty, *stalled;
    size_t input; /* bytes that connections have read, but not yet handled */
    bool stopping;

    /* Scratch for the frame in hand. */
    msgpack_zone zone;
    uint8_t buffer[RPC_READ_SIZE];
} rpc_port;

struct connection {
    hub_sender sender; /* first, so that it can be cast back */
    rpc_port *port;
    transport link;
    uv_poll_t poll;
    int events; /* being polled for */
    char peer[LISTENER_ADDRESS_SIZE];
    access_level access;
    size_t references;

    filterd_bytes in; /* read, but not yet handled */
    rpc_scanner scanner;
    uint64_t deadline; /* loop time to finish a frame, log in or take its last bytes by; or 0 */

    filterd_bytes out;
    size_t sent;                     /* of out */
    filterd_bytes large;             /* a result too long to copy into out; or empty */
    size_t large_sent, before_large; /* the latter, unsent bytes of out that go before it */
    size_t counted, counted_input;   /* its shares of queued_bytes, and of the port's input */
    size_t early; /* a backlog this long is written at once, and not at the end of the turn */
    uint64_t lost_errors;

    bool blocked; /* the socket takes no more for now */
    bool mute;    /* nor ever will; what it has sent is still handled */
    bool leaving; /* closes once out is written */
    bool closed;
    bool answered; /* since the last write */
    bool active;   /* since the last check for timeouts */

    struct reply *replies;               /* that are still owed, the oldest first */
    size_t replies_weight, replies_held; /* the latter, bytes that wait for an earlier reply */
    bool settled; /* the back end has settled for the message that stalled it: see replies_settle */
    rpc_code settled_code;

    /* inputs/rpc's own */
    rpc_code held;       /* see hub_sender */
    size_t submitted;    /* ticks of the frame in hand, if that has had to stop halfway */
    size_t frame_ticks;  /* all that it has, as counted when it came */
    struct tally *tally; /* of that frame; or NULL */

    /* outputs/rpc's own */
    struct subscription *subscriptions; /* by id */
    struct subscription *unsettled;     /* those with something to send before the next write */
    uint64_t last_subscription;

    connection *prev, *next, *dirty_prev, *dirty_next, *stalled_prev, *stalled_next;
};

/* service.c */

/* Stalled connections try again in the next turn. */
void rpc_port_resume(rpc_port *port);

/* connection.c */

void connection_open(rpc_port *port, int fd, const struct sockaddr *peer, socklen_t peer_size);
void connection_release(connection *self);
void connection_poll(connection *self); /* for what its state now calls for */

/* Handles the frames of a stalled connection, as far as it now can. */
void connection_retry(connection *self);

/* A sender's `eased`: at the end of the turn a stalled connection is tried again. */
void connection_wake(void *self);

/* These two flush the hub, so none of its callbacks may call them. */
void connection_leave(connection *self);
void connection_close(connection *self);

/* Tells the client and the log why, then leaves. */
void connection_expel(connection *self, rpc_code code, const char *cause);

/* outbox.c */

#define OUTBOX_IDLE 4096 /* bytes: an idle connection keeps no larger buffer */

/* Also once the buffer has been freed. */
void outbox_init(connection *self);

static inline size_t outbox_backlog(const connection *self)
{
    return self->large.size - self->large_sent + self->out.size - self->sent;
}

/* Where to append frames; they are written at the end of the turn. */
filterd_bytes *outbox_open(connection *self);

/* The same for a response, which has the connection written before mere subscribers. */
filterd_bytes *outbox_open_first(connection *self);

/* Appends bytes that the caller has gathered. If they are many, the socket gets them from where
 * they lie, and only what it does not take is copied. */
void outbox_append(connection *self, const filterd_bytes *bytes);

/* The same, but it may take the memory and leave the bytes empty. */
void outbox_give(connection *self, filterd_bytes *bytes);

/* Whether it is open and has room, as far as a glance can tell. */
static inline bool outbox_is_flowing(const connection *self)
{
    return self->dirty_prev && !self->blocked && outbox_backlog(self) < self->early;
}

/* Whether something that may be lost, such as an estimate, should be queued. */
bool outbox_has_room(connection *self);

/* After losses, whether it has caught up enough to go on. */
bool outbox_has_recovered(const connection *self);

/* Whether it has so many responses unread that its requests must wait. */
bool outbox_is_overdrawn(const connection *self);

/* Writes what the socket takes, and closes a connection that was only waiting for that. */
void outbox_write(connection *self);

/* Brings its share of queued_bytes up to date. */
void outbox_count(connection *self);

/* Calls every service's before_write. */
void outbox_gather(connection *self);

/* The notification that tells a subscription, or with id 0 the connection, how much it has lost. */
void outbox_pack_dropped(filterd_bytes *out, uint64_t id, uint64_t count);

/* The start of an error map, with room for `more` keys. */
void outbox_pack_error(filterd_bytes *out, rpc_code code, const char *message, size_t more);

/* The start of an `error` notification, which the error map completes. NULL if it must be lost. */
filterd_bytes *outbox_open_error(connection *self);

/* The start of an error response; the error map and a nil complete it. */
void outbox_pack_failure(filterd_bytes *out, uint32_t id);
