/* One subscription's recent past as numbered Server-Sent Events. All clients that ask for the same
 * thing read one topic, so a tick costs the same however many watch, and a client that reconnects
 * finds its place again. */
#pragma once

#include "daemon/server.h"

typedef struct {
    const char *pattern;
    int64_t every;  /* nanoseconds; 0 for all */
    uint32_t flags; /* estimates with one of these pass in spite of `every` */
} topic_key;

typedef struct topic {
    server *host;
    topic_key key;
    pubsub_subscription *subscription;
    uint64_t name; /* random, so that an id from another run is not taken for one of these */

    filterd_bytes text, ends; /* the events kept; for each, a uint64_t offset past its end */
    uint64_t first, end;      /* numbers: of the oldest kept, and of the next to come */
    uint64_t taken;           /* the number up to which the fastest reader has come */
    uint64_t lost;            /* events left out since the last one kept */
    size_t readers;
    int64_t deserted; /* the steady clock when the last reader left */

    int64_t flagged_second;
    unsigned flagged_count;

    uint64_t slowest; /* events.c works with these */
    size_t counted;
    struct topic *prev, *next;
} topic;

/* Copies the pattern. NULL if it is bad. */
topic *topic_new(server *host, const topic_key *key, filterd_error *error);
void topic_free(topic *self);

/* Appends the line that gives an event its id. */
void topic_put_id(const topic *self, uint64_t number, filterd_bytes *out);

/* For a reader who starts with what is to come: the past need not wait for anyone. */
uint64_t topic_join(topic *self);

/* The number of the event after the one with this id. False if the id is not this topic's. */
bool topic_after(const topic *self, const char *id, uint64_t *number);

/* Appends whole events from *number on, some tens of kilobytes at most, and moves it past them. A
 * `gap` event stands for any that are no longer kept. */
void topic_read(topic *self, uint64_t *number, filterd_bytes *out);

/* Forgets events that a returning reader cannot expect, once the slowest is at `slowest`. */
void topic_trim(topic *self, uint64_t slowest);

/* The bytes from that event on. */
size_t topic_backlog(const topic *self, uint64_t number);
