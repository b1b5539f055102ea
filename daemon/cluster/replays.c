#include "daemon/cluster/replays.h"

#include <inttypes.h>
#include <utlist.h>

#include "daemon/cluster/gateway/cursors.h"
#include "daemon/cluster/gateway/delivery.h"
#include "daemon/cluster/partition/checkpoints.h"
#include "daemon/cluster/partition/rereader.h"
#include "daemon/hub/spool.h"

/* So many run at once, each with its own copy of one partition's matching streams; the rest wait.
 * One whose subscriber has taken nothing for a while gives its copy up, and waits too. */
#define MAX_RUNNING 16
#define STALLED_MS 1000
#define MOST_SPOOLED (256 << 10) /* bytes, and the rest of a batch */
#define RETRY_MS 500

#define LOSS "JetStream has lost some ticks, and the replay goes on without them"

typedef struct replay {
    jetstream_task task; /* first, so that it can be cast back. It reads the cursor */
    cluster_replays *all;

    /* It is for one of these two. The first is NULL once it has ended. */
    pubsub_subscription *subscription;
    backend_span *span;
    pubsub_subscription *live; /* passes on what comes of the partitions that are done */

    enum {
        AWAITING_CALL, /* which frees it if it has ended */
        TO_READ_CURSOR,
        QUEUED,
        RUNNING
    } stage;
    bool ended, gone;           /* the latter: the history no longer reaches the cursor */
    rpc_code code;              /* how a span ended; the cause is the task's error */
    uint64_t retry_at, give_up; /* reading the cursor */
    uint64_t stalls;            /* when, unless its subscriber takes more */
    cluster_range left;         /* the partitions; those before it are live */
    rereader *reader;           /* of the first */
    spool estimates;
    struct replay *prev, *next;

    /* For each partition, the position after which estimates are sent. Without a cursor it is that
     * of the request, which is where a span ends. */
    uint64_t cursor, positions[];
} replay;

struct cluster_replays {
    cluster *node;
    replay *list;
    size_t running; /* as counted at the start of this turn, and those let in since */
};

static const pubsub_subscriber *subscriber_of(const replay *self)
{
    return pubsub_subscriber_of(self->subscription);
}

static void dispose(void *context)
{
    replay *self = context;
    if (self->span)
        self->span->done(self->span->listener.context, self->code,
                         self->code ? self->task.error.message : NULL);
    spool_free(&self->estimates);
    free(self);
}

static void end(void *context)
{
    replay *self = context;
    DL_DELETE(self->all->list, self);
    if (self->live)
        pubsub_unsubscribe(hub_pubsub(self->all->node->host->hub), self->live);
    self->ended = true;
    if (self->reader)
        rereader_free(self->reader, dispose, self);
    else if (self->stage != AWAITING_CALL)
        dispose(self);
}

/* A subscription stays held, and so silent, until its owner ends it. */
static void fail(replay *self, rpc_code code, const char *cause)
{
    if (self->span) {
        self->code = rpc_fail(&self->task.error, code, "%s", cause);
    } else {
        subscriber_of(self)->failed(subscriber_of(self)->context, cause);
        pubsub_hold(self->subscription, NULL, NULL);
    }
    end(self);
}

static bool is_done(const replay *self, const char *stream)
{
    return cluster_partition_of(self->all->node, stream, strlen(stream)) < self->left.first;
}

static void on_live_estimate(void *context, const hub_update *update)
{
    const replay *self = context;
    if (is_done(self, update->stream))
        subscriber_of(self)->estimate(subscriber_of(self)->context, update);
}

static void on_live_event(void *context, const pubsub_event *event)
{
    const replay *self = context;
    if (!event->stream || is_done(self, event->stream))
        subscriber_of(self)->event(subscriber_of(self)->context, event);
}

static void on_estimate(void *estimates, const char *stream, const filterd_model *model,
                        const filterd_estimate *estimate)
{
    spool_add(estimates, stream, model, estimate);
}

static bool is_full(void *estimates)
{
    return spool_bytes(estimates) > MOST_SPOOLED;
}

/* It makes sure of every partition, so that a cursor fails at once. */
static bool read_cursor(jetstream_task *task)
{
    replay *self = (replay *)task;
    bool ok = cursors_read(&task->store, self->cursor, self->positions, &self->gone, &task->error);
    for (size_t i = self->left.first; ok && i < self->left.end; i++)
        ok = checkpoints_get_base(&task->store, i, self->positions[i], INT64_MAX, NULL, &self->gone,
                                  &task->error);
    return ok;
}

static void on_cursor_read(jetstream_task *task)
{
    replay *self = (replay *)task;
    self->stage = task->ok ? QUEUED : TO_READ_CURSOR;
    if (self->ended)
        dispose(self);
    else if (!task->ok && (self->gone || cluster_now(self->all->node) > self->give_up))
        fail(self, RPC_STORAGE, task->error.message);
}

/* From here on the daemon's own positions and cursors are past those of the one that was given. */
static void on_synced(void *context, rpc_code code, const char *cause, uint64_t present)
{
    replay *self = context;
    if (self->ended) {
        dispose(self);
        return;
    }
    cluster *node = self->all->node;
    self->stage = self->cursor ? TO_READ_CURSOR : QUEUED;
    self->give_up = cluster_now(node) + CLUSTER_PATIENCE_MS;
    memcpy(self->positions, delivery_positions(node->delivery),
           node->store.partitions * sizeof *self->positions);
    filterd_error error;
    if (code) {
        fail(self, code, cause);
    } else if (cursors_position(self->cursor) >= cursors_position(present)) {
        filterd_error_set(&error, 0, "cursor %" PRIu64 " is past the cluster's last", self->cursor);
        fail(self, RPC_STORAGE, error.message);
    }
}

static rereader *new_reader(replay *self)
{
    cluster *node = self->all->node;
    rereader_options options = {self->left.first, .position = self->positions[self->left.first],
                                .since = self->cursor ? INT64_MAX : INT64_MIN};
    if (self->span) {
        options.pattern = self->span->pattern;
        options.listener = self->span->listener;
        /* No tick is dated more than max_ahead after it arrived. */
        if (self->span->from > node->host->config->max_ahead)
            options.since = self->span->from - node->host->config->max_ahead - 1;
    } else {
        options.pattern = subscriber_of(self)->pattern;
        options.listener = (stream_listener){.estimate = on_estimate, .context = &self->estimates};
        options.is_full = is_full;
    }
    return rereader_new(node, &options);
}

/* True if the subscriber has had all that was waiting. */
static bool send_estimates(replay *self)
{
    if (!spool_bytes(&self->estimates) || spool_send(&self->estimates, subscriber_of(self), false))
        self->stalls = cluster_now(self->all->node) + STALLED_MS;
    return !spool_bytes(&self->estimates);
}

/* These return whether it can go on at once. If not, it may have ended. */

static bool next_partition(replay *self)
{
    rereader_free(self->reader, NULL, NULL);
    self->reader = NULL;
    if (++self->left.first < self->left.end)
        return true;
    if (self->subscription)
        pubsub_release(self->subscription);
    end(self);
    return false;
}

static bool read_on(replay *self)
{
    const uint64_t *targets =
        self->span ? self->positions : delivery_positions(self->all->node->delivery);
    self->reader = self->reader ? self->reader : new_reader(self);
    filterd_error error;
    switch (rereader_step(self->reader, targets[self->left.first], !self->span, &error)) {
    case REREADER_ARRIVED:
        if (self->subscription && delivery_is_within_report(self->all->node->delivery))
            return false;
        if (self->span)
            self->span->seen = rereader_seen(self->reader);
        return next_partition(self);
    case REREADER_FAILED:
        fail(self, RPC_STORAGE, error.message);
        return false;
    case REREADER_LOSS:
        if (self->span)
            self->span->missing(self->span->listener.context, rereader_time(self->reader),
                                INT64_MAX, LOSS);
        else
            subscriber_of(self)->failed(subscriber_of(self)->context, LOSS);
        return true;
    case REREADER_MOVED:
        return true;
    default:
        return false;
    }
}

static bool step(replay *self)
{
    cluster *node = self->all->node;
    if (self->stage == TO_READ_CURSOR && cluster_now(node) >= self->retry_at) {
        self->stage = AWAITING_CALL;
        self->retry_at = cluster_now(node) + RETRY_MS; /* NATS may be electing a leader */
        self->task = (jetstream_task){.run = read_cursor, .done = on_cursor_read};
        jetstream_start_task(&node->store, node->client, &self->task);
    }
    if (self->stage < QUEUED || (self->reader && rereader_is_busy(self->reader)))
        return false;
    if (self->estimates.entries.failed || (self->span && self->span->cancelled)) {
        fail(self, RPC_MEMORY, self->span ? "it was cancelled" : "out of memory");
        return false;
    }
    if (!send_estimates(self)) {
        if (cluster_now(node) > self->stalls) {
            rereader_rest(self->reader);
            self->stage = QUEUED;
        }
        return false;
    }
    if (self->stage == QUEUED && self->all->running < MAX_RUNNING) {
        self->all->running++;
        self->stage = RUNNING;
    }
    return self->stage == RUNNING && read_on(self);
}

bool cluster_replays_turn(cluster_replays *self)
{
    int64_t deadline = self->list ? clock_steady() + SERVER_SLICE : 0;
    self->running = 0;
    for (const replay *at = self->list; at; at = at->next)
        self->running += at->stage == RUNNING;
    for (replay *at = self->list, *next; at; at = next) {
        next = at->next;
        while (step(at)) {
            if (clock_steady() > deadline) {
                DL_DELETE(self->list, at); /* the others go first next time */
                DL_APPEND(self->list, at);
                return true;
            }
        }
    }
    return false;
}

static replay *add(cluster_replays *self, const char *pattern)
{
    replay *added = memory_new(1, sizeof *added + self->node->store.partitions * sizeof(uint64_t));
    added->all = self;
    added->left = cluster_partitions_of(self->node, pattern);
    DL_APPEND(self->list, added);
    return added;
}

void cluster_replays_begin(cluster_replays *self, pubsub_subscription *subscription, uint64_t from)
{
    const char *pattern = pubsub_subscriber_of(subscription)->pattern;
    replay *added = add(self, pattern);
    added->subscription = subscription;
    added->cursor = from;
    added->live = pubsub_subscribe(hub_pubsub(self->node->host->hub),
                                   &(pubsub_subscriber){.pattern = pattern,
                                                        .uncounted = true,
                                                        .context = added,
                                                        .estimate = on_live_estimate,
                                                        .event = on_live_event},
                                   NULL);
    pubsub_hold(subscription, end, added);
    cursors_sync(self->node->cursors, on_synced, added);
}

void cluster_replays_read(cluster_replays *self, backend_span *span)
{
    replay *added = add(self, span->pattern);
    added->span = span;
    cursors_sync(self->node->cursors, on_synced, added);
}

size_t cluster_replays_count(const cluster_replays *self)
{
    size_t count;
    const replay *at;
    DL_COUNT(self->list, at, count);
    return count;
}

cluster_replays *cluster_replays_new(cluster *node)
{
    cluster_replays *self = memory_new(1, sizeof *self);
    self->node = node;
    return self;
}

void cluster_replays_free(cluster_replays *self)
{
    for (replay *at = self->list, *next; at; at = next) {
        next = at->next;
        fail(at, RPC_UNAVAILABLE, "the daemon is stopping");
    }
    free(self);
}
