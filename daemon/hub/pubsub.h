/* Subscriptions: who gets which estimates and events. Patterns are matched once per stream. */
#pragma once

#include "daemon/hub/model.h"
#include "daemon/hub/stats.h"
#include "daemon/hub/tick.h"
#include "proto/json/alarm.h"

typedef struct pubsub pubsub;
typedef struct pubsub_subscription pubsub_subscription;

typedef enum {
    PUBSUB_ALARM,
    PUBSUB_RESET,
    PUBSUB_EXPIRED,
    PUBSUB_MODEL /* loaded, failed to load or removed; goes to every subscriber */
} pubsub_event_kind;

typedef struct pubsub_event {
    pubsub_event_kind kind;
    int64_t t;          /* of the tick that turned an alarm, or else the daemon's clock */
    const char *stream; /* NULL for PUBSUB_MODEL */
    uint64_t seq;
    const char *alarm; /* PUBSUB_ALARM */
    bool on;
    const filterd_model_info *info; /* these two, as in alarm_notice */
    const filterd_estimate *estimate;
    const hub_model *model; /* PUBSUB_MODEL */
} pubsub_event;

/* Callbacks only queue bytes: they may not subscribe, unsubscribe or call the hub. */
typedef struct pubsub_subscriber {
    const char *pattern; /* copied */
    /* At most one estimate a stream in so many nanoseconds; 0 for all. If some were held back,
     * the stream's latest follows when the time is up. */
    int64_t every;
    bool uncounted; /* in `stats`, since it works for another subscription */
    void *context;
    void (*estimate)(void *context, const hub_update *update); /* may be NULL */
    void (*event)(void *context, const pubsub_event *event);   /* may be NULL */
    /* Optional: whether an estimate that has flags should pass in spite of `every`. */
    bool (*urgent)(void *context, const hub_update *update);

    /* Only where a replay comes first. */
    bool (*has_room)(void *context);                  /* false: the replay should wait */
    void (*failed)(void *context, const char *cause); /* the replay cannot go on */
} pubsub_subscriber;

/* NULL for a bad pattern. Flush first, or it also gets the ticks that are queued. */
pubsub_subscription *pubsub_subscribe(pubsub *self, const pubsub_subscriber *subscriber,
                                      filterd_error *error);
void pubsub_unsubscribe(pubsub *self, pubsub_subscription *subscription);

/* Sets the one listener to every stream's alarms. Unlike a subscription, it costs a tick
 * nothing. */
void pubsub_on_alarm(pubsub *self, void (*listener)(void *context, const alarm_notice *notice),
                     void *context);

/* It borrows from the event. */
alarm_notice pubsub_alarm_notice(const pubsub_event *event);

/* What comes before the estimate's map in its notification. */
#define PUBSUB_FRAME_HEAD                                                                          \
    "\x93\x02\xa8"                                                                                 \
    "estimate\x91"

/* The whole notification [2, "estimate", [estimate]], encoded once however many ask. */
const filterd_bytes *pubsub_frame(const hub_update *update);

/* Appends the event as a MessagePack map. */
void pubsub_pack_event(const pubsub_event *event, filterd_bytes *out);

/* Replays. A held subscription gets no live estimates or events; whoever holds it calls the
 * subscriber's callbacks. If it ends meanwhile, `cancel` is called and it must not be used
 * again. */
const pubsub_subscriber *pubsub_subscriber_of(const pubsub_subscription *subscription);
void pubsub_hold(pubsub_subscription *subscription, void (*cancel)(void *context), void *context);
void pubsub_release(pubsub_subscription *subscription);
bool pubsub_is_live(const pubsub_subscription *subscription);

/* How many there are, and about how many of them match the stream. */
size_t pubsub_count(const pubsub *self);
size_t pubsub_reach(pubsub *self, hub_stream *stream);

/* It rises with each new subscription. */
uint64_t pubsub_serial(const pubsub *self);
void pubsub_each(const pubsub *self,
                 void (*visit)(void *context, const pubsub_subscriber *subscriber), void *context);

pubsub *pubsub_new(stats *counters);
void pubsub_free(pubsub *self);

void pubsub_publish(pubsub *self, hub_stream *stream, const hub_update *update, int64_t steady_now);

/* Fills in the event's stream and, if an alarm has no estimate, the stream's latest. With NULL for
 * the stream, the event goes to every subscriber. */
void pubsub_announce(pubsub *self, hub_stream *stream, pubsub_event event);

/* For a stream that is about to be freed. */
void pubsub_forget(pubsub *self, hub_stream *stream);

/* Sends what `every` held back and is now due. The hub must be flushed. False if it was still
 * at work at the deadline, by the steady clock. */
bool pubsub_catch_up(pubsub *self, int64_t deadline);
