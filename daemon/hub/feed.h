/* Subscriptions: who gets which estimates and events. Patterns are matched once per stream. */
#pragma once

#include "daemon/hub/hub.h"

typedef struct feed feed;
typedef struct feed_subscription feed_subscription;

typedef enum {
    FEED_ALARM,
    FEED_RESET,
    FEED_EXPIRED,
    FEED_MODEL /* loaded, failed to load or removed; goes to every subscriber */
} feed_event_kind;

typedef struct feed_event {
    feed_event_kind kind;
    int64_t t;          /* of the tick that turned an alarm, or else the daemon's clock */
    const char *stream; /* NULL for FEED_MODEL */
    uint64_t seq;
    const char *alarm; /* FEED_ALARM */
    bool on;
    const hub_model *model; /* FEED_MODEL */
} feed_event;

/* Callbacks only queue bytes: they may not subscribe, unsubscribe or call the hub. */
typedef struct feed_subscriber {
    const char *pattern; /* copied */
    /* At most one estimate a stream in so many nanoseconds; 0 for all. If some were held back,
     * the stream's latest follows when the time is up. */
    int64_t every;
    bool uncounted; /* in `stats`, since it works for another subscription */
    void *context;
    void (*estimate)(void *context, const hub_update *update); /* may be NULL */
    void (*event)(void *context, const feed_event *event);     /* may be NULL */
    /* Optional: whether an estimate that has flags should pass in spite of `every`. */
    bool (*urgent)(void *context, const hub_update *update);

    /* Only where a replay comes first. */
    bool (*has_room)(void *context);                  /* false: the replay should wait */
    void (*failed)(void *context, const char *cause); /* the replay cannot go on */
} feed_subscriber;

/* NULL for a bad pattern. Flush first, or it also gets the ticks that are queued. */
feed_subscription *feed_subscribe(feed *self, const feed_subscriber *subscriber,
                                  filterd_error *error);
void feed_unsubscribe(feed *self, feed_subscription *subscription);

/* What comes before the estimate's map in its notification. */
#define FEED_FRAME_HEAD                                                                            \
    "\x93\x02\xa8"                                                                                 \
    "estimate\x91"

/* The whole notification [2, "estimate", [estimate]], encoded once however many ask. */
const filterd_bytes *feed_frame(const hub_update *update);

/* Appends the event as a MessagePack map. */
void feed_pack_event(const feed_event *event, filterd_bytes *out);

/* Replays. A held subscription gets nothing of the live feed; whoever holds it calls the
 * subscriber's callbacks. If it ends meanwhile, `cancel` is called and it must not be used again.
 */
const feed_subscriber *feed_subscriber_of(const feed_subscription *subscription);
void feed_hold(feed_subscription *subscription, void (*cancel)(void *context), void *context);
void feed_release(feed_subscription *subscription);
bool feed_is_live(const feed_subscription *subscription);

/* For a cluster. The serial rises with each new subscription. */
uint64_t feed_serial(const feed *self);
void feed_each(const feed *self, void (*visit)(void *context, const feed_subscriber *subscriber),
               void *context);

/* Makes every stream's next update `fresh`. */
void feed_refresh(feed *self);

/* Whether the subscriptions are few, and none keeps anything with a stream. An estimate can then be
 * published without its stream; that returns as feed_publish does. */
bool feed_is_simple(const feed *self);
const feed_subscriber *feed_publish_by_name(const feed *self, hub_update *update);

/* For the hub. */
feed *feed_new(stats *counters);
void feed_free(feed *self);

/* Returns the subscriber, if it is known to be the only one and to take every estimate. */
const feed_subscriber *feed_publish(feed *self, hub_stream *stream, const hub_update *update,
                                    int64_t steady_now);
void feed_announce(feed *self, hub_stream *stream, const feed_event *event); /* stream or NULL */
void feed_forget(feed *self, hub_stream *stream);

/* Sends what `every` held back and is now due. The hub must be flushed. */
void feed_catch_up(feed *self);
