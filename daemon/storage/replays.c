/* A worker recomputes the estimates from the data directory, a few blocks
 * at a time and no faster than the subscriber reads them.
 *
 * When it has reached the end of what is written, the loop marks the journal's position and starts
 * to keep the live estimates from there on. The worker goes on to that mark, the kept ones follow,
 * and when none is left the subscription is live.
 *
 * A replay has its own copy of the streams that it follows, so only a few run at a time and the
 * rest wait. One whose subscriber stops reading gives up its place and its copy, and later starts
 * again from where it was. */
#include "daemon/storage/replays.h"

#include <inttypes.h>
#include <utlist.h>

#include "daemon/base/log.h"
#include "daemon/hub/spool.h"
#include "proto/journal/history.h"
#include "proto/rpc/names.h"

#define MOST_RUNNING 3            /* leaves a thread of libuv's pool to others */
#define PATIENCE_MS 5000          /* with a subscriber that reads nothing */
#define PATIENCE_IF_WANTED_MS 250 /* the same, while another replay waits for its place */
#define BATCH_BYTES (256 << 10)   /* of estimates, or of journal, in one turn of the worker */
#define MAX_KEPT_BYTES (16 << 20) /* of live estimates; past it, the join is tried again later */
#define MAX_WAIT_MS 64            /* between looks at a full subscriber; the wait doubles to this */

typedef struct replay {
    replay_set *owner;
    pubsub_subscription *subscription; /* NULL once it has ended */
    uv_timer_t timer;
    uint64_t wait_ms, progressed_ms; /* the latter, when the subscriber last took something */
    bool running, wants_place;
    struct replay *prev, *next;

    pubsub_subscription *live; /* while joining: fills `kept` from position `mark` on */
    spool kept;
    bool sending_kept, overflowed;

    /* The worker's, while `working`. */
    bool working;
    uv_work_t work;
    char *pattern;
    uint64_t from, mark;
    uint64_t made, sent; /* estimates after `from`: by this history, and to the subscriber */
    journal_history *history;
    spool replayed;
    journal_status status;
    filterd_error error;
} replay;

static void close_history(uv_work_t *work)
{
    journal_history_close(work->data);
}

static void free_work(uv_work_t *work, int status)
{
    (void)status;
    free(work);
}

/* Freeing many streams takes long, so a worker does it. */
static void give_up_place(replay *self)
{
    if (self->history) {
        uv_work_t *work = memory_new(1, sizeof *work);
        work->data = self->history;
        uv_queue_work(self->owner->host->loop, work, close_history, free_work);
    }
    self->history = NULL;
    spool_free(&self->replayed);
    self->owner->running -= self->running;
    self->running = false;
}

static void on_closed(uv_handle_t *timer)
{
    replay *self = timer->data;
    free(self->pattern);
    free(self);
}

static void release(replay *self)
{
    give_up_place(self);
    uv_close((uv_handle_t *)&self->timer, on_closed);
}

static void stop_keeping(replay *self)
{
    if (self->live)
        pubsub_unsubscribe(hub_pubsub(self->owner->host->hub), self->live);
    self->live = NULL;
    self->overflowed = false;
    spool_free(&self->kept);
}

static void end(void *context)
{
    replay *self = context;
    self->subscription = NULL;
    stop_keeping(self);
    DL_DELETE(self->owner->first, self);
    uv_timer_stop(&self->timer);
    if (!self->working)
        release(self);
}

/* The subscription stays held, and so silent, until its owner ends it. */
static void fail(replay *self, const char *cause)
{
    pubsub_subscription *subscription = self->subscription;
    const pubsub_subscriber *subscriber = pubsub_subscriber_of(subscription);
    pubsub_hold(subscription, NULL, NULL);
    end(self);
    subscriber->failed(subscriber->context, cause);
}

static bool wants(void *context, const char *name)
{
    return names_match(((const replay *)context)->pattern, name);
}

static void on_replayed(void *context, const char *name, const filterd_model *model,
                        const filterd_estimate *estimate)
{
    replay *self = context;
    if (self->made++ >= self->sent)
        spool_add(&self->replayed, name, model, estimate);
}

static void on_notice(void *context, const char *message)
{
    (void)context;
    log_warning("storage: in a replay: %s", message);
}

static void work(uv_work_t *request)
{
    replay *self = request->data;
    if (!self->history) {
        journal_history_options options = {.dir = self->owner->host->config->data,
                                           .only =
                                               strpbrk(self->pattern, "*>") ? NULL : self->pattern,
                                           .from = self->from,
                                           .listener = {wants, on_replayed, .context = self},
                                           .notice = on_notice};
        self->history = journal_history_open(&options, &self->error);
        self->made = 0;
        self->from = self->history ? self->history->from : self->from;
    }
    self->status = self->history ? JOURNAL_OK : JOURNAL_FAILED;
    if (!self->history)
        return;
    const journal_reader *reader = &self->history->reader;
    uint64_t stop = reader->position + BATCH_BYTES;
    while (self->status == JOURNAL_OK && reader->position < stop && reader->position < self->mark &&
           spool_bytes(&self->replayed) < BATCH_BYTES)
        self->status = journal_history_step(self->history, &self->error);
    if (self->replayed.entries.failed) {
        self->status = JOURNAL_FAILED;
        filterd_error_set(&self->error, 0, "out of memory");
    }
}

static void on_live(void *context, const hub_update *update)
{
    replay *self = context;
    if (self->overflowed && !self->sending_kept)
        return;
    spool_add(&self->kept, update->stream, update->model, update->estimate);
    self->overflowed = self->kept.entries.size > MAX_KEPT_BYTES || self->kept.entries.failed;
    /* Past the mark there is no way back to the journal. From here a slow subscriber loses
     * estimates, and is told so, as it would be if it were live. */
    if (self->overflowed && self->sending_kept)
        spool_send(&self->kept, pubsub_subscriber_of(self->subscription), true);
}

static void start_keeping(replay *self)
{
    hub *served = self->owner->host->hub;
    hub_flush(served);
    self->mark = recorder_seal(self->owner->journal);
    pubsub_subscriber keeper = {.pattern = self->pattern, .context = self, .estimate = on_live};
    self->live = pubsub_subscribe(hub_pubsub(served), &keeper, &self->error);
}

static void on_timer(uv_timer_t *timer);
static void after_work(uv_work_t *request, int status);

static void look_again(replay *self, bool progressed)
{
    self->wait_ms = progressed ? 1 : self->wait_ms < MAX_WAIT_MS ? 2 * self->wait_ms : MAX_WAIT_MS;
    uv_timer_start(&self->timer, on_timer, self->wait_ms, 0);
}

static void join(replay *self)
{
    self->sending_kept = true;
    give_up_place(self);
    hub_flush(self->owner->host->hub);
    bool progressed = spool_send(&self->kept, pubsub_subscriber_of(self->subscription), false);
    if (spool_bytes(&self->kept)) {
        look_again(self, progressed);
        return;
    }
    pubsub_subscription *subscription = self->subscription;
    end(self);
    pubsub_release(subscription);
}

/* Places go in order of arrival, to those whose subscribers are reading. */
static bool take_place(replay *self, const pubsub_subscriber *subscriber)
{
    self->wants_place = subscriber->has_room(subscriber->context);
    size_t ahead = self->owner->running;
    for (const replay *at = self->owner->first; at != self; at = at->next)
        ahead += at->wants_place;
    if (!self->wants_place || ahead >= MOST_RUNNING)
        return false;
    self->wants_place = false;
    self->running = true;
    self->owner->running++;
    return true;
}

static void wait_for_subscriber(replay *self)
{
    bool wanted = false;
    for (const replay *at = self->owner->first; at; at = at->next)
        wanted |= at->wants_place;
    if (uv_now(self->timer.loop) - self->progressed_ms <
        (wanted ? PATIENCE_IF_WANTED_MS : PATIENCE_MS))
        return;
    give_up_place(self);
    stop_keeping(self);
    self->mark = UINT64_MAX;
    self->status = JOURNAL_OK;
    DL_DELETE(self->owner->first, self);
    DL_APPEND(self->owner->first, self);
}

static void proceed(replay *self)
{
    const pubsub_subscriber *subscriber = pubsub_subscriber_of(self->subscription);
    if (self->sending_kept) {
        join(self);
        return;
    }
    if (!self->running && !take_place(self, subscriber)) {
        look_again(self, false);
        return;
    }
    size_t progressed = spool_send(&self->replayed, subscriber, false);
    self->sent += progressed;
    if (progressed || !spool_bytes(&self->replayed))
        self->progressed_ms = uv_now(self->timer.loop);
    if (spool_bytes(&self->replayed)) {
        wait_for_subscriber(self);
        look_again(self, progressed);
        return;
    }
    uint64_t position = self->history ? self->history->reader.position : 0;
    if (position > self->from && self->made >= self->sent) {
        self->from = position;
        self->made = self->sent = 0;
    }
    if (self->status == JOURNAL_DAMAGED || self->status == JOURNAL_FAILED) {
        fail(self, self->history && position < retention_status_of(self->owner->retention).oldest
                       ? "the replay fell so far behind that its part of the journal was deleted"
                       : self->error.message);
        return;
    }
    if (self->overflowed && !self->sending_kept) {
        stop_keeping(self);
        self->mark = UINT64_MAX;
    }
    bool at_end = self->status == JOURNAL_END;
    self->status = JOURNAL_OK;
    if (at_end && !self->live)
        start_keeping(self);
    if (position >= self->mark) {
        join(self);
    } else if (at_end) {
        look_again(self, progressed); /* the writer has yet to catch up */
    } else {
        self->working = true;
        uv_queue_work(self->owner->host->loop, &self->work, work, after_work);
    }
}

static void on_timer(uv_timer_t *timer)
{
    proceed(timer->data);
}

static void after_work(uv_work_t *request, int status)
{
    replay *self = request->data;
    (void)status;
    self->working = false;
    if (self->subscription)
        proceed(self);
    else
        release(self);
}

rpc_code replays_begin(replay_set *all, pubsub_subscription *subscription, uint64_t cursor,
                       filterd_error *error)
{
    uint64_t last = recorder_seal(all->journal);
    if (cursor > last)
        return rpc_fail(error, RPC_BAD_PARAMS,
                        "cursor %" PRIu64 " is past the journal's end, which is at %" PRIu64,
                        cursor, last);
    if (cursor && cursor < retention_status_of(all->retention).oldest)
        return rpc_fail(error, RPC_BAD_PARAMS,
                        "the journal no longer reaches back to cursor %" PRIu64
                        "; cursor 0 starts at the oldest tick that is kept",
                        cursor);
    if (cursor == last)
        return RPC_OK; /* nothing to replay, so it is live at once */
    replay *self = memory_new(1, sizeof *self);
    self->owner = all;
    self->subscription = subscription;
    self->pattern = memory_strdup(pubsub_subscriber_of(subscription)->pattern);
    self->from = cursor;
    self->mark = UINT64_MAX;
    uv_timer_init(all->host->loop, &self->timer);
    self->timer.data = self->work.data = self;
    DL_APPEND(all->first, self);
    pubsub_hold(subscription, end, self);
    look_again(self, true);
    return RPC_OK;
}

void replays_end_all(replay_set *all)
{
    while (all->first)
        fail(all->first, "the daemon is stopping");
}

size_t replays_count(const replay_set *all)
{
    size_t count;
    const replay *at;
    DL_COUNT(all->first, at, count);
    return count;
}
