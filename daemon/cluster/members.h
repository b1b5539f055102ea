/* Which daemons are alive, and which of them should own each partition.
 *
 * Each sends a heartbeat several times a lease, and works the owners out from those that it hears.
 * For a moment they may disagree, which costs work done twice or a pause, and nothing else. */
#pragma once

#include "daemon/cluster/node.h"
#include "proto/cluster/heartbeat.h"

typedef struct members members;

typedef struct member {
    uint64_t session;
    char *name;
    uint64_t rate;   /* ticks a second that it took, between its last two heartbeats */
    uint64_t format; /* the latest of reports that it reads */
    unsigned missed; /* how many of this daemon's heartbeats have come back since its last */
    size_t load;     /* partitions that it should own */
    struct member *prev, *next;
} member;

/* Who last said that it filters a partition, and what it said. */
typedef struct {
    const member *owner; /* or NULL, and then the claim is zero */
    heartbeat_claim claim;
    uint64_t heard; /* when, if it is another daemon */
} members_holding;

members *members_new(cluster *node);

/* Begins to send heartbeats, and so to take partitions. */
void members_join(members *self);

/* Tells the others, who take over at once. */
void members_free(members *self);

/* This daemon is the first. */
const member *members_list(const members *self);
size_t members_count(const members *self);
bool members_has(const members *self, uint64_t session);

/* The format in which to report to it. */
uint64_t members_format_for(const members *self, uint64_t session);

/* A partition that has gone to another daemon is kept until that has loaded it. */
bool members_should_own(const members *self, size_t partition);

/* For this daemon's own partitions: it filters one, or with NULL no longer does. */
void members_claim(members *self, size_t partition, const heartbeat_claim *claim);
const members_holding *members_holding_of(const members *self, size_t partition);

/* Whether its own heartbeats have not come back for a lease. */
bool members_are_cut_off(const members *self);

/* Milliseconds for which it has been in touch with NATS. It stands still during an outage. */
uint64_t members_clock(const members *self);
