#include "daemon/hub/pubsub.h"

#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/base/clock.h"
#include "daemon/base/log.h"
#include "daemon/hub/patterns.h"
#include "proto/rpc/names.h"
#include "proto/rpc/pack.h"

#define CATCH_UP_STRIDE 32 /* watches between two looks at the clock */

/* A stream with more subscribers than this keeps watches only for those with `every`, and finds the
 * others in the index each time. Its memory then does not grow with them. */
#define MOST_WATCHES 16

/* Each stream that it matches holds a reference, and drops that at its first tick after the
 * subscription has ended. So neither subscribing nor unsubscribing has to visit the streams. */
struct pubsub_subscription {
    pattern_entry entry; /* first, so that it can be cast back */
    pubsub_subscriber subscriber;
    uint64_t serial;
    size_t references;
    bool live, ended;
    void (*cancel)(void *context);
    void *cancel_context;
    pubsub_subscription *prev, *next;
};

/* A subscription that matches a stream. */
typedef struct pubsub_watch {
    pubsub_subscription *subscription;
    int64_t due; /* with `every`: when it may have the next estimate */
    bool owed;   /* an estimate was held back */
} pubsub_watch;

struct pubsub {
    stats *stats;
    pubsub_subscription *subscriptions; /* by rising serial */
    pattern_node *patterns;
    uint64_t serial;
    size_t count;
    hub_stream *owing;      /* streams with a watch that is owed */
    hub_stream *next_owing; /* where catching up goes on; or NULL */
    filterd_bytes frame;
    void (*on_alarm)(void *context, const alarm_notice *notice);
    void *alarm_context;
};

pubsub *pubsub_new(stats *counters)
{
    pubsub *self = memory_new(1, sizeof *self);
    self->stats = counters;
    return self;
}

void pubsub_free(pubsub *self)
{
    filterd_bytes_free(&self->frame);
    free(self);
}

pubsub_subscription *pubsub_subscribe(pubsub *self, const pubsub_subscriber *subscriber,
                                      filterd_error *error)
{
    if (!names_check_pattern(subscriber->pattern, strlen(subscriber->pattern), error))
        return NULL;
    pubsub_subscription *subscription = memory_new(1, sizeof *subscription);
    *subscription = (pubsub_subscription){.subscriber = *subscriber,
                                          .serial = ++self->serial,
                                          .references = 1,

                                          .live = true};
    subscription->subscriber.pattern = memory_strdup(subscriber->pattern);
    DL_APPEND(self->subscriptions, subscription);
    self->count++;
    patterns_add(&self->patterns, subscriber->pattern, &subscription->entry);
    self->stats->subscriptions += !subscriber->uncounted;
    return subscription;
}

static void release(pubsub_subscription *subscription)
{
    if (--subscription->references == 0) {
        free((char *)subscription->subscriber.pattern);
        free(subscription);
    }
}

void pubsub_unsubscribe(pubsub *self, pubsub_subscription *subscription)
{
    if (subscription->cancel)
        subscription->cancel(subscription->cancel_context);
    subscription->live = false;
    subscription->ended = true;
    DL_DELETE(self->subscriptions, subscription);
    self->count--;
    patterns_remove(&self->patterns, subscription->subscriber.pattern, &subscription->entry);
    self->stats->subscriptions -= !subscription->subscriber.uncounted;
    release(subscription);
}

const pubsub_subscriber *pubsub_subscriber_of(const pubsub_subscription *subscription)
{
    return &subscription->subscriber;
}

void pubsub_hold(pubsub_subscription *subscription, void (*cancel)(void *context), void *context)
{
    subscription->live = false;
    subscription->cancel = cancel;
    subscription->cancel_context = context;
}

void pubsub_release(pubsub_subscription *subscription)
{
    subscription->live = true;
    subscription->cancel = NULL;
}

bool pubsub_is_live(const pubsub_subscription *subscription)
{
    return subscription->live;
}

uint64_t pubsub_serial(const pubsub *self)
{
    return self->serial;
}

void pubsub_each(const pubsub *self,
                 void (*visit)(void *context, const pubsub_subscriber *subscriber), void *context)
{
    for (const pubsub_subscription *at = self->subscriptions; at; at = at->next)
        visit(context, &at->subscriber);
}

static void drop_needless(hub_stream *stream)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < stream->watch_count; i++) {
        pubsub_subscription *subscription = stream->watches[i].subscription;
        if (subscription->ended || (stream->crowd && !subscription->subscriber.every))
            release(subscription);
        else
            stream->watches[kept++] = stream->watches[i];
    }
    stream->watch_count = kept;
    stream->sole = NULL;
}

static void add_watch(hub_stream *stream, pubsub_subscription *subscription)
{
    if (!subscription->subscriber.every && (stream->crowd || stream->watch_count >= MOST_WATCHES)) {
        if (!stream->crowd++)
            drop_needless(stream);
        return;
    }
    pubsub_watch *watches = reallocarray(stream->watches, stream->watch_count + 1, sizeof *watches);
    if (!watches) {
        log_limited("%s: out of memory; a subscriber does not get this stream", stream->named.name);
        return;
    }
    watches[stream->watch_count++] = (pubsub_watch){.subscription = subscription};
    stream->watches = watches;
    subscription->references++;
}

/* Adds those of a pattern's subscriptions that the stream has not been tried on. */
static void add_newer(void *context, pattern_entry *list)
{
    hub_stream *stream = context;
    pattern_entry *first = ((pubsub_subscription *)list)->serial > stream->matched ? list : NULL;
    for (pattern_entry *at = list->prev;
         first != list && ((pubsub_subscription *)at)->serial > stream->matched; at = at->prev)
        first = at;
    for (pattern_entry *at = first; at; at = at->next)
        add_watch(stream, (pubsub_subscription *)at);
}

static void match(pubsub *self, hub_stream *stream)
{
    drop_needless(stream);
    patterns_match(self->patterns, stream->named.name, add_newer, stream);
    stream->matched = self->serial;
    stream->quiet_until = 0;
}

size_t pubsub_count(const pubsub *self)
{
    return self->count;
}

size_t pubsub_reach(pubsub *self, hub_stream *stream)
{
    if (stream->matched != self->serial)
        match(self, stream);
    return stream->watch_count + stream->crowd;
}

static void send_event(const pubsub_subscription *subscription, const pubsub_event *event)
{
    if (subscription->live && subscription->subscriber.event)
        subscription->subscriber.event(subscription->subscriber.context, event);
}

/* One of the first two, for the subscriptions that have no watch. */
typedef struct {
    const hub_update *update;
    const pubsub_event *event;
    uint32_t count;
} crowd_news;

static void tell_pattern(void *context, pattern_entry *list)
{
    crowd_news *news = context;
    for (const pattern_entry *at = list; at; at = at->next) {
        const pubsub_subscription *subscription = (const pubsub_subscription *)at;
        const pubsub_subscriber *subscriber = &subscription->subscriber;
        if (subscriber->every)
            continue;
        news->count++;
        if (news->event)
            send_event(subscription, news->event);
        else if (subscription->live && subscriber->estimate)
            subscriber->estimate(subscriber->context, news->update);
    }
}

static void tell_crowd(pubsub *self, hub_stream *stream, const hub_update *update,
                       const pubsub_event *event)
{
    crowd_news news = {update, event, 0};
    patterns_match(self->patterns, stream->named.name, tell_pattern, &news);
    stream->crowd = news.count;
}

static void send_throttled(pubsub_watch *watch, const hub_update *update, int64_t now)
{
    const pubsub_subscriber *subscriber = &watch->subscription->subscriber;
    subscriber->estimate(subscriber->context, update);
    watch->owed = false;
    if (__builtin_add_overflow(now, subscriber->every, &watch->due))
        watch->due = INT64_MAX;
}

static void hold_back(pubsub *self, hub_stream *stream, pubsub_watch *watch)
{
    watch->owed = true;
    if (!stream->owing_prev)
        DL_APPEND2(self->owing, stream, owing_prev, owing_next);
}

__attribute__((noinline)) static void publish_to_watches(pubsub *self, hub_stream *stream,
                                                         const hub_update *update, int64_t now)
{
    if (stream->matched != self->serial)
        match(self, stream);
    if (stream->crowd)
        tell_crowd(self, stream, update, NULL);
    if (now < stream->quiet_until && !update->estimate->flags)
        return;
    int64_t quiet_until = INT64_MAX;
    bool ended = false;
    for (pubsub_watch *watch = stream->watches, *end = watch ? watch + stream->watch_count : NULL;
         watch != end; watch++) {
        pubsub_subscription *subscription = watch->subscription;
        const pubsub_subscriber *subscriber = &subscription->subscriber;
        int64_t quiet = 0;
        if (!subscription->live || !subscriber->estimate) {
            ended |= subscription->ended;
            quiet = subscriber->estimate ? 0 : INT64_MAX;
        } else if (!subscriber->every) {
            subscriber->estimate(subscriber->context, update);
            stream->sole = stream->watch_count == 1 ? subscription : NULL;
        } else if (now >= watch->due || (update->estimate->flags && subscriber->urgent &&
                                         subscriber->urgent(subscriber->context, update))) {
            send_throttled(watch, update, now);
        } else {
            hold_back(self, stream, watch);
            quiet = watch->due;
        }
        quiet_until = quiet < quiet_until ? quiet : quiet_until;
    }
    stream->quiet_until = quiet_until;
    if (ended)
        drop_needless(stream);
}

/* Most streams have one subscriber, and their watches then need not be fetched. */
void pubsub_publish(pubsub *self, hub_stream *stream, const hub_update *update, int64_t now)
{
    const pubsub_subscription *sole = stream->sole;
    if (sole && sole->live && stream->matched == self->serial)
        sole->subscriber.estimate(sole->subscriber.context, update);
    else
        publish_to_watches(self, stream, update, now);
}

static void stop_owing(pubsub *self, hub_stream *stream)
{
    if (self->next_owing == stream)
        self->next_owing = stream->owing_next;
    if (stream->owing_prev)
        DL_DELETE2(self->owing, stream, owing_prev, owing_next);
    stream->owing_prev = NULL;
}

static void send_owed(pubsub *self, hub_stream *stream, int64_t now)
{
    filterd_estimate last;
    bool owing = false;
    bool known = filterd_stream_last(stream->named.state, &last) &&
                 !strcmp(filterd_stream_last_hash(stream->named.state), stream->model->info->hash);
    self->frame.size = 0;
    hub_update update = {.stream = stream->named.name,
                         .stream_size = stream->named.name_size,
                         .model = stream->model->model,
                         .form = stream->model->form,
                         .estimate = &last,
                         .frame = &self->frame};
    for (uint32_t i = 0; i < stream->watch_count; i++) {
        pubsub_watch *watch = &stream->watches[i];
        watch->owed = watch->owed && known && watch->subscription->live;
        if (watch->owed && now >= watch->due)
            send_throttled(watch, &update, now);
        stream->quiet_until = watch->owed ? stream->quiet_until : 0;
        owing |= watch->owed;
    }
    if (!owing)
        stop_owing(self, stream);
}

bool pubsub_catch_up(pubsub *self, int64_t deadline)
{
    int64_t now = clock_steady();
    if (!self->next_owing)
        self->next_owing = self->owing;
    for (size_t untimed = 0; self->next_owing;) {
        hub_stream *stream = self->next_owing;
        self->next_owing = stream->owing_next;
        if (now >= stream->quiet_until || stream->quiet_until == INT64_MAX)
            send_owed(self, stream, now);
        untimed += 1 + stream->watch_count;
        if (untimed <= CATCH_UP_STRIDE)
            continue;
        if (clock_steady() > deadline)
            break;
        untimed = 0;
    }
    return !self->next_owing;
}

void pubsub_forget(pubsub *self, hub_stream *stream)
{
    stop_owing(self, stream);
    for (uint32_t i = 0; i < stream->watch_count; i++)
        release(stream->watches[i].subscription);
    free(stream->watches);
}

void pubsub_on_alarm(pubsub *self, void (*listener)(void *context, const alarm_notice *notice),
                     void *context)
{
    self->on_alarm = listener;
    self->alarm_context = context;
}

alarm_notice pubsub_alarm_notice(const pubsub_event *event)
{
    return (alarm_notice){event->stream, event->alarm, event->on,      event->t,
                          event->seq,    event->info,  event->estimate};
}

void pubsub_announce(pubsub *self, hub_stream *stream, pubsub_event event)
{
    if (!stream) {
        for (const pubsub_subscription *at = self->subscriptions; at; at = at->next)
            send_event(at, &event);
        return;
    }
    event.stream = stream->named.name;
    event.info = filterd_model_describe(filterd_stream_model(stream->named.state));
    if (stream->recent && event.kind == PUBSUB_ALARM &&
        (!event.estimate || !strcmp(event.alarm, "silent")))
        recent_add_turn(stream->recent, event.alarm, event.on, event.t, event.seq);
    filterd_estimate last;
    if (!event.estimate && filterd_stream_last(stream->named.state, &last))
        event.estimate = &last;
    if (event.kind == PUBSUB_ALARM && self->on_alarm) {
        alarm_notice notice = pubsub_alarm_notice(&event);
        self->on_alarm(self->alarm_context, &notice);
    }
    if (stream->matched != self->serial)
        match(self, stream);
    for (uint32_t i = 0; i < stream->watch_count; i++)
        send_event(stream->watches[i].subscription, &event);
    if (stream->crowd)
        tell_crowd(self, stream, NULL, &event);
}

const filterd_bytes *pubsub_frame(const hub_update *update)
{
    filterd_bytes *frame = update->frame;
    if (!frame->size) {
        frame->failed = false;
        filterd_bytes_append(frame, PUBSUB_FRAME_HEAD, sizeof PUBSUB_FRAME_HEAD - 1);
        rpc_template_encode(update->form, update->stream, update->stream_size, update->estimate,
                            frame);
    }
    return frame;
}

void pubsub_pack_event(const pubsub_event *event, filterd_bytes *out)
{
    static const char *const names[] = {"alarm", "reset", "expired", "model"};
    static const size_t keys[] = {6, 4, 4, 5};
    pack_map(out, keys[event->kind]);
    pack_key_text(out, "event", names[event->kind]);
    pack_key_int(out, "t", event->t);
    if (event->kind == PUBSUB_MODEL) {
        pack_key_text(out, "name", event->model->name);
        pack_key_text(out, "hash", event->model->serving ? event->model->info->hash : NULL);
        pack_key_text(out, "error", event->model->error);
        return;
    }
    pack_key_text(out, "stream", event->stream);
    pack_key_uint(out, "seq", event->seq);
    if (event->kind == PUBSUB_ALARM) {
        pack_key_text(out, "alarm", event->alarm);
        pack_key_bool(out, "on", event->on);
    }
}
