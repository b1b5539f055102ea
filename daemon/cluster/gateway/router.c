#include "daemon/cluster/gateway/router.h"

#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/base/clock.h"
#include "daemon/base/log.h"
#include "daemon/cluster/gateway/parked.h"
#include "daemon/cluster/members.h"
#include "daemon/cluster/nats/publisher.h"

/* Unanswered bytes at which senders are paused: some hundred thousand ticks. They go on at half. */
#define MAX_PENDING (8 << 20)

/* A batch costs NATS and the daemons as much as some hundred ticks do. So after a turn that brought
 * many, batches wait until all earlier ones are answered, and a little for more. A quiet feed never
 * waits, and nor does a request. */
#define BURST_TICKS 512
#define LINGER_MS 2
#define MAX_LINGER_MS 12

/* A batch is also full at so many doubles of estimates. That keeps its reports small and, since
 * large estimates are slow to make, its turn short. */
#define MAX_VALUES (32 << 10)

/* A sender is not held back for a partition that has given no answer for this long. */
#define STUCK_MS 250

/* What a run of one sender's ticks in a batch adds to its `away`. Limiting that keeps the logs
 * short, so that others' ticks do not wait behind a flood. */
typedef struct {
    hub_sender *sender;
    size_t values;
} share;

/* Whom to tell how a tick ended. */
typedef struct {
    hub_sender *sender; /* NULL once it has gone */
    hub_model *model;   /* NULL once the tick has been refused */
    uint64_t tag;
} receipt;

typedef struct sent_batch {
    uint64_t number;
    filterd_bytes message;
    int64_t sent; /* steady clock */
    filterd_bytes receipts, shares;
    struct sent_batch *prev, *next;
} sent_batch;

/* The way to one partition. */
typedef struct {
    struct router *all;
    uint64_t sealed, answered; /* the last batches' numbers */
    uint64_t heard, probed;    /* when the last answer came; when it last asked for one */
    bool urgent;               /* the open batch should not wait for earlier ones' answers */
    uint64_t held;             /* see router_hold */
    uint64_t known;            /* see router_known_position */
    sent_batch *unanswered;
    sent_batch *unsent; /* the first of those that the publisher has yet to be given; or NULL */
    publisher *log;
    filterd_bytes receipts, shares; /* of the open batch */
    size_t values;                  /* in its estimates */
    log_batch_writer open;
} route;

/* The version that ticks are checked against. */
typedef struct {
    wire_model version;
    parked_ticks parked;
    UT_hash_handle hh;
    uint64_t named[]; /* for each partition, the last batch that names it */
} routed_model;

typedef struct waiter {
    backend_synced *done;
    void *context;
    uint64_t deadline;
    size_t first, end; /* the partitions that it still waits for */
    bool lost;
    const bool *ready;   /* or NULL */
    uint64_t *positions; /* to fill in with those of the batches; or NULL */
    struct waiter *prev, *next;
    uint64_t needs[]; /* a batch for each partition */
} waiter;

struct router {
    cluster *node;
    routed_model *models;
    waiter *waiters;
    size_t pending_size;
    size_t fresh;                     /* ticks since the last turn */
    uint64_t burst_began, burst_last; /* when the first and the last news of it came; or 0 */
    bool paused, progressed;
    size_t count;
    route routes[];
};

static bool is_open(const route *to)
{
    return to->open.records.size > 0;
}

static bool is_full(const route *to)
{
    return log_batch_is_full(&to->open) || to->values >= MAX_VALUES;
}

static receipt *receipts_end(const filterd_bytes *receipts)
{
    return receipts->size ? (receipt *)(receipts->data + receipts->size)
                          : (receipt *)receipts->data;
}

/* The publisher gets one at a time, so that nothing follows a batch that was stored in vain. */
static void send_next(router *self, route *to)
{
    if (to->held || !to->unsent || publisher_backlog(to->log))
        return;
    filterd_bytes copy = {0};
    const filterd_bytes *message = &to->unsent->message;
    memcpy(wire_add(&copy, message->size), message->data, message->size);
    to->unsent = to->unsent->next;
    publisher_add(to->log, copy, router_known_position(self, (size_t)(to - self->routes)));
}

static bool is_stored(const route *to)
{
    return !to->unsent && !publisher_backlog(to->log);
}

/* `floor` is the position that was known when the batch was sent. */
static void on_stored(void *context, uint64_t position, uint64_t floor)
{
    route *to = context;
    if (position <= floor) /* it was refused, or JetStream gives positions out again */
        router_hold(to->all, (size_t)(to - to->all->routes));
    to->known = position > to->known ? position : to->known;
    send_next(to->all, to);
}

void router_hold(router *self, size_t partition)
{
    route *to = &self->routes[partition];
    to->held = cluster_now(self->node);
    to->unsent = to->unanswered;
    publisher_clear(to->log);
    nats_client_doubt(self->node->client);
}

uint64_t router_held_since(const router *self, size_t partition)
{
    return self->routes[partition].held;
}

bool router_release(router *self, size_t partition, uint64_t hold)
{
    route *to = &self->routes[partition];
    if (to->held != hold)
        return false;
    to->held = 0;
    send_next(self, to);
    return true;
}

uint64_t router_known_position(router *self, size_t partition)
{
    route *to = &self->routes[partition];
    uint64_t claimed = members_holding_of(self->node->members, partition)->claim.position;
    to->known = claimed > to->known ? claimed : to->known;
    return to->known;
}

static void seal(router *self, route *to)
{
    log_batch_head head = {.session = self->node->session,
                           .number = ++to->sealed,
                           .time = clock_wall(),
                           .max_streams = self->node->host->config->max_streams};
    filterd_bytes message = log_batch_finish(&to->open, head);
    sent_batch *sent = memory_new(1, sizeof *sent);
    *sent = (sent_batch){head.number, message, clock_steady(), .receipts = to->receipts,
                         .shares = to->shares};
    to->receipts = to->shares = (filterd_bytes){0};
    to->values = 0;
    if (!to->unanswered)
        to->heard = to->probed = cluster_now(self->node);
    filterd_bytes_reserve(&to->receipts, sent->receipts.size);
    DL_APPEND(to->unanswered, sent);
    to->unsent = to->unsent ? to->unsent : sent;
    send_next(self, to);
    to->urgent = false;

    self->pending_size += sent->message.size;
    if (self->pending_size > MAX_PENDING && !self->paused) {
        self->paused = true;
        server_pause(self->node->host);
    }
}

static log_batch_writer *make_room(router *self, size_t partition)
{
    route *to = &self->routes[partition];
    if (is_full(to))
        seal(self, to);
    return &to->open;
}

void router_add(router *self, size_t partition, const wire_record *record)
{
    bool all = partition == ROUTER_ALL;
    for (size_t i = all ? 0 : partition; i < (all ? self->count : partition + 1); i++) {
        if (record)
            log_batch_add(make_room(self, i), record);
        else
            log_batch_begin(&self->routes[i].open);
    }
}

static routed_model *model_named(router *self, const char *name)
{
    routed_model *found;
    HASH_FIND_STR(self->models, name, found);
    if (!found) {
        found = memory_new(1, sizeof *found + self->count * sizeof *found->named);
        snprintf(found->version.name, sizeof found->version.name, "%s", name);
        HASH_ADD_STR(self->models, version.name, found);
    }
    return found;
}

static void name_model(router *self, size_t partition, routed_model *model)
{
    log_batch_add_model(make_room(self, partition), &model->version);
    model->named[partition] = self->routes[partition].sealed + 1;
}

/* Submits the parked ticks again, so they are refused unless their model is back. */
static void unpark(router *self, routed_model *of)
{
    for (hub_tick *tick; (tick = parked_take(&of->parked, self->node->host, &of->version));
         free(tick))
        router_submit(self, tick, 1);
}

/* A batch's models take over at its start, so what came before goes in a batch of its own. */
void router_switch(router *self, const wire_model *model)
{
    routed_model *known = model_named(self, model->name);
    known->version = *model;
    for (size_t i = 0; i < self->count; i++) {
        if (self->routes[i].open.records.size > sizeof(log_batch_head))
            seal(self, &self->routes[i]);
        name_model(self, i, known);
    }
    if (model->serving)
        unpark(self, known);
}

static void add_share(filterd_bytes *shares, hub_sender *sender, size_t values)
{
    share *last = shares->size ? (share *)(shares->data + shares->size) - 1 : NULL;
    if (!last || last->sender != sender)
        *(last = wire_add(shares, sizeof *last)) = (share){sender, 0};
    last->values += values;
    sender->away += values;
}

/* Of one sender, who is not told, or with NULL of all. */
static void release_shares(filterd_bytes *shares, const hub_sender *only)
{
    for (size_t i = 0; i < shares->size / sizeof(share); i++) {
        share *at = (share *)shares->data + i;
        hub_sender *sender = at->sender;
        if (!sender || (only && sender != only))
            continue;
        bool was_far = sender->away > HUB_MOST_AWAY / 2;
        sender->away -= at->values;
        at->sender = NULL;
        if (!only && was_far && sender->away <= HUB_MOST_AWAY / 2)
            sender->eased(sender->owner);
    }
}

static void release_route(route *to, const hub_sender *only)
{
    release_shares(&to->shares, only);
    for (sent_batch *at = to->unanswered; at; at = at->next)
        release_shares(&at->shares, only);
}

static void add_tick(router *self, routed_model *version, hub_model *model, const hub_tick *tick)
{
    uint64_t digest = wire_digest(tick->stream, tick->stream_size);
    size_t partition = wire_partition(digest, self->count);
    route *to = &self->routes[partition];
    if (is_full(to) || version->named[partition] <= to->sealed)
        name_model(self, partition, version);
    wire_tick added = {.stream = tick->stream,
                       .stream_size = tick->stream_size,
                       .values = tick->values,
                       .value_count = tick->value_count,
                       .t = tick->t != RPC_NOW ? tick->t
                            : tick->arrived    ? tick->arrived
                                               : clock_wall(),
                       .flags = (tick->id ? TICK_HAS_ID : 0) | (tick->t == RPC_NOW ? TICK_NOW : 0) |
                                (tick->confirm ? TICK_CONFIRM : 0)};
    if (tick->id) {
        added.source = tick->id->source;
        added.source_size = tick->id->source_size;
        added.id = tick->id->number;
    }
    to->values += model->info->layout.size;
    if (tick->sender->eased)
        add_share(&to->shares, tick->sender, model->info->layout.size);
    log_batch_add_tick(&to->open, &added, digest);
    *(receipt *)wire_add(&to->receipts, sizeof(receipt)) =
        (receipt){tick->sender, model, tick->tag};
}

void router_submit(router *self, const hub_tick *ticks, size_t count)
{
    self->fresh += count;
    const hub_model *last = NULL;
    routed_model *version = NULL;
    for (size_t i = 0; i < count; i++) {
        hub_model *model = hub_admit(self->node->host->hub, &ticks[i]);
        if (!model)
            continue;
        if (model != last)
            version = model_named(self, model->name);
        last = model;
        if (model->serving)
            add_tick(self, version, model, &ticks[i]);
        else
            parked_add(&version->parked, self->node->host, model, &ticks[i]);
    }
}

static void forget_sender(const filterd_bytes *receipts, const hub_sender *sender)
{
    for (receipt *at = (receipt *)receipts->data; at != receipts_end(receipts); at++)
        if (at->sender == sender)
            at->sender = NULL;
}

void router_forget(router *self, const hub_sender *sender)
{
    for (route *to = self->routes; to < self->routes + self->count; to++) {
        release_route(to, sender);
        forget_sender(&to->receipts, sender);
        for (const sent_batch *at = to->unanswered; at; at = at->next)
            forget_sender(&at->receipts, sender);
    }
}

void router_outcome(router *self, size_t partition, uint64_t number, uint32_t tick,
                    hub_outcome *outcome)
{
    sent_batch *batch;
    DL_SEARCH_SCALAR(self->routes[partition].unanswered, batch, number, number);
    if (!batch || tick >= batch->receipts.size / sizeof(receipt))
        return;
    receipt *of = (receipt *)batch->receipts.data + tick;
    if (outcome->code && of->model) {
        const char *name = outcome->stream ? outcome->stream : of->model->name;
        hub_count_refusal(self->node->host->hub, name, strlen(name), outcome->code, outcome->cause);
        of->model = NULL;
    }
    outcome->tag = of->tag;
    if (of->sender)
        of->sender->done(of->sender, outcome);
}

static void count_accepted(const sent_batch *batch, stats *counters)
{
    uint64_t accepted = 0;
    const receipt *end = receipts_end(&batch->receipts);
    for (const receipt *at = (const receipt *)batch->receipts.data; at != end; at++) {
        if (at->model) {
            at->model->ticks++;
            accepted++;
        }
    }
    counters->ticks += accepted;
    counters->batches += accepted > 0;
    stats_add_latency(counters, clock_steady() - batch->sent, accepted);
}

static void drop_first(router *self, route *from)
{
    sent_batch *first = from->unanswered;
    from->unsent = from->unsent == first ? first->next : from->unsent;
    DL_DELETE(from->unanswered, first);
    self->pending_size -= first->message.size;
    filterd_bytes_free(&first->message);
    filterd_bytes_free(&first->receipts);
    release_shares(&first->shares, NULL);
    filterd_bytes_free(&first->shares);
    free(first);
}

void router_answered(router *self, size_t partition, uint64_t number, uint64_t position)
{
    route *from = &self->routes[partition];
    for (waiter *at = self->node->cursors ? self->waiters : NULL; at; at = at->next)
        if (at->positions && at->needs[partition] == number)
            at->positions[partition] = position;
    for (; from->unanswered && from->unanswered->number <= number; drop_first(self, from)) {
        if (from->unanswered->number == number) {
            count_accepted(from->unanswered, &self->node->host->stats);
            continue;
        }
        log_limited("partition %zu: the answer to a batch was lost in NATS", partition);
        for (waiter *at = self->waiters; at; at = at->next)
            at->lost |= at->needs[partition] >= from->unanswered->number;
    }
    from->answered = number;
    from->heard = from->probed = cluster_now(self->node);
    self->progressed = true;
}

static bool is_met(const router *self, waiter *wait)
{
    while (wait->first < wait->end &&
           self->routes[wait->first].answered >= wait->needs[wait->first])
        wait->first++;
    return wait->first == wait->end && (!wait->ready || *wait->ready);
}

static void end_wait(router *self, waiter *wait, const char *cause)
{
    DL_DELETE(self->waiters, wait);
    wait->done(wait->context, cause ? RPC_UNAVAILABLE : RPC_OK, cause, 0);
    free(wait);
}

void router_wait_for(router *self, size_t partition, const bool *ready, backend_synced *done,
                     void *context)
{
    waiter *wait = memory_new(1, sizeof *wait + self->count * sizeof *wait->needs);
    *wait = (waiter){.done = done,
                     .context = context,
                     .ready = ready,
                     .deadline = cluster_now(self->node) + CLUSTER_PATIENCE_MS,
                     .first = partition == ROUTER_ALL ? 0 : partition,
                     .end = partition == ROUTER_ALL ? self->count : partition + 1};
    for (size_t i = wait->first; i < wait->end; i++) {
        route *to = &self->routes[i];
        to->urgent = is_open(to);
        wait->needs[i] = to->sealed + to->urgent;
    }
    DL_APPEND(self->waiters, wait);
    if (is_met(self, wait))
        end_wait(self, wait, NULL);
}

void router_wait(router *self, size_t partition, backend_synced *done, void *context)
{
    router_wait_for(self, partition, NULL, done, context);
}

void router_recheck(router *self)
{
    self->progressed = true;
}

void router_mark(router *self, uint64_t *positions, backend_synced *done, void *context)
{
    for (size_t i = 0; i < self->count; i++)
        seal(self, &self->routes[i]);
    router_wait(self, ROUTER_ALL, done, context);
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the new batches have no answer yet
    self->waiters->prev->positions = positions;
}

static uint64_t linger(router *self)
{
    uint64_t now = cluster_now(self->node);
    if (self->fresh >= BURST_TICKS || (self->burst_began && self->progressed)) {
        self->burst_last = now;
        self->burst_began = self->burst_began ? self->burst_began : now;
    }
    self->fresh = 0;
    uint64_t end = self->burst_began + MAX_LINGER_MS;
    if (!self->pending_size && self->burst_last + LINGER_MS < end)
        end = self->burst_last + LINGER_MS;
    if (now >= end)
        self->burst_began = 0;
    return self->burst_began ? end - now : 0;
}

/* A batch fills while the one before it is on its round, unless somebody waits for it. */
uint64_t router_turn(router *self)
{
    uint64_t lingering = linger(self);
    for (route *to = self->routes; to < self->routes + self->count; to++)
        if (is_open(to) && is_stored(to) && ((!to->unanswered && !lingering) || to->urgent))
            seal(self, to);
    if (!self->progressed)
        return lingering;
    self->progressed = false;
    for (waiter *at = self->waiters, *next; at; at = next) {
        next = at->next;
        if (is_met(self, at))
            end_wait(self, at, at->lost ? "NATS lost the answer; send again, with ids" : NULL);
    }
    if (self->paused && self->pending_size < MAX_PENDING / 2) {
        self->paused = false;
        server_resume(self->node->host);
    }
    return lingering;
}

void router_poll(router *self)
{
    uint64_t now = cluster_now(self->node);
    for (route *to = self->routes; to < self->routes + self->count; to++) {
        /* Should an answer have been lost, the next one shows it. */
        if (to->unanswered && is_stored(to) && now > to->probed + self->node->lease_ms) {
            to->probed = now;
            log_batch_begin(&to->open);
        }
        if (to->unanswered && now > to->heard + STUCK_MS)
            release_route(to, NULL);
        /* Ticks are stored even while they have no owner. */
        to->urgent |= is_open(to) && to->unanswered && now > to->heard + MAX_LINGER_MS;
    }
    hub *front = self->node->host->hub;
    for (routed_model *at = self->models; at; at = at->hh.next)
        if (at->parked.ticks &&
            !hub_model_is_away(hub_find_model(front, at->version.name, strlen(at->version.name))))
            unpark(self, at);
    bool cut_off = members_are_cut_off(self->node->members);
    while (self->waiters && (cut_off || now > self->waiters->deadline))
        end_wait(self, self->waiters,
                 cut_off ? "NATS is unreachable; what was sent is kept until it is back"
                         : "the cluster has not answered in 30 s; what was sent is kept");
}

router_backlog router_backlog_of(const router *self)
{
    router_backlog all = {0};
    for (const route *to = self->routes; to < self->routes + self->count; to++) {
        all.ticks += to->receipts.size / sizeof(receipt);
        for (const sent_batch *at = to->unanswered; at; at = at->next)
            all.ticks += at->receipts.size / sizeof(receipt);
        if (to->unanswered && cluster_now(self->node) - to->heard > all.delay_ms)
            all.delay_ms = cluster_now(self->node) - to->heard;
        all.unstored |= is_open(to) || !is_stored(to);
        all.unanswered |= is_open(to) || to->unanswered;
    }
    return all;
}

router *router_new(cluster *node)
{
    router *self = memory_new(1, sizeof *self + node->store.partitions * sizeof(route));
    self->node = node;
    self->count = node->store.partitions;
    char subject[NATS_SUBJECT_SIZE];
    for (size_t i = 0; i < self->count; i++) {
        route *to = &self->routes[i];
        jetstream_subject(&node->store, subject, "log.%zu", i);
        to->all = self;
        to->log = publisher_new(node->client, subject, on_stored, to);
    }
    return self;
}

void router_free(router *self)
{
    while (self->waiters)
        end_wait(self, self->waiters, "the daemon is stopping");
    for (routed_model *at = self->models; at; at = at->hh.next)
        unpark(self, at);
    for (route *to = self->routes; to < self->routes + self->count; to++) {
        while (to->unanswered)
            drop_first(self, to);
        publisher_free(to->log);
        filterd_bytes_free(&to->receipts);
        filterd_bytes_free(&to->shares);
        log_batch_writer_free(&to->open);
    }
    routed_model *model = self->models;
    HASH_CLEAR(hh, self->models);
    for (routed_model *next; model; model = next) {
        next = model->hh.next;
        free(model);
    }
    free(self);
}
