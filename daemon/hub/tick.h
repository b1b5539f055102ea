/* What an input hands to the hub, and what comes back. */
#pragma once

#include <string.h>

#include "core/streams/ids.h"
#include "proto/rpc/errors.h"
#include "proto/rpc/packed.h"
#include "proto/rpc/template.h"

/* An accepted tick's estimate. Valid only during the callback that it is passed to. */
typedef struct {
    const char *stream; /* terminated */
    size_t stream_size;
    const filterd_model *model;
    const rpc_template *form;
    const filterd_estimate *estimate;
    bool sole;            /* it has one subscriber at most, so `frame` is not worth filling */
    filterd_bytes *frame; /* where pubsub_frame keeps the encoded estimate; empty at first */
} hub_update;

/* How a tick ended. */
typedef struct {
    uint64_t tag;
    rpc_code code;
    const char *cause;  /* of a refusal */
    const char *stream; /* NULL if the input could not read a name */
    int64_t t;
    const stream_id *id;      /* or NULL */
    const hub_update *update; /* if the code is RPC_OK */
} hub_outcome;

/* For a sender that may repeat itself: false if the refusal is of a repeat. Else words the
 * cause. */
static inline bool hub_outcome_is_news(const hub_outcome *outcome, filterd_error *error)
{
    if (outcome->code == RPC_DUPLICATE || outcome->code == RPC_SAME_TIME)
        return false;
    if (outcome->code < RPC_DUPLICATE) /* the engine's causes do not name the stream */
        filterd_error_set(error, 0, "%s: %s", outcome->stream, outcome->cause);
    else
        filterd_error_set(error, 0, "%s", outcome->cause);
    return true;
}

/* Embedded in whatever sends ticks. Before it goes away it calls the back end's `forget`. */
typedef struct hub_sender {
    /* Called for every refused tick, and for accepted ones that have `confirm`. The calls come in
     * the order of the ticks, but for those that wait, and that news of a duplicate may come early.
     */
    void (*done)(struct hub_sender *sender, const hub_outcome *outcome);

    /* Optional, for a sender that resends in order. The first refusal whose cause may pass is
     * stored here, and all ticks are refused with it until the sender clears it. Otherwise a later
     * tick could be accepted first, and the refused one would then be late or a duplicate. */
    rpc_code *held;

    /* It has no way to send again. So while a tick's model is away or storage fails, the hub parks
     * the tick in its stream's queue, if there is room. */
    bool sends_once;

    /* Its ticks that wait for busy streams. Their outcomes come after those of later ticks. */
    size_t waiting;
    struct queue_item *items;

    /* In a cluster: the doubles in the estimates of its ticks that owners have yet to answer. */
    size_t away;

    /* Optional. Called as `waiting` falls to 0, or either well below its limit. It only sets the
     * owner to look again in its next turn. */
    void (*eased)(void *owner);
    void *owner;

    /* Optional, for a tick with `confirm` that has to wait. It is called in place of `done`, and
     * gives a sender for that tick alone. */
    struct hub_sender *(*follow)(struct hub_sender *sender, uint64_t tag);
} hub_sender;

#define HUB_HELD_CAUSE                                                                             \
    "an earlier tick was refused for a cause that may pass: call resume, and send again"

/* Submitting copies all that it points to, but for the sender. */
typedef struct {
    const char *stream; /* not terminated */
    size_t stream_size;
    int64_t t;          /* or RPC_NOW */
    const void *values; /* doubles in the order of the model's fields; they may be unaligned */
    uint32_t value_count;
    bool confirm;        /* the sender also hears if it is accepted */
    const stream_id *id; /* or NULL. Its source has up to RPC_MAX_SOURCE bytes */

    hub_sender *sender;
    uint64_t tag; /* comes back in the outcome */

    struct hub_stream *known; /* the stream of that name, from hub_look_up; or NULL */
    int64_t arrived;          /* what RPC_NOW stands for; 0 for the hub's clock */
} hub_tick;

static inline size_t hub_tick_copy_size(const hub_tick *tick)
{
    return tick->value_count * sizeof(double) + (tick->id ? tick->id->source_size : 0);
}

/* A copy that keeps its values and id in *id and `room`, which has hub_tick_copy_size bytes. It
 * still borrows the name. */
static inline hub_tick hub_tick_copy(const hub_tick *tick, stream_id *id, char *room)
{
    size_t values = tick->value_count * sizeof(double);
    hub_tick copy = *tick;
    copy.values = memcpy(room, tick->values, values);
    if (tick->id) {
        *id = (stream_id){room + values, tick->id->source_size, tick->id->number};
        if (id->source_size)
            memcpy(room + values, tick->id->source, id->source_size);
        copy.id = id;
    }
    return copy;
}
