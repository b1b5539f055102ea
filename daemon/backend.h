/* Where ticks go, and where streams are kept. Inputs, outputs and routes use only this interface.
 *
 * A daemon starts with the back end in local.c, which runs ticks in its own hub and keeps nothing.
 * Storage replaces `sync`, `cursor`, `replay` and `read_span`, and the cluster replaces everything.
 *
 * Every `done` is called exactly once: at once, or later but before the loop ends. */
#pragma once

#include <msgpack/object.h>
#include <stdatomic.h>

#include "daemon/hub/pubsub.h"

/* `cause` is NULL on success. */
typedef void backend_synced(void *context, rpc_code code, const char *cause, uint64_t cursor);

/* On success `result` is one MessagePack value. The callee may take its memory, and leave it
 * empty. */
typedef void backend_answered(void *context, rpc_code code, const char *cause,
                              filterd_bytes *result);

/* Alarms that wait for the webhook, each a line of JSON. */
typedef struct alarm_queue {
    /* The next for this daemon to send, which stays the first until `finish`; or NULL. */
    const char *(*first)(struct alarm_queue *self);
    void (*finish)(struct alarm_queue *self);
    size_t waiting;
    uint64_t dropped;
} alarm_queue;

/* A reading of the past, up to the present. The listener, whose `wants` is unused, hears all that
 * bears on the span, and maybe more. It and `missing` are called on any thread, one at a time. */
typedef struct {
    const char *pattern;
    int64_t from, to;         /* both included */
    stream_listener listener; /* without `estimate`, only alarms are wanted */
    /* What arrived between these times is lost. INT64_MIN and INT64_MAX stand for unknown. */
    void (*missing)(void *context, int64_t from, int64_t to, const char *cause);
    atomic_bool cancelled; /* the caller may set it, so that `done` comes soon */
    void (*done)(void *context, rpc_code code, const char *cause); /* on the loop */
    /* The back end may set it: when the stream's last tick arrived, or 0 if there is no such
     * stream. Only then is an outage that has not ended listed. */
    int64_t seen;
} backend_span;

typedef struct backend backend;

struct backend {
    void *context; /* for whoever replaced some of the functions */

    /* Other processes run the streams. Outcomes then come after the hub has been flushed, and the
     * hub's streams are only copies, for subscribers and the dashboard. */
    bool remote;

    const char *trouble; /* why no ticks get through at present; or NULL */

    /* Where several daemons act as one: their webhook's queue, if this one has a webhook; and
     * whether this is the one to speak to the MQTT broker. Otherwise both are NULL. */
    alarm_queue *alarms;
    bool (*leads)(backend *self);

    /* Takes up to HUB_MOST_TICKS ticks, and tells their senders the outcomes. */
    void (*submit)(backend *self, const hub_tick *ticks, size_t count);

    /* The sender is not called again, even for ticks that are still on their way. */
    void (*forget)(backend *self, hub_sender *sender);

    /* Waits for the outcomes of all that was submitted for a stream, or with NULL for any. Neither
     * this nor `sync` waits for a busy stream: a sender first sees to it that it has no tick
     * `waiting`, and so nobody waits for another's. */
    void (*settle)(backend *self, const char *stream, size_t size, backend_synced *done,
                   void *context);

    /* Waits until all that was submitted is safe, and gives the cursor after it. */
    void (*sync)(backend *self, backend_synced *done, void *context);

    /* The cursor after the last flushed tick. NULL where it cannot be known at once. */
    uint64_t (*cursor)(backend *self);

    /* Holds a new subscription, and from the next turn of the loop on sends it the estimates from
     * the cursor, until it can join the live ones. NULL where no history is kept. */
    rpc_code (*replay)(backend *self, pubsub_subscription *subscription, uint64_t cursor,
                       filterd_error *error);

    /* Borrows the span until its `done`. NULL where no history is kept. */
    void (*read_span)(backend *self, backend_span *span);

    /* Runs one of query_run's methods where the streams are, after all that was submitted. */
    void (*ask)(backend *self, const char *method, msgpack_object_array params,
                backend_answered *done, void *context);

    /* For half a minute the hub is to have the streams that match, as they tick. With `survey` it
     * soon has the quiet ones too. */
    void (*watch)(backend *self, const char *pattern, bool survey);

    /* News of the model directory. Takes over the version and the source, which are both NULL for a
     * file that has gone. */
    void (*offer)(backend *self, const char *name, const filterd_model *version,
                  filterd_source *source);

    /* Waits until what was offered is in force. */
    void (*settle_models)(backend *self, backend_synced *done, void *context);
};
