#include "daemon/cluster/members.h"

#include <math.h>
#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/base/log.h"
#include "daemon/cluster/partition.h"

/* A lease is counted in a daemon's own beats as NATS returns them, not by a clock. So one that was
 * frozen or cut off does not take everybody else for dead. */
#define BEATS_A_LEASE 5

/* A newcomer waits for so many, by which time all have answered its first. */
#define BEATS_TO_JOIN 3
#define JOINING_MS 50

typedef enum {
    BEAT_REGULAR,
    BEAT_GREETING,
    BEAT_FAREWELL
} beat_kind;

struct members {
    cluster *owner;
    bus_ear ear;
    char subject[BUS_SUBJECT_SIZE];
    member *all, *me;
    bool *mine;
    uint64_t echoes, next_beat;
    uint64_t last_beat, last_ticks;
    unsigned unanswered;
};

static uint64_t beat_ms(const members *self)
{
    return self->owner->lease_ms / BEATS_A_LEASE;
}

static void note_claims(members *self)
{
    filterd_bytes *claims = &self->me->claims;
    claims->size = 0;
    for (size_t i = 0; i < self->owner->shelf.partitions; i++) {
        members_claim claim;
        if (self->owner->partitions[i] && partition_claim(self->owner->partitions[i], &claim))
            filterd_bytes_append(claims, &claim, sizeof claim);
    }
}

static void beat(members *self, beat_kind kind)
{
    filterd_bytes message = {0};
    note_claims(self);
    filterd_bytes_u64(&message, WIRE_FORMAT);
    filterd_bytes_u64(&message, self->owner->session);
    filterd_bytes_u64(&message, kind);
    wire_put_text(&message, self->me->name);
    wire_put_blob(&message, self->me->claims.data, self->me->claims.size);
    filterd_bytes_u64(&message, self->me->format);
    filterd_bytes_u64(&message, self->me->rate);
    wire_require(&message);
    bus_send(self->owner->bus, self->subject, NULL, message.data, message.size);
    filterd_bytes_free(&message);
}

/* Rendezvous hashing with even shares: most partitions stay where they are when daemons change. */
static void assign(members *self)
{
    size_t partitions = self->owner->shelf.partitions, count = 0;
    for (member *at = self->all; at; at = at->next, count++)
        at->load = 0;
    for (size_t i = 0; i < partitions; i++) {
        size_t share = partitions / count; // NOLINT(clang-analyzer-core.DivideZero): it has itself
        share += i >= share * count;
        member *best = self->me;
        uint64_t highest = 0;
        for (member *at = self->all; at; at = at->next) {
            uint64_t pair[] = {at->session, i}, score = wire_digest(pair, sizeof pair);
            if (at->load < share && score >= highest) {
                highest = score;
                best = at;
            }
        }
        best->load++;
        self->mine[i] = best == self->me;
    }
}

static member *add(members *self, uint64_t session, const char *name)
{
    member *added = memory_new(1, sizeof *added);
    *added = (member){.session = session, .name = memory_strdup(name)};
    DL_APPEND(self->all, added);
    return added;
}

static void drop(members *self, member *gone)
{
    DL_DELETE(self->all, gone);
    filterd_bytes_free(&gone->claims);
    free(gone->name);
    free(gone);
}

static void part(members *self, member *gone, const char *how)
{
    log_info("cluster: %s %s", gone->name, how);
    drop(self, gone);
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
    for (member *at = self->all, *next; at; at = next) {
        next = at->next;
        if (at != self->me && ++at->missed > BEATS_A_LEASE)
            part(self, at, "has been silent for a lease");
    }
}

static void take_beat(members *self, bytes_reader in)
{
    uint64_t format = bytes_read_u64(&in), session = bytes_read_u64(&in);
    uint64_t kind = bytes_read_u64(&in);
    const char *name = wire_text(&in);
    bytes_reader claims = wire_blob(&in);
    if (format != WIRE_FORMAT || in.failed)
        return;
    member *sender = find(self, session);
    if (sender == self->me) {
        if (kind == BEAT_REGULAR)
            take_echo(self);
    } else if (kind == BEAT_FAREWELL) {
        if (sender)
            part(self, sender, "has left");
    } else {
        if (!sender) {
            log_info("cluster: %s is here", name);
            sender = add(self, session, name);
            assign(self);
            beat(self, BEAT_GREETING);
        }
        sender->format = in.size ? bytes_read_u64(&in) : WIRE_FORMAT;
        sender->rate = bytes_read_u64(&in);
        sender->missed = 0;
        sender->claims.size = 0;
        filterd_bytes_append(&sender->claims, claims.data, claims.size);
    }
}

static void on_message(void *context, natsMsg *message)
{
    take_beat(context, (bytes_reader){(const uint8_t *)natsMsg_GetData(message),
                                      (size_t)natsMsg_GetDataLength(message), false});
    bus_discard(message);
}

static void on_chore(void *context)
{
    members *self = context;
    uint64_t now = bus_now(self->owner->bus);
    if (now < self->next_beat)
        return;
    bool hurry = self->echoes + self->unanswered < BEATS_TO_JOIN;
    self->next_beat = now + (hurry ? JOINING_MS : beat_ms(self));
    self->unanswered++;
    uint64_t ticks = self->owner->host->stats.ticks;
    self->me->rate = (uint64_t)llround(1e3 * (double)(ticks - self->last_ticks) /
                                       (double)(now - self->last_beat));
    self->last_ticks = ticks;
    self->last_beat = now;
    beat(self, BEAT_REGULAR);
}

members *members_new(cluster *owner)
{
    members *self = memory_new(1, sizeof *self);
    self->owner = owner;
    self->mine = memory_new(owner->shelf.partitions, sizeof *self->mine);
    self->me = add(self, owner->session, owner->node);
    self->me->format = WIRE_SEQUELS;
    assign(self);
    self->ear = (bus_ear){.context = self, .hear = on_message, .chore = on_chore};
    bus_listen(owner->bus, &self->ear, shelf_name(&owner->shelf, self->subject, '.', "beat"));
    return self;
}

void members_free(members *self)
{
    beat(self, BEAT_FAREWELL);
    bus_unlisten(self->owner->bus, &self->ear);
    while (self->all)
        drop(self, self->all);
    free(self->mine);
    free(self);
}

const member *members_list(members *self)
{
    note_claims(self);
    return self->all;
}

bool members_has(const members *self, uint64_t session)
{
    return find(self, session) != NULL;
}

uint64_t members_format_of(const members *self, uint64_t session)
{
    const member *found = find(self, session);
    return found ? found->format : WIRE_FORMAT;
}

uint64_t members_format(const members *self)
{
    uint64_t format = self->echoes >= BEATS_TO_JOIN ? WIRE_SEQUELS : WIRE_FORMAT;
    for (const member *at = self->all; at; at = at->next)
        format = at->format < format ? at->format : format;
    return format;
}

bool members_is_mine(const members *self, size_t number)
{
    return self->echoes >= BEATS_TO_JOIN && self->mine[number];
}

bool members_are_cut_off(const members *self)
{
    return self->unanswered > BEATS_A_LEASE;
}

uint64_t members_clock(const members *self)
{
    return self->echoes * beat_ms(self);
}
