/* Reads a subject of a JetStream stream in order, with no repeat, and no gap but what the stream
 * has dropped.
 *
 * It is an ordered consumer: nothing is acknowledged or redelivered, and at a missing delivery or
 * heartbeat a new consumer starts after the last message. It is made here, since the calls that
 * nats.c 3.4 has for one block, and the loop has to decide when flow control lets more come. */
#pragma once

#include "daemon/cluster/bus.h"

typedef struct cursor cursor;

cursor *cursor_new(bus *link, const char *stream, const char *subject, uint64_t after);
void cursor_free(cursor *self);

/* The next message and its place in the stream, valid until cursor_advance. False if none has come.
 */
bool cursor_peek(cursor *self, bytes_reader *message, uint64_t *position);
void cursor_advance(cursor *self);

/* Goes back, with a new consumer. */
void cursor_rewind(cursor *self, uint64_t after);

/* After a server of NATS 2.9 has been away, one replica may have other messages in place of some.
 * A consumer is put on any replica, so a reader who misses something first reads again. */
#define CURSOR_TRIES 16

/* Starts as {0}. */
typedef struct {
    uint64_t position; /* the furthest at which something was missed */
    unsigned tries;
    uint64_t given_up; /* the last at which the tries ran out */
} cursor_doubt;

/* False once the stream itself must be taken to lack it. */
static inline bool cursor_may_try_again(cursor_doubt *doubt, uint64_t position)
{
    if (position > doubt->position)
        *doubt = (cursor_doubt){position, 0, doubt->given_up};
    if (doubt->tries++ < CURSOR_TRIES)
        return true;
    doubt->given_up = position;
    return false;
}

/* Messages that were stored when last heard, and have not been passed. */
uint64_t cursor_lag(const cursor *self);
