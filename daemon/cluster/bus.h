/* The way to NATS: a trunk for messages, and a connection on the library's threads for the calls
 * that block. Everything here is called on the loop. */
#pragma once

#include <nats/nats.h>

#include "daemon/server.h"

#define BUS_SUBJECT_SIZE 192

typedef struct bus bus;

/* A subscription, embedded in its user. */
typedef struct bus_ear {
    void *context;
    void (*hear)(void *context, natsMsg *message); /* which is now its to discard */
    void (*chore)(void *context);                  /* from bus_chores; it may close no other ear */
    /* Optional: nobody took a request that named it for the reply; or, after bus_expect, that
     * named any such ear. */
    void (*unserved)(void *context);
    uint64_t id;
    char subject[BUS_SUBJECT_SIZE];
    bool shared; /* it has no subscription of its own */
    natsSubscription *subscription;
    UT_hash_handle hh;
} bus_ear;

bus *bus_open(uv_loop_t *loop, const config *settings, const char *name, filterd_error *error);

/* Every ear must be closed. It is freed once its errands have ended. */
void bus_close(bus *self);

bool bus_is_connected(const bus *self);
jsCtx *bus_jetstream(bus *self); /* for errands: its calls block */

/* Listens on a subject, which may have wildcards, in place of any that the ear had. */
void bus_listen(bus *self, bus_ear *ear, const char *subject);

/* Listens on the subjects that add a token to the one that it is given. Such ears share one
 * subscription, since nats.c must be asked about each after every read. */
void bus_expect(bus *self, bus_ear *ear);
void bus_unlisten(bus *self, bus_ear *ear);

/* At most once, and not at all while NATS is out of reach. reply may be NULL. */
void bus_send(bus *self, const char *subject, const char *reply, const void *data, size_t size);

/* Writes what was sent. Each turn of the loop ends with it. */
void bus_flush(bus *self);

/* Whether so much waits to be written that whatever can wait should. */
bool bus_is_congested(const bus *self);

/* Hands on what has come, so that none of it is taken for overdue, then calls each ear's chore. */
void bus_chores(bus *self);

/* The loop's time in milliseconds. */
uint64_t bus_now(const bus *self);

/* Frees a message that an ear has heard. */
void bus_discard(natsMsg *message);

/* Whether a reply from JetStream is a success. */
bool bus_reply_is_ok(natsMsg *reply, filterd_error *error);

/* Where the message that it acknowledges was stored. */
uint64_t bus_reply_position(natsMsg *reply);

/* Blocking work, embedded first in its own data. `run` is called off the loop; `done` follows on
 * it, and must then free the errand. Its owner may be gone by then, and sets `owner` to NULL. */
typedef struct bus_errand {
    uv_work_t work;
    bus *bus;
    void *owner;
    bool (*run)(struct bus_errand *errand);
    void (*done)(struct bus_errand *errand);
    bool ok;
    filterd_error error;
} bus_errand;

void bus_start_errand(bus *self, bus_errand *errand);
