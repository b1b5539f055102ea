/* The daemon's one connection to NATS, as the loop sees it. The library's threads read the socket,
 * and their messages are handed to the loop. A connection that is lost is dialled again, and the
 * subscriptions go on. Everything here is called on the loop. */
#pragma once

#include <uv.h>

#include "core/streams/hash.h"
#include "daemon/cluster/nats/dial.h"

#define NATS_SUBJECT_SIZE 192

typedef struct nats_client nats_client;

/* Embedded in its user, who sets the first three members. */
typedef struct {
    void *context;
    void (*on_message)(void *context, natsMsg *message); /* takes the message over */
    void (*on_poll)(void *context); /* for timeouts; it may end no other subscription */
    uint64_t id;
    char subject[NATS_SUBJECT_SIZE];
    natsSubscription *handle; /* NULL while there is no connection */
    UT_hash_handle hh;
} nats_subscription;

/* Blocks. Keeps the pointers. A process has one client at a time. */
nats_client *nats_client_open(uv_loop_t *loop, const config *settings, const char *name,
                              filterd_error *error);

/* Every subscription must have ended. What was published is sent first. */
void nats_client_close(nats_client *self);

/* NULL while NATS is out of reach. Valid until the next poll. */
natsConnection *nats_client_connection(const nats_client *self);
uv_loop_t *nats_client_loop(const nats_client *self);

/* Rises with each new connection. */
uint64_t nats_client_generation(const nats_client *self);

/* Counts the signs that a stream may have gone, or gone back. Each new connection is one. */
void nats_client_doubt(nats_client *self);
uint64_t nats_client_doubts(const nats_client *self);

/* The loop's time in milliseconds. */
uint64_t nats_client_now(const nats_client *self);

/* Hands on the messages that have come, mends the connection, and calls every on_poll. */
void nats_client_poll(nats_client *self);

/* The subject may have wildcards, and replaces any that the subscription had. */
void nats_client_subscribe(nats_client *self, nats_subscription *subscription, const char *subject);
void nats_client_unsubscribe(nats_client *self, nats_subscription *subscription);

/* At most once, and not at all while NATS is out of reach. `reply` may be NULL. */
void nats_client_publish(nats_client *self, const char *subject, const char *reply,
                         const void *data, size_t size);

/* Destroys a message, soon. */
void nats_client_release(natsMsg *message);

/* For names that no other daemon will choose. Any thread may call it. */
uint64_t nats_client_random(void);

static inline bytes_reader nats_client_payload(const natsMsg *message)
{
    return (bytes_reader){(const uint8_t *)natsMsg_GetData(message),
                          (size_t)natsMsg_GetDataLength(message), false};
}

/* Reads a reply of JetStream. `position`, if given, gets where an acknowledged message lies. */
bool nats_client_read_reply(natsMsg *reply, uint64_t *position, filterd_error *error);
