/* `subscribe` with `from`. A worker recomputes the estimates from the data directory, a few blocks
 * at a time and no faster than the subscriber reads them.
 *
 * When it has reached the end of what is written, the loop marks the journal's position and starts
 * to keep the live estimates from there on. The worker goes on to that mark, the kept ones follow,
 * and when none is left the subscription is live. */
#include <inttypes.h>
#include <stdlib.h>
#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/base/log.h"
#include "daemon/hub/spool.h"
#include "daemon/storage/internal.h"
#include "proto/journal/history.h"
#include "proto/rpc/names.h"

#define MAX_REPLAYS 16            /* each has its own copy of the streams that it follows */
#define BATCH_BYTES (256 << 10)   /* of estimates, or of journal, in one turn of the worker */
#define MAX_KEPT_BYTES (16 << 20) /* of live estimates; past it, the join is tried again later */
#define MAX_WAIT_MS 64            /* between looks at a full subscriber; the wait doubles to this */

typedef struct storage_replay {
    storage *owner;
    pubsub_subscription *subscription; /* NULL once it has ended */
    uv_timer_t timer;
    uint64_t wait_ms;
    struct storage_replay *prev, *next;

    pubsub_subscription *live; /* while joining: fills `kept` from position `mark` on */
    spool kept;
    bool sending_kept, overflowed;

    /* The worker's, while `working`. */
    bool working;
    uv_work_t work;
    char *pattern;
    uint64_t from, mark;
    journal_history *history;
    spool replayed;
    journal_status status;
    filterd_error error;
} storage_replay;

static void on_closed(uv_handle_t *timer)
{
    storage_replay *self = timer->data;
    journal_history_close(self->history);
    spool_free(&self->replayed);
    spool_free(&self->kept);
    free(self->pattern);
    storage_release(self->owner);
    free(self);
}

static void stop_keeping(storage_replay *self)
{
    if (self->live)
        pubsub_unsubscribe(hub_pubsub(self->owner->host->hub), self->live);
    self->live = NULL;
    self->overflowed = false;
    spool_free(&self->kept);
}

static void end(void *context)
{
    storage_replay *self = context;
    self->subscription = NULL;
    stop_keeping(self);
    DL_DELETE(self->owner->replays, self);
    uv_timer_stop(&self->timer);
    if (!self->working)
        uv_close((uv_handle_t *)&self->timer, on_closed);
}

/* The subscription stays held, and so silent, until its owner ends it. */
static void fail(storage_replay *self, const char *cause)
{
    pubsub_subscription *subscription = self->subscription;
    const pubsub_subscriber *subscriber = pubsub_subscriber_of(subscription);
    pubsub_hold(subscription, NULL, NULL);
    end(self);
    subscriber->failed(subscriber->context, cause);
}

static bool wants(void *context, const char *name)
{
    return names_match(((const storage_replay *)context)->pattern, name);
}

static void on_replayed(void *context, const char *name, const filterd_model *model,
                        const filterd_estimate *estimate)
{
    spool_add(&((storage_replay *)context)->replayed, name, model, estimate);
}

static void on_notice(void *context, const char *message)
{
    (void)context;
    log_warning("storage: in a replay: %s", message);
}

static void work(uv_work_t *request)
{
    storage_replay *self = request->data;
    if (!self->history) {
        journal_history_options options = {.dir = self->owner->dir,
                                           .from = self->from,
                                           .listener = {wants, on_replayed, self},
                                           .notice = on_notice};
        self->history = journal_history_open(&options, &self->error);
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
    storage_replay *self = context;
    if (self->overflowed && !self->sending_kept)
        return;
    spool_add(&self->kept, update->stream, update->model, update->estimate);
    self->overflowed = self->kept.entries.size > MAX_KEPT_BYTES || self->kept.entries.failed;
    /* Past the mark there is no way back to the journal. From here a slow subscriber loses
     * estimates, and is told so, as it would be if it were live. */
    if (self->overflowed && self->sending_kept)
        spool_send(&self->kept, pubsub_subscriber_of(self->subscription), true);
}

static void start_keeping(storage_replay *self)
{
    hub *served = self->owner->host->hub;
    hub_flush(served);
    self->mark = storage_seal(self->owner);
    pubsub_subscriber keeper = {.pattern = self->pattern, .context = self, .estimate = on_live};
    self->live = pubsub_subscribe(hub_pubsub(served), &keeper, &self->error);
}

static void on_timer(uv_timer_t *timer);
static void after_work(uv_work_t *request, int status);

static void look_again(storage_replay *self, bool progressed)
{
    self->wait_ms = progressed ? 1 : self->wait_ms < MAX_WAIT_MS ? 2 * self->wait_ms : MAX_WAIT_MS;
    uv_timer_start(&self->timer, on_timer, self->wait_ms, 0);
}

static void join(storage_replay *self)
{
    self->sending_kept = true;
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

static void proceed(storage_replay *self)
{
    bool progressed = spool_send(&self->replayed, pubsub_subscriber_of(self->subscription), false);
    if (spool_bytes(&self->replayed)) {
        look_again(self, progressed);
        return;
    }
    uint64_t position = self->history ? self->history->reader.position : 0;
    if (self->status == JOURNAL_DAMAGED || self->status == JOURNAL_FAILED) {
        fail(self, self->history && position < self->owner->oldest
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
    storage_replay *self = request->data;
    (void)status;
    self->working = false;
    if (self->subscription)
        proceed(self);
    else
        uv_close((uv_handle_t *)&self->timer, on_closed);
}

rpc_code replays_begin(backend *store, pubsub_subscription *subscription, uint64_t cursor,
                       filterd_error *error)
{
    storage *owner = store->context;
    if (cursor > storage_seal(owner))
        return rpc_fail(error, RPC_BAD_PARAMS,
                        "cursor %" PRIu64 " is past the journal's end, which is at %" PRIu64,
                        cursor, owner->end);
    if (cursor && cursor < owner->oldest)
        return rpc_fail(error, RPC_BAD_PARAMS,
                        "the journal no longer reaches back to cursor %" PRIu64
                        "; cursor 0 starts at the oldest tick that is kept",
                        cursor);
    if (cursor == owner->end)
        return RPC_OK; /* nothing to replay, so it is live at once */
    if (replays_count(owner) >= MAX_REPLAYS)
        return rpc_fail(error, RPC_LIMIT, "%d replays are under way, which is the most at one time",
                        MAX_REPLAYS);
    storage_replay *self = memory_new(1, sizeof *self);
    self->owner = owner;
    self->subscription = subscription;
    self->pattern = memory_strdup(pubsub_subscriber_of(subscription)->pattern);
    self->from = cursor;
    self->mark = UINT64_MAX;
    uv_timer_init(owner->host->loop, &self->timer);
    self->timer.data = self->work.data = self;
    storage_hold(owner);
    DL_APPEND(owner->replays, self);
    pubsub_hold(subscription, end, self);
    look_again(self, true);
    return RPC_OK;
}

void replays_end_all(storage *self)
{
    while (self->replays)
        fail(self->replays, "the daemon is stopping");
}

size_t replays_count(const storage *self)
{
    size_t count;
    const storage_replay *replay;
    DL_COUNT(self->replays, replay, count);
    return count;
}
