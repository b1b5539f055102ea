#include "daemon/cluster/members.h"

#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/base/log.h"

/* A lease is counted in a daemon's own heartbeats as NATS returns them, not by a clock. So one that
 * was frozen or cut off does not take everybody else for dead. */
#define BEATS_A_LEASE 5

/* A newcomer waits for so many, by which time all others have answered its first. */
#define BEATS_TO_JOIN 3

typedef struct {
    members_holding held;
    bool assigned; /* to this daemon */
    bool relieved; /* another has claimed it since it was last assigned to this one */
} slot;

struct members {
    cluster *node;
    nats_subscription beats;
    member *all; /* this daemon is the first */
    uint64_t echoes, next_beat;
    uint64_t last_beat, last_ticks;
    unsigned unanswered;
    bool claims_changed;
    slot slots[]; /* for each partition */
};

static uint64_t beat_ms(const members *self)
{
    return self->node->lease_ms / BEATS_A_LEASE;
}

static void beat(members *self, heartbeat_kind kind)
{
    heartbeat_claim *claims = memory_new(self->node->store.partitions, sizeof *claims);
    heartbeat own = {self->node->session, kind,           self->all->name, claims, 0,
                     self->all->rate,     WIRE_LOG_FORMAT};
    for (size_t i = 0; i < self->node->store.partitions; i++)
        if (self->slots[i].held.owner == self->all)
            claims[own.claim_count++] = self->slots[i].held.claim;
    self->claims_changed = false;
    filterd_bytes message = {0};
    heartbeat_encode(&own, &message);
    nats_client_publish(self->node->client, self->beats.subject, NULL, message.data, message.size);
    filterd_bytes_free(&message);
    free(claims);
}

/* Rendezvous hashing with even shares: most partitions stay where they are when daemons change. */
static void assign(members *self)
{
    size_t partitions = self->node->store.partitions, count = 0;
    for (member *at = self->all; at; at = at->next, count++)
        at->load = 0;
    for (size_t i = 0; i < partitions; i++) {
        size_t share = partitions / count; // NOLINT(clang-analyzer-core.DivideZero): it has itself
        share += i >= share * count;
        member *best = self->all;
        uint64_t highest = 0;
        for (member *at = self->all; at; at = at->next) {
            uint64_t pair[] = {at->session, i}, score = wire_digest(pair, sizeof pair);
            if (at->load < share && score >= highest) {
                highest = score;
                best = at;
            }
        }
        best->load++;
        self->slots[i].relieved &= !self->slots[i].assigned;
        self->slots[i].assigned = best == self->all;
    }
}

static member *add(members *self, uint64_t session, const char *name)
{
    member *added = memory_new(1, sizeof *added);
    *added = (member){.session = session, .name = memory_strdup(name)};
    DL_APPEND(self->all, added);
    assign(self);
    return added;
}

static void drop_claims(members *self, const member *owner)
{
    for (size_t i = 0; i < self->node->store.partitions; i++)
        if (self->slots[i].held.owner == owner)
            self->slots[i].held = (members_holding){0};
}

static void drop(members *self, member *gone, const char *how)
{
    log_info("cluster: %s %s", gone->name, how);
    drop_claims(self, gone);
    DL_DELETE(self->all, gone);
    free(gone->name);
    free(gone);
    assign(self);
}

static member *find(const members *self, uint64_t session)
{
    member *found;
    DL_SEARCH_SCALAR(self->all, found, session, session);
    return found;
}

static void take_echo(members *self)
{
    self->echoes++;
    self->unanswered = 0;
    for (member *at = self->all->next, *next; at; at = next) {
        next = at->next;
        if (++at->missed > BEATS_A_LEASE)
            drop(self, at, "has been silent for a lease");
    }
}

static void take_beat(members *self, const heartbeat *heard)
{
    member *sender = find(self, heard->session);
    if (sender == self->all) {
        if (heard->kind == HEARTBEAT_REGULAR)
            take_echo(self);
        return;
    }
    if (heard->kind == HEARTBEAT_FAREWELL) {
        if (sender)
            drop(self, sender, "has left");
        return;
    }
    if (!sender) {
        log_info("cluster: %s is here", heard->name);
        sender = add(self, heard->session, heard->name);
        beat(self, HEARTBEAT_EXTRA);
    }
    sender->rate = heard->rate;
    sender->format = heard->format;
    sender->missed = 0;
    drop_claims(self, sender);
    for (const heartbeat_claim *at = heard->claims; at < heard->claims + heard->claim_count; at++) {
        if (at->partition >= self->node->store.partitions)
            continue;
        slot *claimed = &self->slots[at->partition];
        claimed->relieved = true;
        if (claimed->held.owner != self->all || !claimed->assigned)
            claimed->held = (members_holding){sender, *at, cluster_now(self->node)};
    }
}

static void on_message(void *context, natsMsg *message)
{
    heartbeat heard;
    if (heartbeat_decode(nats_client_payload(message), &heard))
        take_beat(context, &heard);
    natsMsg_Destroy(message);
}

static void on_poll(void *context)
{
    members *self = context;
    uint64_t now = cluster_now(self->node), ticks = self->node->host->stats.ticks;
    if (now < self->next_beat) {
        if (self->claims_changed)
            beat(self, HEARTBEAT_EXTRA);
        return;
    }
    bool joining = self->echoes + self->unanswered < BEATS_TO_JOIN;
    self->next_beat = now + (joining ? 1 : beat_ms(self));
    self->unanswered++;
    self->all->rate = 1000 * (ticks - self->last_ticks) / (now - self->last_beat);
    self->last_ticks = ticks;
    self->last_beat = now;
    beat(self, HEARTBEAT_REGULAR);
}

members *members_new(cluster *node)
{
    members *self = memory_new(1, sizeof *self + node->store.partitions * sizeof(slot));
    self->node = node;
    self->beats =
        (nats_subscription){.context = self, .on_message = on_message, .on_poll = on_poll};
    add(self, node->session, node->name);
    return self;
}

void members_join(members *self)
{
    char subject[NATS_SUBJECT_SIZE];
    nats_client_subscribe(self->node->client, &self->beats,
                          jetstream_subject(&self->node->store, subject, "beat"));
}

void members_free(members *self)
{
    if (self->beats.id)
        beat(self, HEARTBEAT_FAREWELL);
    nats_client_unsubscribe(self->node->client, &self->beats);
    for (member *at = self->all, *next; at; at = next) {
        next = at->next;
        free(at->name);
        free(at);
    }
    free(self);
}

const member *members_list(const members *self)
{
    return self->all;
}

size_t members_count(const members *self)
{
    size_t count;
    const member *at;
    DL_COUNT(self->all, at, count);
    return count;
}

bool members_has(const members *self, uint64_t session)
{
    return find(self, session) != NULL;
}

uint64_t members_format_for(const members *self, uint64_t session)
{
    const member *found = find(self, session);
    return found && found->format == 2 ? 2 : WIRE_LOG_FORMAT;
}

bool members_should_own(const members *self, size_t partition)
{
    const slot *at = &self->slots[partition];
    return self->echoes >= BEATS_TO_JOIN &&
           (at->assigned || (at->held.owner == self->all && !at->relieved));
}

void members_claim(members *self, size_t partition, const heartbeat_claim *claim)
{
    slot *at = &self->slots[partition];
    if (claim && !at->assigned && at->relieved)
        return;
    self->claims_changed |= (at->held.owner == self->all) != (claim != NULL);
    if (claim)
        at->held = (members_holding){self->all, *claim, 0};
    else if (at->held.owner == self->all)
        at->held = (members_holding){0};
}

const members_holding *members_holding_of(const members *self, size_t partition)
{
    return &self->slots[partition].held;
}

bool members_are_cut_off(const members *self)
{
    return self->unanswered > BEATS_A_LEASE;
}

uint64_t members_clock(const members *self)
{
    /* A newcomer's first beats follow each other at once, so no time is counted for them. */
    return self->echoes > BEATS_TO_JOIN ? (self->echoes - BEATS_TO_JOIN) * beat_ms(self) : 0;
}
