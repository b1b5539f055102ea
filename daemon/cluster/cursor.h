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

/* Messages that were stored when last heard, and have not been passed. */
uint64_t cursor_lag(const cursor *self);
