/* Several daemons as one, on NATS JetStream. docs/cluster.md gives the design.
 *
 * A tick goes: intake, its partition's log, the owner (partition), a report, delivery. A
 * partition's state and reports follow from its log alone, so any daemon may compute them, even two
 * at once. */
#pragma once

#include "daemon/cluster/shelf.h"

/* How long a request waits for the cluster: twice what a failover or an election may take. */
#define CLUSTER_PATIENCE_MS 30000

typedef struct {
    server *host;
    bus *bus;
    shelf shelf;
    uint64_t session;
    char node[128];
    uint64_t lease_ms;

    struct catalog *catalog;
    struct members *members;
    struct intake *intake;
    struct interest *interest;
    struct questions *questions;
    struct delivery *delivery;
    struct couriers *couriers;
    struct bookmarks *bookmarks; /* these two are NULL without --data */
    struct reruns *reruns;
    struct partition **partitions; /* NULL where another daemon owns it */

    uint64_t checkpoints, repeats;
} cluster;

/* Given the wire_digest of the stream's name. */
static inline size_t cluster_partition_of(const cluster *self, uint64_t digest)
{
    return (size_t)((digest >> 32) * self->shelf.partitions >> 32);
}

/* status.c: hooks of the server. */
void cluster_stats(void *context, filterd_bytes *out);
void cluster_metrics(void *context, filterd_bytes *out);
