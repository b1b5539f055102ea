#include "daemon/cluster/replays.h"

#include <inttypes.h>
#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/base/clock.h"
#include "daemon/base/log.h"
#include "daemon/cluster/gateway/cursors.h"
#include "daemon/cluster/gateway/delivery.h"
#include "daemon/cluster/partition/checkpoints.h"
#include "daemon/cluster/partition/snapshot.h"
#include "daemon/hub/spool.h"
#include "proto/cluster/log_batch.h"

/* So many run at once, each with its own copy of one partition's matching streams; the rest wait.
 * One whose subscriber has taken nothing for a while gives its copy up, and waits too. */
#define MAX_RUNNING 16
#define STALLED_MS 1000
#define TURN_TIME (DURATION_SECOND / 500)
#define RETRY_MS 500

#define FALLEN_BEHIND "the replay fell so far behind that its part of the log was deleted"

/* Which of a session's batches a replay has sent the estimates of. It goes by their numbers, since
 * a batch may lie elsewhere in another replica of the log. */
typedef struct {
    uint64_t session, batch; /* the last that was sent */
    uint64_t sent, read;     /* digests of the estimates up to it: as sent, and in this reading */
} progress;

typedef struct replay {
    jetstream_task task;               /* first, so that it can be cast back */
    cluster_replays *all;              /* NULL once the daemon has stopped */
    pubsub_subscription *subscription; /* NULL once it has ended */
    pubsub_subscription *live;         /* passes on what comes of the partitions that are done */
    enum {
        SYNCING, /* in these two a callback is due, so it is not freed when it ends */
        LOADING,
        WAITING,
        TO_LOAD,
        RUNNING
    } stage;
    uint64_t next_load, deadline; /* it fails if it makes no progress by the latter */
    uint64_t stalls;              /* when, unless its subscriber takes more */
    struct replay *prev, *next;

    partition_state *state;
    pubsub_subscription *listener; /* to `state` */
    consumer *log;                 /* NULL until `state` is restored */
    spool estimates;
    bool sending;           /* the estimates of the batch in hand go to the subscriber */
    uint64_t digest;        /* of those estimates, if the batch lies past `base` */
    filterd_bytes sessions; /* a `progress` for each */
    consumer_rereads rereads;

    /* The task owns the rest while the stage is LOADING. */
    uint64_t cursor;
    size_t partition;    /* the one in hand; earlier ones are live */
    filterd_bytes saved; /* its checkpoint */
    bool gone;           /* the load failed because the history no longer reaches that far */
    bool begun;          /* the partition has been loaded once, so its `from` is final */
    uint64_t base;       /* once begun: the latest position at which a new reading may begin */
    bool whole;          /* it runs all of the partition's streams, not only those that match */

    /* For each partition, the position after which estimates are sent. With cursor 0 it is at first
     * only an upper bound, and becomes that of the oldest checkpoint. */
    uint64_t from[];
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

static bool takes_all_that_is_kept(const replay *self)
{
    return !self->cursor && !self->begun;
}

static void renew_deadline(replay *self)
{
    self->deadline = cluster_now(self->all->node) + CLUSTER_PATIENCE_MS;
}

static void unload(replay *self)
{
    if (self->log)
        consumer_free(self->log);
    if (self->listener)
        pubsub_unsubscribe(hub_pubsub(self->state->hub), self->listener);
    if (self->state)
        state_free(self->state);
    self->log = NULL;
    self->listener = NULL;
    self->state = NULL;
}

static void dispose(replay *self)
{
    if (self->all)
        DL_DELETE(self->all->list, self);
    filterd_bytes_free(&self->saved);
    filterd_bytes_free(&self->sessions);
    free(self);
}

static void end(void *context)
{
    replay *self = context;
    unload(self);
    spool_free(&self->estimates);
    pubsub_unsubscribe(hub_pubsub(self->all->node->host->hub), self->live);
    self->subscription = NULL;
    if (self->stage > LOADING)
        dispose(self);
}

/* The subscription stays held, and so silent, until its owner ends it. */
static void fail(replay *self, const char *cause)
{
    const pubsub_subscriber *subscriber = subscriber_of(self);
    subscriber->failed(subscriber->context, cause);
    pubsub_hold(self->subscription, NULL, NULL);
    end(self);
}

static bool is_done(const replay *self, const char *stream)
{
    return cluster_partition_of(self->all->node, stream, strlen(stream)) < self->partition;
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

static void on_estimate(void *context, const hub_update *update)
{
    replay *self = context;
    const filterd_estimate *estimate = update->estimate;
    size_t size = filterd_model_describe(update->model)->width * sizeof(double);
    if (self->state->position > self->base)
        self->digest += wire_digest(estimate->values, size) * (2 * estimate->seq + 1);
    if (self->sending)
        spool_add(&self->estimates, update->stream, update->model, update->estimate);
}

/* The first load also makes sure of the other partitions, so that a cursor fails at once. */
static bool run_load(jetstream_task *task)
{
    replay *self = (replay *)task;
    const jetstream *store = &task->store;
    if (self->cursor && !self->partition && !self->begun) {
        if (!cursors_read(store, self->cursor, self->from, &self->gone, &task->error))
            return false;
        for (size_t i = 1; i < store->partitions; i++)
            if (!checkpoints_get_base(store, i, self->from[i], false, NULL, &self->gone,
                                      &task->error))
                return false;
    }
    self->saved.size = 0;
    return checkpoints_get_base(
        store, self->partition, self->begun ? self->base : self->from[self->partition],
        takes_all_that_is_kept(self), &self->saved, &self->gone, &task->error);
}

static void on_loaded(jetstream_task *task)
{
    replay *self = (replay *)task;
    if (!self->subscription) {
        dispose(self);
        return;
    }
    uint64_t now = cluster_now(self->all->node);
    self->stage = TO_LOAD;
    if (!task->ok && !self->gone && now < self->deadline) {
        self->next_load = now + RETRY_MS; /* NATS may be electing a leader */
        return;
    }
    if (!task->ok) {
        fail(self, self->gone && (self->partition || self->begun || !self->cursor)
                       ? FALLEN_BEHIND
                       : task->error.message);
        return;
    }
    self->stage = RUNNING;
    renew_deadline(self);
    const char *pattern = subscriber_of(self)->pattern;
    self->state = state_new(self->all->node, self->partition, self->whole ? ">" : pattern);
    self->listener = pubsub_subscribe(
        hub_pubsub(self->state->hub),
        &(pubsub_subscriber){.pattern = pattern, .context = self, .estimate = on_estimate}, NULL);
}

static void plan_load(replay *self)
{
    self->stage = TO_LOAD;
    renew_deadline(self);
}

/* From here on the daemon's own positions and cursors are past those of the one that was given. */
static void on_synced(void *context, rpc_code code, const char *cause, uint64_t present)
{
    replay *self = context;
    if (!self->subscription) {
        dispose(self);
        return;
    }
    self->stage = WAITING;
    memcpy(self->from, delivery_positions(self->all->node->delivery),
           self->all->node->store.partitions * sizeof *self->from);
    filterd_error error;
    if (code) {
        fail(self, cause);
    } else if (cursors_position(self->cursor) >= cursors_position(present)) {
        filterd_error_set(&error, 0, "cursor %" PRIu64 " is past the cluster's last", self->cursor);
        fail(self, error.message);
    }
}

/* These return whether it has got on. If not, it may have ended. */

static bool restore(replay *self)
{
    filterd_error error;
    state_result result = snapshot_load(self->state, wire_reader(&self->saved), &error);
    if (result == STATE_DONE) {
        filterd_bytes_free(&self->saved);
        if (takes_all_that_is_kept(self))
            self->from[self->partition] = self->state->position;
        self->base = self->begun ? self->base : self->from[self->partition];
        self->begun = true;
        self->state->holes = self->rereads.given_up;
        self->log = state_read_log(self->state);
    } else if (result == STATE_FAILED) {
        fail(self, error.message);
    }
    return result == STATE_DONE;
}

static bool join(replay *self)
{
    unload(self);
    plan_load(self);
    self->begun = self->whole = false;
    self->sessions.size = 0;
    self->rereads = (consumer_rereads){0};
    if (++self->partition < self->all->node->store.partitions)
        return true;
    pubsub_release(self->subscription);
    end(self);
    return false;
}

static progress *progress_of(replay *self, uint64_t id)
{
    progress *all = (progress *)self->sessions.data;
    for (size_t i = 0; i < self->sessions.size / sizeof *all; i++)
        if (all[i].session == id)
            return &all[i];
    progress *added = wire_add(&self->sessions, sizeof *added);
    *added = (progress){.session = id};
    return added;
}

/* False if the estimates that were sent in an earlier reading have now come out differently. */
static bool note_batch(const replay *self, progress *of, uint64_t batch)
{
    of->read += self->digest;
    if (self->sending) {
        of->batch = batch;
        of->sent = of->read;
    }
    return batch != of->batch || of->read == of->sent;
}

/* Only a reading that begins where the last did can be compared with it. */
static void start_over(replay *self, uint64_t base)
{
    progress *all = (progress *)self->sessions.data;
    for (size_t i = 0; i < self->sessions.size / sizeof *all; i++) {
        all[i].sent = base <= self->base ? all[i].sent : 0;
        all[i].read = 0;
    }
    self->base = base > self->base ? base : self->base;
    unload(self);
    plan_load(self);
}

static void tell_of_loss(const replay *self)
{
    subscriber_of(self)->failed(
        subscriber_of(self)->context,
        "JetStream has lost some ticks, and the replay goes on without them");
}

static void meet_hole(replay *self, uint64_t position)
{
    if (consumer_may_reread(&self->rereads, position)) {
        start_over(self, self->base);
        return;
    }
    log_limited("partition %zu: a replay lacks a batch before %" PRIu64, self->partition, position);
    tell_of_loss(self);
    self->state->holes = position;
}

static bool apply(replay *self)
{
    bytes_reader batch;
    uint64_t position;
    if (!consumer_peek(self->log, &batch, &position))
        return false;
    if (position != self->state->position + 1) {
        fail(self, FALLEN_BEHIND);
        return false;
    }
    log_batch_head head = {0};
    bytes_read(&(bytes_reader){batch.data, batch.size, false}, &head, sizeof head);
    progress *sent = progress_of(self, head.session);
    self->sending = position > self->from[self->partition] && head.number > sent->batch;
    self->digest = 0;
    uint64_t lost = self->state->lost;
    state_result result = state_apply(self->state, batch);
    if (self->state->lost > lost && position > lost)
        tell_of_loss(self);
    if (result == STATE_WAITING)
        return false;
    if (result == STATE_FAILED || self->estimates.entries.failed) {
        fail(self,
             result == STATE_FAILED ? "a later release has written to the log" : "out of memory");
        return false;
    }
    renew_deadline(self);
    if (result == STATE_HOLE) {
        meet_hole(self, position);
    } else if (self->state->unsure) {
        self->whole = true; /* the batch is taken again, beside the streams that do not match */
        spool_free(&self->estimates);
        start_over(self, position - 1);
    } else if (note_batch(self, sent, head.number)) {
        consumer_advance(self->log);
    } else {
        fail(self,
             "JetStream's copies of the log disagree, and some estimates that were sent are wrong");
        return false;
    }
    return true;
}

/* True if the subscriber has had all that was waiting. */
static bool send_estimates(replay *self)
{
    if (!spool_bytes(&self->estimates) || spool_send(&self->estimates, subscriber_of(self), false))
        self->stalls = cluster_now(self->all->node) + STALLED_MS;
    return !spool_bytes(&self->estimates);
}

static bool step(replay *self)
{
    cluster *node = self->all->node;
    if (self->stage == WAITING && send_estimates(self) && self->all->running < MAX_RUNNING) {
        self->all->running++;
        plan_load(self);
    }
    if (self->stage == TO_LOAD && cluster_now(node) >= self->next_load) {
        self->stage = LOADING;
        self->task = (jetstream_task){.run = run_load, .done = on_loaded};
        jetstream_start_task(&node->store, node->client, &self->task);
    }
    if (self->stage != RUNNING)
        return false;
    if (cluster_now(node) > self->deadline) {
        fail(self, "NATS has not given the replay its log or its models for 30 s");
        return false;
    }
    if (!self->log)
        return restore(self);
    if (!send_estimates(self)) {
        renew_deadline(self);
        if (cluster_now(node) > self->stalls) {
            start_over(self, self->state->position);
            self->stage = WAITING;
        }
        return false;
    }
    if (self->state->position >= delivery_positions(node->delivery)[self->partition])
        return join(self);
    return apply(self);
}

bool cluster_replays_turn(cluster_replays *self)
{
    int64_t deadline = self->list ? clock_steady() + TURN_TIME : 0;
    self->running = 0;
    for (const replay *at = self->list; at; at = at->next)
        self->running += at->stage != SYNCING && at->stage != WAITING;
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

rpc_code cluster_replays_begin(cluster_replays *self, pubsub_subscription *subscription,
                               uint64_t from, filterd_error *error)
{
    cluster *node = self->node;
    (void)error;
    replay *added = memory_new(1, sizeof *added + node->store.partitions * sizeof(uint64_t));
    added->all = self;
    added->subscription = subscription;
    added->cursor = from;
    added->live = pubsub_subscribe(hub_pubsub(node->host->hub),
                                   &(pubsub_subscriber){.pattern = subscriber_of(added)->pattern,
                                                        .uncounted = true,
                                                        .context = added,
                                                        .estimate = on_live_estimate,
                                                        .event = on_live_event},
                                   NULL);
    DL_APPEND(self->list, added);
    pubsub_hold(subscription, end, added);
    cursors_sync(node->cursors, on_synced, added);
    return RPC_OK;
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
        bool awaits_call = at->stage <= LOADING;
        if (at->subscription)
            fail(at, "the daemon is stopping");
        if (awaits_call)
            at->all = NULL;
    }
    free(self);
}
