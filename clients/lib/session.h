/* The inside of a client: keeps a connection up, and routes what arrives on it. */
#pragma once

#include "clients/lib/connection.h"
#include "clients/lib/outbox.h"
#include "clients/lib/subscriptions.h"

/* The times of the tries during one outage. All zero while there is none. */
typedef struct {
    int64_t give_up_at, next_try, pause;
    bool last_try; /* the latest try began after give_up_at */
} backoff;

typedef struct filterd_client filterd_client;

struct filterd_client {
    filterd_client_options options; /* with the defaults filled in */
    struct arena *pool;             /* owns the options' strings */
    filterd_client_counts counts;
    char code[32];

    connection *conn; /* NULL during an outage */
    size_t max_frame;
    backoff reconnecting;

    /* Once the daemon has refused a tick or a sync for a passing cause, it refuses all later ones
     * on the connection until it gets `resume`. That keeps the ticks in order. */
    enum {
        SESSION_FLOWING,
        SESSION_PAUSED,  /* ticks and syncs are held back until the next try */
        SESSION_RESUMING /* they were sent again, and refusals of the old ones may still arrive */
    } flow;
    uint32_t resume_request;
    backoff resending;

    uint32_t last_request;
    bool handling; /* a handler may be running */
    bool failed;   /* a frame brought `failure`, which ends the call in progress */
    filterd_error failure;

    outbox *box;
    int64_t last_id;
    uint32_t sync_request; /* in the background, if `syncing` */
    bool syncing;
    int64_t synced_at;

    subscription *subscriptions;
    int last_subscription;

    /* The one request that the caller waits for. Its frame is kept to ask again. */
    struct {
        uint32_t request;
        bool waiting;
        bool in_order; /* a sync or ticks, so it is held back and sent again with the outbox */
        filterd_bytes frame, result; /* the result is JSON, with a NUL */
    } call;
};

typedef bool session_goal(const filterd_client *client);

/* A time that many seconds from now, which may be infinitely many. */
int64_t session_deadline(double seconds);

/* Begins every public call: false inside a handler. */
bool session_enter(filterd_client *client, filterd_error *error);

/* One try. Renews the subscriptions, then resends the ticks and the call. */
bool session_connect(filterd_client *client, bool *lasting, filterd_error *error);

/* Closes the open batch and queues it. */
void session_flush(filterd_client *client);

/* Queues the call's frame, and marks it as waiting. */
void session_call(filterd_client *client);

/* Forgets the ticks that were sent before that successful `sync`. */
void session_confirm(filterd_client *client, uint32_t sync_request);

/* One exchange, or one step towards a new connection, waiting no longer than the deadline. */
bool session_step(filterd_client *client, int64_t deadline, bool *moved, filterd_error *error);

/* Steps until the goal is met. Fails if a connected daemon stays silent for the timeout. */
bool session_await(filterd_client *client, session_goal *goal, filterd_error *error);
