#include "daemon/cluster/intake.h"

#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/base/clock.h"
#include "daemon/base/log.h"
#include "daemon/cluster/appender.h"
#include "daemon/cluster/draft.h"
#include "daemon/cluster/members.h"

/* Unanswered bytes at which senders are paused: some hundred thousand ticks. They go on at half. */
#define MAX_PENDING (8 << 20)

/* A batch costs NATS and the daemons as much as some hundred ticks do. So after a turn that brought
 * many, batches wait until all earlier ones are answered, and a little for more. A quiet feed never
 * waits, and nor does a request. */
#define RUSH_TICKS 512
#define LINGER_MS 2
#define MAX_LINGER_MS 12

typedef struct batch {
    uint64_t number;
    size_t size;
    int64_t sent; /* steady clock */
    stubs stubs;
    struct batch *prev, *next;
} batch;

/* The way to one partition. */
typedef struct {
    bool urgent;
    uint64_t sealed, answered, heard;
    batch *unanswered;
    appender *log;
    draft open;
} lane;

typedef struct waiter {
    backend_synced *done;
    void *context;
    uint64_t deadline;
    size_t first, end; /* the partitions that it still waits for */
    bool lost;
    uint64_t *positions; /* to fill in with those of the batches; or NULL */
    struct waiter *prev, *next;
    uint64_t needs[]; /* a batch for each partition */
} waiter;

struct intake {
    cluster *owner;
    lane *lanes;
    waiter *waiters;
    size_t pending_size;
    uint64_t pending_ticks;
    size_t fresh;        /* ticks since the last turn */
    uint64_t rush_began; /* the first turn that brought many; or 0 */
    uint64_t rushed;     /* the last that brought many, or an answer */
    bool paused, progressed;
};

static void seal(intake *self, lane *to)
{
    wire_batch head = {.session = self->owner->session,
                       .number = ++to->sealed,
                       .time = clock_wall(),
                       .max_streams = self->owner->host->config->max_streams};
    batch *sent = memory_new(1, sizeof *sent);
    filterd_bytes message = draft_close(&to->open, head, &sent->stubs);
    sent->number = head.number;
    sent->size = message.size;
    sent->sent = clock_steady();
    if (!to->unanswered)
        to->heard = bus_now(self->owner->bus);
    DL_APPEND(to->unanswered, sent);
    appender_add(to->log, &message, head.number);
    to->urgent = false;

    self->pending_size += sent->size;
    if (self->pending_size > MAX_PENDING && !self->paused) {
        self->paused = true;
        server_pause(self->owner->host);
    }
}

static uint32_t format_for_all(const intake *self)
{
    return self->owner->members ? (uint32_t)members_format(self->owner->members) : WIRE_FORMAT;
}

static void open_batch(intake *self, lane *to)
{
    if (to->open.records.size && draft_is_full(&to->open))
        seal(self, to);
    if (!to->open.records.size)
        draft_open(&to->open, format_for_all(self));
}

filterd_bytes *intake_record(intake *self, size_t partition)
{
    lane *to = &self->lanes[partition];
    if (to->open.records.size && to->open.format < format_for_all(self))
        seal(self, to);
    open_batch(self, to);
    return &to->open.records;
}

/* A batch's models take over at its start, so what came before goes in a batch of its own. */
void intake_switch(intake *self, const wire_model *model)
{
    for (size_t i = 0; i < self->owner->shelf.partitions; i++) {
        lane *to = &self->lanes[i];
        if (to->open.records.size > sizeof(wire_batch))
            seal(self, to);
        open_batch(self, to);
        draft_add_model(&to->open, model);
    }
}

void intake_submit(intake *self, const hub_tick *ticks, size_t count)
{
    for (const hub_tick *tick = ticks; tick < ticks + count; tick++) {
        hub_model *model = hub_admit(self->owner->host->hub, tick);
        if (!model)
            continue;
        uint64_t digest = wire_digest(tick->stream, tick->stream_size);
        lane *to = &self->lanes[cluster_partition_of(self->owner, digest)];
        if (!draft_is_ready(&to->open, model)) {
            open_batch(self, to);
            draft_name_model(&to->open, self->owner->catalog, model);
        }
        draft_add_tick(&to->open, model, tick, digest);
        self->pending_ticks++;
        self->fresh++;
    }
}

void intake_forget(intake *self, hub_sender *sender)
{
    for (size_t i = 0; i < self->owner->shelf.partitions; i++) {
        stubs_forget(&self->lanes[i].open.stubs, sender);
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
    self->pending_ticks -= first->stubs.last.end;
    filterd_bytes_free(&first->stubs.runs);
    free(first);
}

void intake_answered(intake *self, size_t partition, uint64_t number, uint64_t position)
{
    lane *from = &self->lanes[partition];
    for (waiter *at = self->owner->bookmarks ? self->waiters : NULL; at; at = at->next)
        if (at->positions && at->needs[partition] == number)
            at->positions[partition] = position;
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

void intake_wait(intake *self, size_t partition, backend_synced *done, void *context)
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
        to->urgent = to->open.records.size > 0;
        wait->needs[i] = to->sealed + to->urgent;
    }
    DL_APPEND(self->waiters, wait);
    if (is_met(self, wait))
        end_wait(self, wait, NULL);
}

uint64_t intake_linger(const intake *self)
{
    uint64_t now = bus_now(self->owner->bus), end = self->rush_began + MAX_LINGER_MS;
    if (!self->pending_size && self->rushed + LINGER_MS < end)
        end = self->rushed + LINGER_MS;
    return self->rush_began && now < end ? end - now : 0;
}

void intake_mark(intake *self, uint64_t *positions, backend_synced *done, void *context)
{
    for (size_t i = 0; i < self->owner->shelf.partitions; i++) {
        intake_record(self, i);
        seal(self, &self->lanes[i]);
    }
    intake_wait(self, INTAKE_ALL, done, context);
    self->waiters->prev->positions = positions;
}

static bool lingers(intake *self)
{
    if (self->fresh >= RUSH_TICKS || (self->rush_began && self->progressed)) {
        self->rushed = bus_now(self->owner->bus);
        self->rush_began = self->rush_began ? self->rush_began : self->rushed;
    }
    self->fresh = 0;
    if (!intake_linger(self))
        self->rush_began = 0;
    return self->rush_began;
}

/* A batch fills while the one before it is on its round, unless somebody waits for it. */
void intake_turn(intake *self)
{
    bool lingering = lingers(self);
    for (size_t i = 0; i < self->owner->shelf.partitions; i++) {
        lane *to = &self->lanes[i];
        if (to->open.records.size && appender_is_idle(to->log) &&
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
        to->urgent = to->open.records.size > 0; /* ticks are stored even while they have no owner */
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
        if (self->lanes[i].open.records.size || !appender_is_idle(self->lanes[i].log))
            return false;
    return true;
}

bool intake_is_idle(const intake *self)
{
    for (size_t i = 0; i < self->owner->shelf.partitions; i++)
        if (self->lanes[i].open.records.size || self->lanes[i].unanswered)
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
    return self;
}

void intake_free(intake *self)
{
    while (self->waiters)
        end_wait(self, self->waiters, "the daemon is stopping");
    for (size_t i = 0; i < self->owner->shelf.partitions; i++) {
        lane *to = &self->lanes[i];
        while (to->unanswered)
            drop_first(self, to);
        appender_free(to->log);
        draft_free(&to->open);
    }
    free(self->lanes);
    free(self);
}
