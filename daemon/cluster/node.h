/* Several daemons as one, on NATS JetStream. docs/cluster.md gives the design.
 *
 * A tick goes from the gateway's router to its partition's log. The partition's owner filters it,
 * and sends a report through its reporter to the delivery of each daemon that wants one. State and
 * reports follow from the log alone, so any daemon may compute them, even two at once.
 *
 * Each part uses only those before it in the struct below. */
#pragma once

#include "daemon/cluster/nats/jetstream.h"
#include "daemon/server.h"

/* How long a request waits for the cluster: twice what a failover or an election may take. */
#define CLUSTER_PATIENCE_MS 30000

/* This daemon's share of the cluster. */
typedef struct {
    server *host;
    uint64_t session; /* random, for each run of a daemon */
    char name[128];
    uint64_t lease_ms;
    uint64_t checkpoints, repeats; /* counts, for `stats` */

    /* Rises when JetStream may have lost something. Each part then stores again what it has. */
    uint64_t losses;

    nats_client *client;
    jetstream store;
    struct members *members;
    struct router *router;
    struct catalog *catalog;
    struct patterns *patterns;
    struct queries *queries;
    struct delivery *delivery;
    struct cursors *cursors; /* NULL without a history, like `replays` */
    struct recovery *recovery;
    struct reporter *reporter;
    struct alarm_log *alarm_log;
    struct election *election;     /* NULL without --mqtt */
    struct partition **partitions; /* NULL where another daemon owns it */
    struct cluster_replays *replays;
} cluster;

static inline size_t cluster_partition_of(const cluster *node, const char *stream, size_t size)
{
    return wire_partition(wire_digest(stream, size), node->store.partitions);
}

typedef struct {
    size_t first, end;
} cluster_range;

/* The partitions in which a stream may match the pattern. */
static inline cluster_range cluster_partitions_of(const cluster *node, const char *pattern)
{
    size_t only = cluster_partition_of(node, pattern, strlen(pattern));
    return strpbrk(pattern, "*>") ? (cluster_range){0, node->store.partitions}
                                  : (cluster_range){only, only + 1};
}

/* The loop's time in milliseconds. */
static inline uint64_t cluster_now(const cluster *node)
{
    return nats_client_now(node->client);
}
