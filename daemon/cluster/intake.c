#include "daemon/cluster/intake.h"

#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/base/clock.h"
#include "daemon/base/log.h"
#include "daemon/cluster/appender.h"
#include "daemon/cluster/catalog.h"
#include "daemon/cluster/members.h"
#include "daemon/cluster/roster.h"
#include "daemon/cluster/stubs.h"

/* Unanswered bytes at which senders are paused: some hundred thousand ticks. They go on at half. */
#define MAX_PENDING (8 << 20)

/* A batch costs NATS and the daemons as much as some hundred ticks do. So after a turn that brought
 * many, batches wait a little for more. A quiet feed never waits, and nor does a request. */
#define RUSH_TICKS 512
#define LINGER_MS 2
#define MAX_LINGER_MS 6

typedef struct batch {
    uint64_t number;
    size_t size;
    int64_t sent; /* steady clock */
    stubs stubs;
    struct batch *prev, *next;
} batch;

/* The way to one partition. */
typedef struct {
    filterd_bytes records; /* of the open batch; empty if there is none */
    stubs stubs;
    const hub_model *last_model; /* of the open batch's last tick; or NULL */
    filterd_bytes models, named; /* its wire form; pointers to those of the hub that are in it */
    size_t last_size;            /* the best guess for the next batch's */
    bool urgent, brief;          /* the latter: it may have sequels */
    uint64_t sealed, answered, heard;
    batch *unanswered;
    appender *log;
    roster names;
} lane;

typedef struct waiter {
    server_synced *done;
    void *context;
    uint64_t deadline;
    size_t first, end; /* the partitions that it still waits for */
    bool lost;
    struct waiter *prev, *next;
    uint64_t needs[]; /* a batch for each partition */
} waiter;

struct intake {
    cluster *owner;
    lane *lanes;
    waiter *waiters;
    size_t pending_size;
    uint64_t pending_ticks;
    size_t fresh;                /* ticks since the last turn */
    uint64_t rush_began, rushed; /* the first and last turns that brought many; or 0 */
    bool paused, progressed;
};

static void seal(intake *self, lane *to)
{
    wire_require(&to->records);
    wire_require(&to->stubs.runs);
    wire_require(&to->models);
    wire_batch head = {.format = to->brief ? WIRE_SEQUELS : WIRE_FORMAT,
                       .records_size = (uint32_t)(to->records.size - sizeof head),
                       .session = self->owner->session,
                       .number = ++to->sealed,
                       .time = clock_wall(),
                       .max_streams = self->owner->host->config->max_streams};
    memcpy(to->records.data, &head, sizeof head);
    filterd_bytes_append(&to->records, to->models.data, to->models.size);

    batch *sent = memory_new(1, sizeof *sent);
    *sent = (batch){.number = head.number,
                    .size = to->records.size,
                    .sent = clock_steady(),
                    .stubs = to->stubs};
    if (!to->unanswered)
        to->heard = bus_now(self->owner->bus);
    DL_APPEND(to->unanswered, sent);
    appender_add(to->log, &to->records, head.number);
    to->last_size = sent->size;
    to->stubs = (stubs){0};
    to->models.size = to->named.size = 0;
    to->last_model = NULL;
    to->urgent = false;

    self->pending_size += sent->size;
    if (self->pending_size > MAX_PENDING && !self->paused) {
        self->paused = true;
        server_pause(self->owner->host);
    }
}

static bool is_full(const lane *to)
{
    return to->records.size + to->models.size >= WIRE_BATCH_SIZE;
}

static bool may_be_brief(const intake *self)
{
    return self->owner->members && members_format(self->owner->members) >= WIRE_SEQUELS;
}

static void open_batch(intake *self, lane *to)
{
    if (is_full(to))
        seal(self, to);
    if (to->records.size)
        return;
    to->brief = may_be_brief(self);
    roster_begin_batch(&to->names);
    filterd_bytes_reserve(&to->records, to->last_size);
    filterd_bytes_append(&to->records, &(wire_batch){0}, sizeof(wire_batch));
}

filterd_bytes *intake_record(intake *self, size_t partition)
{
    lane *to = &self->lanes[partition];
    if (to->records.size && !to->brief && may_be_brief(self))
        seal(self, to);
    open_batch(self, to);
    return &to->records;
}

/* A batch's models take over at its start, so what came before goes in a batch of its own. */
void intake_switch(intake *self, const wire_model *model)
{
    for (size_t i = 0; i < self->owner->shelf.partitions; i++) {
        lane *to = &self->lanes[i];
        if (to->records.size > sizeof(wire_batch))
            seal(self, to);
        open_batch(self, to);
        wire_put_model(&to->models, model);
    }
}

static void name_model(intake *self, lane *to, const hub_model *model)
{
    to->last_model = model;
    uintptr_t address = (uintptr_t)model;
    for (size_t i = 0; i < to->named.size / sizeof address; i++)
        if (((const uintptr_t *)to->named.data)[i] == address)
            return;
    filterd_bytes_append(&to->named, &address, sizeof address);
    wire_put_model(&to->models, catalog_in_force(self->owner->catalog, model->name));
}

static inline void put_values(void *out, const hub_tick *tick)
{
    const uint8_t *values = tick->values;
    for (size_t at = 0, end = tick->value_count * sizeof(double); at < end; at += sizeof(double))
        memcpy((uint8_t *)out + at, values + at, sizeof(double)); /* mostly too few for a call */
}

static void *put_named(lane *to, const hub_tick *tick, uint64_t digest, uint8_t flags, int64_t t)
{
    if (to->brief)
        roster_add(&to->names, &to->records, digest);
    wire_tick *head = wire_add(&to->records, sizeof *head + tick->stream_size +
                                                 tick->value_count * sizeof(double));
    *head = (wire_tick){RECORD_TICK, flags, (uint16_t)tick->stream_size,
                        (uint16_t)tick->value_count, t};
    return mempcpy(head + 1, tick->stream, tick->stream_size);
}

static inline void *put_sequel(lane *to, const hub_tick *tick, int name, uint8_t flags, int64_t t)
{
    wire_tick_sequel *head =
        wire_add(&to->records, sizeof *head + tick->value_count * sizeof(double));
    *head = (wire_tick_sequel){RECORD_SEQUEL, flags, (uint16_t)name, t};
    return head + 1;
}

static inline int find_name(const lane *to, const hub_tick *tick, uint64_t digest)
{
    return roster_find(&to->names, &to->records, tick->stream, tick->stream_size, digest);
}

__attribute__((noinline)) static rpc_code add_tick(intake *self, lane *to, hub_model *model,
                                                   const hub_tick *tick, uint64_t digest)
{
    open_batch(self, to);
    if (to->last_model != model)
        name_model(self, to, model);
    uint8_t flags = (tick->id ? TICK_HAS_ID : 0) | (tick->t == RPC_NOW ? TICK_NOW : 0) |
                    (tick->confirm ? TICK_CONFIRM : 0);
    int64_t t = tick->t == RPC_NOW ? clock_wall() : tick->t;
    int name = find_name(to, tick, digest);
    put_values(name < 0 ? put_named(to, tick, digest, flags, t)
                        : put_sequel(to, tick, name, flags, t),
               tick);
    if (tick->id) {
        wire_put_blob(&to->records, tick->id->source, tick->id->source_size);
        filterd_bytes_u64(&to->records, (uint64_t)tick->id->number);
    }
    stubs_add(&to->stubs, model, tick);
    return RPC_OK;
}

/* Side by side, digests take a fraction of the time that they do one between two ticks. */
__attribute__((flatten)) static void on_prefetch(void *context, hub_tick *ticks, size_t count)
{
    const intake *self = context;
    for (size_t i = 0; i < count; i++)
        ticks[i].digest = wire_digest(ticks[i].stream, ticks[i].stream_size);
    for (size_t i = 0; i < count; i++)
        roster_prefetch(&self->lanes[cluster_partition_of(self->owner, ticks[i].digest)].names,
                        ticks[i].digest);
}

/* Takes the commonest kind of tick by itself. */
static rpc_code on_tick(void *context, hub_model *model, const hub_tick *tick)
{
    intake *self = context;
    uint64_t digest = tick->digest ? tick->digest : wire_digest(tick->stream, tick->stream_size);
    lane *to = &self->lanes[cluster_partition_of(self->owner, digest)];
    self->pending_ticks++;
    self->fresh++;
    bool routine = to->last_model == model && !is_full(to) && !tick->id && !tick->confirm &&
                   tick->t != RPC_NOW;
    int name = routine ? find_name(to, tick, digest) : -1;
    if (name < 0)
        return add_tick(self, to, model, tick, digest);
    put_values(put_sequel(to, tick, name, 0, tick->t), tick);
    stubs_add(&to->stubs, model, tick);
    return RPC_OK;
}

static void on_forget(void *context, hub_sender *sender)
{
    intake *self = context;
    for (size_t i = 0; i < self->owner->shelf.partitions; i++) {
        stubs_forget(&self->lanes[i].stubs, sender);
        for (batch *at = self->lanes[i].unanswered; at; at = at->next)
            stubs_forget(&at->stubs, sender);
    }
}

void intake_outcome(intake *self, size_t partition, uint64_t number, uint32_t tick,
                    hub_outcome *outcome)
{
    batch *found;
    DL_SEARCH_SCALAR(self->lanes[partition].unanswered, found, number, number);
    if (found)
        stubs_tell(&found->stubs, tick, outcome, &self->owner->host->stats);
}

static void drop_first(intake *self, lane *from)
{
    batch *first = from->unanswered;
    DL_DELETE(from->unanswered, first);
    self->pending_size -= first->size;
    self->pending_ticks -= first->stubs.ticks;
    filterd_bytes_free(&first->stubs.runs);
    free(first);
}

void intake_answered(intake *self, size_t partition, uint64_t number)
{
    lane *from = &self->lanes[partition];
    while (from->unanswered && from->unanswered->number <= number) {
        const batch *first = from->unanswered;
        if (first->number == number) {
            stubs_count(&first->stubs, clock_steady() - first->sent, &self->owner->host->stats);
        } else {
            log_limited("partition %zu: the answer to a batch was lost in NATS", partition);
            for (waiter *at = self->waiters; at; at = at->next)
                at->lost |= at->needs[partition] >= first->number;
        }
        drop_first(self, from);
    }
    from->answered = number;
    from->heard = bus_now(self->owner->bus);
    self->progressed = true;
}

static bool is_met(const intake *self, waiter *wait)
{
    while (wait->first < wait->end && self->lanes[wait->first].answered >= wait->needs[wait->first])
        wait->first++;
    return wait->first == wait->end;
}

static void end_wait(intake *self, waiter *wait, const char *cause)
{
    DL_DELETE(self->waiters, wait);
    wait->done(wait->context, cause ? RPC_UNAVAILABLE : RPC_OK, cause, 0);
    free(wait);
}

void intake_wait(intake *self, size_t partition, server_synced *done, void *context)
{
    size_t partitions = self->owner->shelf.partitions;
    waiter *wait = memory_new(1, sizeof *wait + partitions * sizeof *wait->needs);
    *wait = (waiter){.done = done,
                     .context = context,
                     .deadline = bus_now(self->owner->bus) + CLUSTER_PATIENCE_MS,
                     .first = partition == INTAKE_ALL ? 0 : partition,
                     .end = partition == INTAKE_ALL ? partitions : partition + 1};
    for (size_t i = wait->first; i < wait->end; i++) {
        lane *to = &self->lanes[i];
        to->urgent = to->records.size > 0;
        wait->needs[i] = to->sealed + to->urgent;
    }
    DL_APPEND(self->waiters, wait);
    if (is_met(self, wait))
        end_wait(self, wait, NULL);
}

static bool lingers(intake *self)
{
    uint64_t now = bus_now(self->owner->bus);
    if (self->fresh >= RUSH_TICKS) {
        self->rushed = now;
        self->rush_began = self->rush_began ? self->rush_began : now;
    }
    self->fresh = 0;
    if (now >= self->rushed + LINGER_MS || now >= self->rush_began + MAX_LINGER_MS)
        self->rush_began = 0;
    return self->rush_began;
}

bool intake_is_lingering(const intake *self)
{
    return self->rush_began;
}

/* A batch fills while the one before it is on its round, unless somebody waits for it. */
void intake_turn(intake *self)
{
    bool lingering = lingers(self);
    for (size_t i = 0; i < self->owner->shelf.partitions; i++) {
        lane *to = &self->lanes[i];
        if (to->records.size && appender_is_idle(to->log) &&
            ((!to->unanswered && !lingering) || to->urgent))
            seal(self, to);
    }
    if (!self->progressed)
        return;
    self->progressed = false;
    for (waiter *at = self->waiters, *next; at; at = next) {
        next = at->next;
        if (is_met(self, at))
            end_wait(self, at, at->lost ? "NATS lost the answer; send again, with ids" : NULL);
    }
    if (self->paused && self->pending_size < MAX_PENDING / 2) {
        self->paused = false;
        server_resume(self->owner->host);
    }
}

void intake_chore(intake *self)
{
    uint64_t now = bus_now(self->owner->bus);
    for (size_t i = 0; i < self->owner->shelf.partitions; i++) {
        lane *to = &self->lanes[i];
        /* Should an answer have been lost, the next one shows it. */
        if (to->unanswered && appender_is_idle(to->log) &&
            now > to->heard + self->owner->lease_ms) {
            to->heard = now;
            open_batch(self, to);
        }
        to->urgent = to->records.size > 0; /* ticks are stored even while they have no owner */
    }
    bool cut_off = members_are_cut_off(self->owner->members);
    while (self->waiters && (cut_off || now > self->waiters->deadline))
        end_wait(self, self->waiters,
                 cut_off ? "NATS is unreachable; what was sent is kept until it is back"
                         : "the cluster has not answered in 30 s; what was sent is kept");
}

bool intake_is_stored(const intake *self)
{
    for (size_t i = 0; i < self->owner->shelf.partitions; i++)
        if (self->lanes[i].records.size || !appender_is_idle(self->lanes[i].log))
            return false;
    return true;
}

bool intake_is_idle(const intake *self)
{
    for (size_t i = 0; i < self->owner->shelf.partitions; i++)
        if (self->lanes[i].records.size || self->lanes[i].unanswered)
            return false;
    return true;
}

uint64_t intake_pending(const intake *self)
{
    return self->pending_ticks;
}

uint64_t intake_delay(const intake *self)
{
    uint64_t longest = 0;
    for (size_t i = 0; i < self->owner->shelf.partitions; i++)
        if (appender_delay(self->lanes[i].log) > longest)
            longest = appender_delay(self->lanes[i].log);
    return longest;
}

intake *intake_new(cluster *owner)
{
    intake *self = memory_new(1, sizeof *self);
    self->owner = owner;
    self->lanes = memory_new(owner->shelf.partitions, sizeof *self->lanes);
    char subject[BUS_SUBJECT_SIZE];
    for (size_t i = 0; i < owner->shelf.partitions; i++)
        self->lanes[i].log =
            appender_new(owner->bus, shelf_name(&owner->shelf, subject, '.', "log.%zu", i));
    hub_set_router(owner->host->hub, &(hub_router){.context = self,
                                                   .submit = on_tick,
                                                   .prefetch = on_prefetch,
                                                   .forget = on_forget});
    return self;
}

void intake_free(intake *self)
{
    while (self->waiters)
        end_wait(self, self->waiters, "the daemon is stopping");
    hub_set_router(self->owner->host->hub, NULL);
    for (size_t i = 0; i < self->owner->shelf.partitions; i++) {
        lane *to = &self->lanes[i];
        while (to->unanswered)
            drop_first(self, to);
        appender_free(to->log);
        filterd_bytes_free(&to->records);
        filterd_bytes_free(&to->stubs.runs);
        filterd_bytes_free(&to->models);
        filterd_bytes_free(&to->named);
    }
    free(self->lanes);
    free(self);
}
