/* Which daemons are alive, and which of them should own each partition.
 *
 * Each announces itself several times a lease, and works the owners out from those that it hears.
 * For a moment they may disagree, which costs work done twice or a pause, and nothing else. */
#pragma once

#include "daemon/cluster/cluster.h"

typedef struct members members;

/* What its owner last said of a partition. */
typedef struct WIRE_PACKED {
    uint64_t partition, position, lag, streams;
} members_claim;

typedef struct member {
    uint64_t session;
    char *name;
    uint64_t format; /* the latest that it reads */
    unsigned missed; /* of this daemon's announcements that came back since its last */
    uint64_t rate;   /* ticks a second that it took and had accepted, between its last two */
    filterd_bytes claims;
    size_t load;
    struct member *prev, *next;
} member;

members *members_new(cluster *owner);

/* Tells the others, who take over at once. */
void members_free(members *self);

/* This daemon is among them. */
const member *members_list(members *self);

bool members_has(const members *self, uint64_t session);

/* The latest format that a daemon is known to read; and that all do. */
uint64_t members_format_of(const members *self, uint64_t session);
uint64_t members_format(const members *self);

bool members_is_mine(const members *self, size_t number);

/* Whether its own announcements have not come back for a lease. */
bool members_are_cut_off(const members *self);

/* Milliseconds for which it has been in touch with NATS. It stands still during an outage. */
uint64_t members_clock(const members *self);
