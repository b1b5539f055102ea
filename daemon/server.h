/* What the daemon's services share. All of it belongs to the loop's thread. */
#pragma once

#include <msgpack.h>
#include <uv.h>

#include "daemon/base/tokens.h"
#include "daemon/hub/feed.h"

typedef struct server server;

/* Embedded in a service, and added with server_attach. Any callback may be NULL. */
typedef struct server_hooks {
    void *context;
    /* Each loop turn, after the hub is flushed: the time to write what was queued. */
    void (*turn)(void *context);
    /* server_paused has changed. Whoever submits ticks stops or resumes reading. */
    void (*pressure)(void *context, bool paused);
    /* Appends one MessagePack value, which `stats` gives under this key. */
    const char *stats_key;
    void (*stats)(void *context, filterd_bytes *out);
    /* Appends series to /metrics, with daemon/web/prometheus.h. */
    void (*metrics)(void *context, filterd_bytes *out);
    struct server_hooks *prev, *next;
} server_hooks;

/* cause is NULL on success. */
typedef void server_synced(void *context, rpc_code code, const char *cause, uint64_t cursor);

/* Where ticks are kept: the data directory or a cluster. Without one, all is NULL. */
typedef struct {
    void *context;
    /* Calls back exactly once, now or later but before it stops, when all flushed ticks are safe.
     */
    void (*sync)(void *context, server_synced *done, void *done_context);
    /* The position after the last flushed tick. Optional, like replay. */
    uint64_t (*cursor)(void *context);
    /* Holds a new subscription, and from the next loop turn on feeds it from the cursor until it
     * can join the live feed. */
    rpc_code (*replay)(void *context, feed_subscription *subscription, uint64_t cursor,
                       filterd_error *error);
} server_store;

/* result is one MessagePack value, valid during the call; cause is NULL on success. */
typedef void server_answered(void *context, rpc_code code, const char *cause,
                             const filterd_bytes *result);

/* The cluster, where the streams live instead of in the hub. Without one, all is NULL. Each `done`
 * is called exactly once, now or later but before the cluster stops. */
typedef struct {
    void *context;
    /* Has the streams' owners run get, forecast, smooth, streams or reset. */
    void (*ask)(void *context, const char *method, msgpack_object_array params,
                server_answered *done, void *done_context);
    /* Waits for the outcomes of all that was submitted for a stream, or with NULL for any. */
    void (*settle)(void *context, const char *stream, size_t size, server_synced *done,
                   void *done_context);
    /* Has these streams mirrored in the hub for half a minute, as if somebody had subscribed. */
    void (*want)(void *context, const char *pattern);
    /* The same, and those that are quiet get their mirrors too, in a moment. */
    void (*survey)(void *context, const char *pattern);
    /* News of the model directory, in place of hub_install and hub_retire. It takes over the
     * version and the source; both are NULL for a file that has gone. */
    void (*offer)(void *context, const char *name, const filterd_model *version,
                  filterd_source *source);
    /* Waits until what was offered is in force in every partition. */
    void (*spread)(void *context, server_synced *done, void *done_context);
    const char *trouble; /* why nothing flows at present; or NULL */
} server_remote;

struct server {
    uv_loop_t *loop;
    const config *config;
    tokens *tokens; /* NULL: anyone may write */
    hub *hub;
    stats stats;
    server_store store;
    server_remote remote;
    struct watcher *watcher;

    server_hooks *hooks;
    unsigned pauses;
};

/* A part of the daemon; services.c lists them. */
typedef struct {
    /* Sets *state, or leaves it NULL where the settings turn the service off. */
    bool (*start)(server *host, void **state, filterd_error *error);
    /* Only with a state, in reverse order, with the hub flushed. It closes its handles; the loop
     * then runs until all are closed, and the hub is freed after that. */
    void (*stop)(void *state);
} server_service;

void server_attach(server *self, server_hooks *hooks);
void server_detach(server *self, server_hooks *hooks);

/* Back-pressure, for a store that has fallen behind. Calls nest, and may come from the journal's
 * callbacks. Ticks already read are still submitted, so leave room for a few megabytes. */
void server_pause(server *self);
void server_resume(server *self); /* never from a callback of the hub */

static inline bool server_paused(const server *self)
{
    return self->pauses > 0;
}

/* Why the daemon is not healthy; or NULL. */
static inline const char *server_failure(const server *self)
{
    return hub_failure(self->hub) ? hub_failure(self->hub) : self->remote.trouble;
}

/* Flushes, then asks the store if there is one. `done` is called once, perhaps before it returns.
 */
void server_sync(server *self, server_synced *done, void *context);

/* Flushes and calls every `turn` hook. */
void server_turn(server *self);
