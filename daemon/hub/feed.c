#include "daemon/hub/feed.h"

#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/base/clock.h"
#include "daemon/base/log.h"
#include "proto/rpc/names.h"
#include "proto/rpc/pack.h"

#define MAX_SIMPLE 8 /* subscriptions: trying so many costs about as much as finding a stream */

/* Streams point to it, and let go at their next tick: it is freed once it has ended and the last
 * of them has. So neither subscribing nor unsubscribing walks the streams. */
struct feed_subscription {
    feed_subscriber subscriber;
    uint64_t serial;
    size_t references, literal; /* the latter: bytes of the pattern before any wildcard */
    bool live, ended;
    void (*cancel)(void *context);
    void *cancel_context;
    feed_subscription *prev, *next;
};

/* A subscription that matches a stream. */
typedef struct feed_watch {
    feed_subscription *subscription;
    int64_t due; /* with `every`: when it may have the next estimate */
    bool owed;   /* an estimate was held back */
} feed_watch;

struct feed {
    stats *stats;
    feed_subscription *subscriptions; /* by rising serial */
    uint64_t serial;
    hub_stream *owing; /* streams with a watch that is owed */
    filterd_bytes frame;
};

feed *feed_new(stats *counters)
{
    feed *self = memory_new(1, sizeof *self);
    self->stats = counters;
    return self;
}

void feed_free(feed *self)
{
    filterd_bytes_free(&self->frame);
    free(self);
}

feed_subscription *feed_subscribe(feed *self, const feed_subscriber *subscriber,
                                  filterd_error *error)
{
    if (!names_check_pattern(subscriber->pattern, strlen(subscriber->pattern), error))
        return NULL;
    feed_subscription *subscription = memory_new(1, sizeof *subscription);
    *subscription = (feed_subscription){.subscriber = *subscriber,
                                        .serial = ++self->serial,
                                        .references = 1,
                                        .literal = strcspn(subscriber->pattern, "*>"),
                                        .live = true};
    subscription->subscriber.pattern = memory_strdup(subscriber->pattern);
    DL_APPEND(self->subscriptions, subscription);
    self->stats->subscriptions += !subscriber->uncounted;
    return subscription;
}

static void let_go(feed_subscription *subscription)
{
    if (--subscription->references == 0) {
        free((char *)subscription->subscriber.pattern);
        free(subscription);
    }
}

void feed_unsubscribe(feed *self, feed_subscription *subscription)
{
    if (subscription->cancel)
        subscription->cancel(subscription->cancel_context);
    subscription->live = false;
    subscription->ended = true;
    DL_DELETE(self->subscriptions, subscription);
    self->stats->subscriptions -= !subscription->subscriber.uncounted;
    let_go(subscription);
}

const feed_subscriber *feed_subscriber_of(const feed_subscription *subscription)
{
    return &subscription->subscriber;
}

void feed_hold(feed_subscription *subscription, void (*cancel)(void *context), void *context)
{
    subscription->live = false;
    subscription->cancel = cancel;
    subscription->cancel_context = context;
}

void feed_release(feed_subscription *subscription)
{
    subscription->live = true;
    subscription->cancel = NULL;
}

bool feed_is_live(const feed_subscription *subscription)
{
    return subscription->live;
}

uint64_t feed_serial(const feed *self)
{
    return self->serial;
}

void feed_each(const feed *self, void (*visit)(void *context, const feed_subscriber *subscriber),
               void *context)
{
    for (const feed_subscription *at = self->subscriptions; at; at = at->next)
        visit(context, &at->subscriber);
}

void feed_refresh(feed *self)
{
    self->serial++;
}

static inline bool matches(const feed_subscription *subscription, const char *name, size_t size)
{
    const char *pattern = subscription->subscriber.pattern;
    size_t literal = subscription->literal;
    return size >= literal && names_equal(pattern, name, literal) &&
           names_match(pattern + literal, name + literal);
}

static void drop_ended(hub_stream *stream)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < stream->watch_count; i++) {
        if (stream->watches[i].subscription->ended)
            let_go(stream->watches[i].subscription);
        else
            stream->watches[kept++] = stream->watches[i];
    }
    stream->watch_count = kept;
    stream->sole = NULL;
}

static void add_watch(hub_stream *stream, feed_subscription *subscription)
{
    feed_watch *watches = reallocarray(stream->watches, stream->watch_count + 1, sizeof *watches);
    if (!watches) {
        log_limited("%s: out of memory; a subscriber does not get this stream", stream->name);
        return;
    }
    watches[stream->watch_count++] = (feed_watch){.subscription = subscription};
    stream->watches = watches;
    subscription->references++;
}

/* Tries the subscriptions that are newer than the stream's last look. */
static void match(feed *self, hub_stream *stream)
{
    drop_ended(stream);
    feed_subscription *first = NULL, *head = self->subscriptions;
    for (feed_subscription *at = head ? head->prev : NULL;
         at && first != head && at->serial > stream->matched; at = at->prev)
        first = at;
    for (feed_subscription *at = first; at; at = at->next)
        if (matches(at, stream->name, stream->name_size))
            add_watch(stream, at);
    stream->matched = self->serial;
    stream->fresh = true;
    stream->quiet_until = 0;
}

static void send_throttled(feed_watch *watch, const hub_update *update, int64_t now)
{
    const feed_subscriber *subscriber = &watch->subscription->subscriber;
    subscriber->estimate(subscriber->context, update);
    watch->owed = false;
    if (__builtin_add_overflow(now, subscriber->every, &watch->due))
        watch->due = INT64_MAX;
}

static void hold_back(feed *self, hub_stream *stream, feed_watch *watch)
{
    watch->owed = true;
    if (!stream->owing_prev)
        DL_APPEND2(self->owing, stream, owing_prev, owing_next);
}

__attribute__((noinline)) static void publish_to_watches(feed *self, hub_stream *stream,
                                                         const hub_update *update, int64_t now)
{
    if (stream->matched != self->serial)
        match(self, stream);
    hub_update first;
    if (stream->fresh) {
        stream->fresh = false;
        first = *update;
        first.fresh = true;
        update = &first;
    }
    if (now < stream->quiet_until && !update->estimate->flags)
        return;
    int64_t quiet_until = INT64_MAX;
    bool ended = false;
    for (feed_watch *watch = stream->watches, *end = watch ? watch + stream->watch_count : NULL;
         watch != end; watch++) {
        feed_subscription *subscription = watch->subscription;
        const feed_subscriber *subscriber = &subscription->subscriber;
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
        drop_ended(stream);
}

/* Most streams have one subscriber, and their watches then need not be fetched. */
const feed_subscriber *feed_publish(feed *self, hub_stream *stream, const hub_update *update,
                                    int64_t now)
{
    const feed_subscription *sole = stream->sole;
    if (!sole || !sole->live || stream->matched != self->serial) {
        publish_to_watches(self, stream, update, now);
        return NULL;
    }
    sole->subscriber.estimate(sole->subscriber.context, update);
    return &sole->subscriber;
}

bool feed_is_simple(const feed *self)
{
    size_t count = 0;
    for (const feed_subscription *at = self->subscriptions; at; at = at->next)
        if (at->subscriber.every || ++count > MAX_SIMPLE)
            return false;
    return true;
}

const feed_subscriber *feed_publish_by_name(const feed *self, hub_update *update)
{
    const feed_subscriber *takers[MAX_SIMPLE];
    size_t count = 0;
    for (const feed_subscription *at = self->subscriptions; at; at = at->next)
        if (at->live && at->subscriber.estimate && matches(at, update->stream, update->stream_size))
            takers[count++] = &at->subscriber;
    update->sole = count == 1;
    for (size_t i = 0; i < count; i++)
        takers[i]->estimate(takers[i]->context, update);
    return count == 1 ? takers[0] : NULL;
}

static void stop_owing(feed *self, hub_stream *stream)
{
    if (stream->owing_prev)
        DL_DELETE2(self->owing, stream, owing_prev, owing_next);
    stream->owing_prev = NULL;
}

static void pay(feed *self, hub_stream *stream, int64_t now)
{
    filterd_estimate last;
    bool owing = false;
    bool known = filterd_stream_last(stream->state, &last) &&
                 !strcmp(filterd_stream_last_hash(stream->state), stream->model->info->hash);
    self->frame.size = 0;
    hub_update update = {.stream = stream->name,
                         .stream_size = stream->name_size,
                         .model = stream->model->model,
                         .form = stream->model->form,
                         .estimate = &last,
                         .frame = &self->frame};
    for (uint32_t i = 0; i < stream->watch_count; i++) {
        feed_watch *watch = &stream->watches[i];
        watch->owed = watch->owed && known && watch->subscription->live;
        if (watch->owed && now >= watch->due)
            send_throttled(watch, &update, now);
        stream->quiet_until = watch->owed ? stream->quiet_until : 0;
        owing |= watch->owed;
    }
    if (!owing)
        stop_owing(self, stream);
}

void feed_catch_up(feed *self)
{
    int64_t now = clock_steady();
    for (hub_stream *stream = self->owing, *next; stream; stream = next) {
        next = stream->owing_next;
        if (now >= stream->quiet_until || stream->quiet_until == INT64_MAX)
            pay(self, stream, now);
    }
}

void feed_forget(feed *self, hub_stream *stream)
{
    stop_owing(self, stream);
    for (uint32_t i = 0; i < stream->watch_count; i++)
        let_go(stream->watches[i].subscription);
    free(stream->watches);
}

static void send_event(const feed_subscription *subscription, const feed_event *event)
{
    if (subscription->live && subscription->subscriber.event)
        subscription->subscriber.event(subscription->subscriber.context, event);
}

void feed_announce(feed *self, hub_stream *stream, const feed_event *event)
{
    if (!stream) {
        for (const feed_subscription *at = self->subscriptions; at; at = at->next)
            send_event(at, event);
        return;
    }
    if (stream->matched != self->serial)
        match(self, stream);
    for (uint32_t i = 0; i < stream->watch_count; i++)
        send_event(stream->watches[i].subscription, event);
}

const filterd_bytes *feed_frame(const hub_update *update)
{
    filterd_bytes *frame = update->frame;
    if (!frame->size) {
        frame->failed = false;
        filterd_bytes_append(frame, FEED_FRAME_HEAD, sizeof FEED_FRAME_HEAD - 1);
        rpc_template_encode(update->form, update->stream, update->stream_size, update->estimate,
                            frame);
    }
    return frame;
}

void feed_pack_event(const feed_event *event, filterd_bytes *out)
{
    static const char *const names[] = {"alarm", "reset", "expired", "model"};
    static const size_t keys[] = {6, 4, 4, 5};
    pack_map(out, keys[event->kind]);
    pack_key_text(out, "event", names[event->kind]);
    pack_key_int(out, "t", event->t);
    if (event->kind == FEED_MODEL) {
        pack_key_text(out, "name", event->model->name);
        pack_key_text(out, "hash", event->model->serving ? event->model->info->hash : NULL);
        pack_key_text(out, "error", event->model->error);
        return;
    }
    pack_key_text(out, "stream", event->stream);
    pack_key_uint(out, "seq", event->seq);
    if (event->kind == FEED_ALARM) {
        pack_key_text(out, "alarm", event->alarm);
        pack_key_bool(out, "on", event->on);
    }
}
