/* What the daemon's services share. All of it belongs to the loop's thread. */
#pragma once

#include <uv.h>

#include "daemon/backend.h"
#include "daemon/base/tokens.h"
#include "daemon/hub/hub.h"

typedef struct server server;

/* A part of the daemon: an input, an output, a port or a back end. services.c lists them. Any
 * member may be NULL. */
typedef struct {
    /* Sets *state, or leaves it NULL where the settings turn the service off. */
    bool (*start)(server *host, void **state, filterd_error *error);
    /* Only with a state, in reverse order, with the hub flushed. It stops its handles, at once or
     * when its last work is done. */
    void (*stop)(void *state);
    /* Only with a state, once the loop has ended and has closed every handle. The hub is still
     * there. It is called after a failed start too, and `stop` is not. */
    void (*free)(void *state);

    const struct rpc_handlers *rpc;  /* what it adds to the RPC port: see rpc/connection.h */
    const struct http_route *routes; /* and to the HTTP port: see web/http.h */
} server_service;

/* Embedded in a service, and added with server_attach. Any callback may be NULL. */
typedef struct server_hooks {
    void *context;
    /* Each loop turn, after the hub is flushed: the time to write what was queued. */
    void (*turn)(void *context);
    /* server_paused has changed. Whoever submits ticks stops or resumes reading. */
    void (*pressure)(void *context, bool paused);
    /* An alarm of a stream that this daemon runs has turned. It is a callback of the hub. */
    void (*alarm)(void *context, const alarm_notice *notice);
    /* Appends one MessagePack value, which `stats` gives under this key. */
    const char *stats_key;
    void (*stats)(void *context, filterd_bytes *out);
    /* Appends series to /metrics, with daemon/base/prometheus.h. */
    void (*metrics)(void *context, filterd_bytes *out);
    struct server_hooks *prev, *next;
} server_hooks;

struct server {
    backend backend; /* first, so that server_of can cast it back */
    uv_loop_t *loop;
    const config *config;
    tokens *tokens; /* NULL: anyone may write */
    workers *workers;
    background *background;
    hub *hub;
    stats stats;
    struct watcher *watcher;
    const char *models_failure; /* the watcher's: why the directory cannot be read; or NULL */

    const server_service *const *services; /* ends with NULL */
    void **states;                         /* one for each service */
    bool ready;                            /* all have started */

    struct query *waiting_queries; /* query.c's own, as is the count */
    size_t open_queries;

    struct server_task *tasks; /* server_run_sliced's own, as is the handle */
    uv_idle_t idle;

    server_hooks *hooks;
    unsigned pauses;
};

static inline server *server_of(backend *self)
{
    return (server *)self;
}

void server_attach(server *self, server_hooks *hooks);
void server_detach(server *self, server_hooks *hooks);

/* The one way in for ticks, up to HUB_MOST_TICKS at a time. */
static inline void server_submit(server *self, const hub_tick *ticks, size_t count)
{
    self->backend.submit(&self->backend, ticks, count);
}

/* Back-pressure, for a back end that has fallen behind. Calls nest, and may come from the journal's
 * callbacks. Ticks already read are still submitted, so leave room for a few megabytes. */
void server_pause(server *self);
void server_resume(server *self); /* never from a callback of the hub */

static inline bool server_paused(const server *self)
{
    return self->pauses > 0;
}

static inline bool server_leads(server *self)
{
    return !self->backend.leads || self->backend.leads(&self->backend);
}

/* Logs it, and calls every `alarm` hook. The context is the server. */
void server_tell_alarm(void *context, const alarm_notice *notice);

/* Why the daemon is not healthy; or NULL. */
static inline const char *server_failure(const server *self)
{
    return hub_failure(self->hub) ? hub_failure(self->hub) : self->backend.trouble;
}

/* No client has the loop for much longer than this at a time, in nanoseconds. */
#define SERVER_SLICE 2000000

/* Calls `step` at once and then in later turns of the loop, until it returns true. Each call is to
 * end soon after its deadline, by the steady clock. One such call is made in a turn. */
void server_run_sliced(server *self, bool (*step)(void *context, int64_t deadline), void *context);

/* Empties the bytes. Giving many back to the system takes long, so another thread frees them. */
void server_free_bytes(server *self, filterd_bytes *bytes);

/* Whether max_connections has room for one more. If not, that is counted and logged. */
bool server_admit_connection(server *self, const char *port);

/* Flushes and calls every `turn` hook. */
void server_turn(server *self);
