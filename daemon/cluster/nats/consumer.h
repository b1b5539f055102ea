/* Reads a subject of a JetStream stream in order, with no repeat, and no gap but what the stream
 * has dropped.
 *
 * It is an ordered consumer: nothing is acknowledged or redelivered, and at a missing delivery or
 * heartbeat a new one starts after the last message. It is written here because nats.c's own
 * blocks, and because the loop has to decide when flow control lets more come. */
#pragma once

#include "daemon/cluster/nats/client.h"

typedef struct consumer consumer;

consumer *consumer_new(nats_client *client, const char *stream, const char *subject,
                       uint64_t after);
void consumer_free(consumer *self);

/* Takes no more, and no longer needs the client. */
void consumer_stop(consumer *self);

typedef struct {
    bytes_reader bytes;
    uint64_t position;
} consumer_message;

/* Gives the next messages that have come, up to `most`, and returns how many. Each is valid, on any
 * thread, until it is passed. */
size_t consumer_peek(consumer *self, consumer_message *out, size_t most);

/* Passes the first that the last peek gave. */
void consumer_advance(consumer *self);

/* The last message that has come. With its time it can be told from a later one in its place. */
typedef struct {
    uint64_t position;
    int64_t time; /* 0 if none has come since the start or a rewind */
} consumer_place;

consumer_place consumer_last_received(const consumer *self);

/* Goes back, with a new consumer on the server. */
void consumer_rewind(consumer *self, uint64_t after);

/* How many messages are stored and have not been passed, as far as it has heard. */
uint64_t consumer_lag(const consumer *self);

/* After a NATS server has been away, its replica may hold other messages in place of some. NATS
 * puts each consumer on any replica, so a reader that misses something first reads again. */
#define CONSUMER_REREADS 16

/* Starts as {0}. */
typedef struct {
    uint64_t position; /* the furthest at which something was missed */
    unsigned tries;
    uint64_t given_up; /* the last at which the tries ran out */
} consumer_rereads;

/* False once the stream itself must be taken to lack it. */
bool consumer_may_reread(consumer_rereads *rereads, uint64_t position);
