#include "daemon/cluster/reruns.h"

#include <inttypes.h>
#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/base/clock.h"
#include "daemon/base/log.h"
#include "daemon/cluster/bookmarks.h"
#include "daemon/cluster/checkpoints.h"
#include "daemon/cluster/delivery.h"
#include "daemon/cluster/ledger.h"
#include "daemon/cluster/machine.h"
#include "daemon/cluster/partition.h"
#include "daemon/hub/spool.h"

#define MAX_RERUNS 16 /* each has its own copy of one partition's streams that it follows */
#define TURN_TIME (DURATION_SECOND / 500)
#define RETRY_MS 500

#define FALLEN_BEHIND "the replay fell so far behind that its part of the log was deleted"

typedef struct rerun {
    bus_errand errand;                 /* first, so that it can be cast back */
    reruns *all;                       /* NULL once the daemon has stopped */
    pubsub_subscription *subscription; /* NULL once it has ended */
    pubsub_subscription *live;         /* passes on what comes of the partitions that are done */
    enum {
        SYNCING, /* it outlives its end in these two, until it is called back */
        LOADING,
        TO_LOAD,
        RUNNING
    } stage;
    uint64_t next_load, deadline; /* the latter, for the cluster to let it get on */
    struct rerun *prev, *next;

    machine *machine;
    pubsub_subscription *listener; /* to the machine */
    cursor *log;                   /* NULL until the machine is restored */
    spool estimates;
    bool sending;    /* those of the batch in hand */
    uint64_t digest; /* of those, if it lies past `base` */
    ledger sent;
    cursor_doubt doubt;

    /* The errand's, while it is loading. */
    shelf shelf;
    uint64_t cursor;
    size_t partition;
    filterd_bytes state;
    bool gone;
    bool begun;      /* this partition, and `from` is where */
    uint64_t base;   /* then: the latest place for another reading to begin at */
    bool whole;      /* all of its streams are run */
    uint64_t from[]; /* for each partition; with cursor 0, at first the latest place to begin at */
} rerun;

struct reruns {
    cluster *owner;
    rerun *list;
};

static const pubsub_subscriber *subscriber_of(const rerun *self)
{
    return pubsub_subscriber_of(self->subscription);
}

static bool takes_all_that_is_kept(const rerun *self)
{
    return !self->cursor && !self->begun;
}

static void renew_deadline(rerun *self)
{
    self->deadline = bus_now(self->all->owner->bus) + CLUSTER_PATIENCE_MS;
}

static void unload(rerun *self)
{
    if (self->log)
        cursor_free(self->log);
    if (self->listener)
        pubsub_unsubscribe(hub_pubsub(self->machine->view.hub), self->listener);
    if (self->machine)
        machine_free(self->machine);
    self->log = NULL;
    self->listener = NULL;
    self->machine = NULL;
}

static void dispose(rerun *self)
{
    if (self->all)
        DL_DELETE(self->all->list, self);
    filterd_bytes_free(&self->state);
    filterd_bytes_free(&self->sent.entries);
    free(self);
}

static void end(void *context)
{
    rerun *self = context;
    unload(self);
    spool_free(&self->estimates);
    pubsub_unsubscribe(hub_pubsub(self->all->owner->host->hub), self->live);
    self->subscription = NULL;
    if (self->stage > LOADING)
        dispose(self);
}

/* The subscription stays held, and so silent, until its owner ends it. */
static void fail(rerun *self, const char *cause)
{
    const pubsub_subscriber *subscriber = subscriber_of(self);
    subscriber->failed(subscriber->context, cause);
    pubsub_hold(self->subscription, NULL, NULL);
    end(self);
}

static bool is_done(const rerun *self, const char *stream)
{
    return cluster_partition_of(self->all->owner, wire_digest(stream, strlen(stream))) <
           self->partition;
}

static void on_live_estimate(void *context, const hub_update *update)
{
    const rerun *self = context;
    if (is_done(self, update->stream))
        subscriber_of(self)->estimate(subscriber_of(self)->context, update);
}

static void on_live_event(void *context, const pubsub_event *event)
{
    const rerun *self = context;
    if (!event->stream || is_done(self, event->stream))
        subscriber_of(self)->event(subscriber_of(self)->context, event);
}

static void on_estimate(void *context, const hub_update *update)
{
    rerun *self = context;
    const filterd_estimate *estimate = update->estimate;
    size_t size = filterd_model_describe(update->model)->layout.size * sizeof(double);
    if (self->machine->position > self->base)
        self->digest += wire_digest(estimate->values, size) * (2 * estimate->seq + 1);
    if (self->sending)
        spool_add(&self->estimates, update->stream, update->model, update->estimate);
}

/* The first load also makes sure of the other partitions, so that a cursor fails at once. */
static bool run_load(bus_errand *errand)
{
    rerun *self = (rerun *)errand;
    const shelf *store = &self->shelf;
    if (self->cursor && !self->partition && !self->begun) {
        if (!bookmarks_read(store, self->cursor, self->from, &self->gone, &errand->error))
            return false;
        for (size_t i = 1; i < store->partitions; i++)
            if (!checkpoints_get_base(store, i, self->from[i], false, NULL, &self->gone,
                                      &errand->error))
                return false;
    }
    self->state.size = 0;
    return checkpoints_get_base(
        store, self->partition, self->begun ? self->base : self->from[self->partition],
        takes_all_that_is_kept(self), &self->state, &self->gone, &errand->error);
}

static void on_loaded(bus_errand *errand)
{
    rerun *self = (rerun *)errand;
    if (!self->subscription) {
        dispose(self);
        return;
    }
    uint64_t now = bus_now(errand->bus);
    self->stage = TO_LOAD;
    if (!errand->ok && !self->gone && now < self->deadline) {
        self->next_load = now + RETRY_MS; /* NATS may be electing a leader */
        return;
    }
    if (!errand->ok) {
        fail(self, self->gone && (self->partition || self->begun || !self->cursor)
                       ? FALLEN_BEHIND
                       : errand->error.message);
        return;
    }
    self->stage = RUNNING;
    self->machine = machine_new(self->all->owner, self->partition);
    renew_deadline(self);
    const char *pattern = subscriber_of(self)->pattern;
    machine_follow(self->machine, self->whole ? ">" : pattern);
    self->listener = pubsub_subscribe(
        hub_pubsub(self->machine->view.hub),
        &(pubsub_subscriber){.pattern = pattern, .context = self, .estimate = on_estimate}, NULL);
}

static void plan_load(rerun *self)
{
    self->stage = TO_LOAD;
    renew_deadline(self);
}

/* From here on the daemon's own positions and cursors are past those of the one that was given. */
static void on_synced(void *context, rpc_code code, const char *cause, uint64_t present)
{
    rerun *self = context;
    if (!self->subscription) {
        dispose(self);
        return;
    }
    plan_load(self);
    memcpy(self->from, delivery_positions(self->all->owner->delivery),
           self->shelf.partitions * sizeof *self->from);
    filterd_error error;
    if (code) {
        fail(self, cause);
    } else if (self->cursor >= present) {
        filterd_error_set(&error, 0, "cursor %" PRIu64 " is past the cluster's last, %" PRIu64,
                          self->cursor, present - 1);
        fail(self, error.message);
    }
}

/* These return whether it has got on. If not, it may have ended. */

static bool restore(rerun *self)
{
    filterd_error error;
    machine_result result = machine_restore(
        self->machine, (bytes_reader){self->state.data, self->state.size, false}, &error);
    if (result == MACHINE_DONE) {
        filterd_bytes_free(&self->state);
        if (takes_all_that_is_kept(self))
            self->from[self->partition] = self->machine->position;
        self->base = self->begun ? self->base : self->from[self->partition];
        self->begun = true;
        self->machine->holes = self->doubt.given_up;
        self->log = partition_read_log(self->all->owner, self->partition, self->machine->position);
    } else if (result == MACHINE_FAILED) {
        fail(self, error.message);
    }
    return result == MACHINE_DONE;
}

static bool join(rerun *self)
{
    unload(self);
    plan_load(self);
    self->begun = self->whole = false;
    self->sent.entries.size = 0;
    self->doubt = (cursor_doubt){0};
    if (++self->partition < self->shelf.partitions)
        return true;
    pubsub_release(self->subscription);
    end(self);
    return false;
}

static void start_over(rerun *self, uint64_t base)
{
    ledger_turn_back(&self->sent, base <= self->base);
    self->base = base > self->base ? base : self->base;
    spool_free(&self->estimates);
    unload(self);
    plan_load(self);
}

static void meet_hole(rerun *self, uint64_t position)
{
    if (cursor_may_try_again(&self->doubt, position)) {
        start_over(self, self->base);
        return;
    }
    log_limited("partition %zu: a replay lacks a batch before %" PRIu64, self->partition, position);
    subscriber_of(self)->failed(
        subscriber_of(self)->context,
        "JetStream has lost some ticks, and the replay goes on without them");
    self->machine->holes = position;
}

static bool apply(rerun *self)
{
    bytes_reader batch;
    uint64_t position;
    if (!cursor_peek(self->log, &batch, &position))
        return false;
    if (position != self->machine->position + 1) {
        fail(self, FALLEN_BEHIND);
        return false;
    }
    wire_batch head = {0};
    bytes_read(&(bytes_reader){batch.data, batch.size, false}, &head, sizeof head);
    ledger_entry *sent = ledger_of(&self->sent, head.session);
    self->sending = position > self->from[self->partition] && head.number > sent->batch;
    self->digest = 0;
    machine_result result = machine_apply(self->machine, batch);
    if (result == MACHINE_WAITING)
        return false;
    if (result == MACHINE_FAILED || self->estimates.entries.failed) {
        fail(self,
             result == MACHINE_FAILED ? "a later release has written to the log" : "out of memory");
        return false;
    }
    renew_deadline(self);
    if (result == MACHINE_HOLE) {
        meet_hole(self, position);
    } else if (self->machine->unsure) {
        self->whole = true; /* the batch is taken again, beside the streams that do not match */
        start_over(self, position - 1);
    } else if (ledger_note(sent, head.number, self->digest, self->sending)) {
        cursor_advance(self->log);
    } else {
        fail(self,
             "JetStream's copies of the log disagree, and some estimates that were sent are wrong");
        return false;
    }
    return true;
}

static bool step(rerun *self)
{
    cluster *owner = self->all->owner;
    if (self->stage == TO_LOAD && bus_now(owner->bus) >= self->next_load) {
        self->stage = LOADING;
        self->errand = (bus_errand){.run = run_load, .done = on_loaded};
        bus_start_errand(owner->bus, &self->errand);
    }
    if (self->stage != RUNNING)
        return false;
    if (bus_now(owner->bus) > self->deadline) {
        fail(self, "NATS has not given the replay its log or its models for 30 s");
        return false;
    }
    if (!self->log)
        return restore(self);
    if (spool_bytes(&self->estimates))
        renew_deadline(self);
    spool_send(&self->estimates, subscriber_of(self), false);
    if (spool_bytes(&self->estimates))
        return false;
    if (self->machine->position >= delivery_positions(owner->delivery)[self->partition])
        return join(self);
    return apply(self);
}

bool reruns_turn(reruns *self)
{
    int64_t deadline = self->list ? clock_steady() + TURN_TIME : 0;
    for (rerun *at = self->list, *next; at; at = next) {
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

rpc_code reruns_begin(reruns *self, pubsub_subscription *subscription, uint64_t from,
                      filterd_error *error)
{
    cluster *owner = self->owner;
    if (reruns_count(self) >= MAX_RERUNS)
        return rpc_fail(error, RPC_LIMIT, "%d replays are under way, which is the most at one time",
                        MAX_RERUNS);
    rerun *added = memory_new(1, sizeof *added + owner->shelf.partitions * sizeof(uint64_t));
    added->all = self;
    added->subscription = subscription;
    added->shelf = owner->shelf;
    added->cursor = from;
    added->live = pubsub_subscribe(hub_pubsub(owner->host->hub),
                                   &(pubsub_subscriber){.pattern = subscriber_of(added)->pattern,
                                                        .uncounted = true,
                                                        .context = added,
                                                        .estimate = on_live_estimate,
                                                        .event = on_live_event},
                                   NULL);
    DL_APPEND(self->list, added);
    pubsub_hold(subscription, end, added);
    bookmarks_sync(owner->bookmarks, on_synced, added);
    return RPC_OK;
}

size_t reruns_count(const reruns *self)
{
    size_t count;
    const rerun *at;
    DL_COUNT(self->list, at, count);
    return count;
}

reruns *reruns_new(cluster *owner)
{
    reruns *self = memory_new(1, sizeof *self);
    self->owner = owner;
    return self;
}

void reruns_free(reruns *self)
{
    for (rerun *at = self->list, *next; at; at = next) {
        next = at->next;
        bool awaits_call = at->stage <= LOADING;
        if (at->subscription)
            fail(at, "the daemon is stopping");
        if (awaits_call)
            at->all = NULL;
    }
    free(self);
}
