/* `subscribe` with `from`, and the spans of `history`, in a cluster. The daemon that is asked
 * filters the matching streams again, a partition at a time. Where it meets the partition's last
 * report, a subscriber's live estimates take over. */
#pragma once

#include "daemon/cluster/node.h"

typedef struct cluster_replays cluster_replays;

cluster_replays *cluster_replays_new(cluster *node);

/* Fails those that are under way. */
void cluster_replays_free(cluster_replays *self);

/* As `replay` of the back end. The owners must be sending the pattern's estimates already. */
void cluster_replays_begin(cluster_replays *self, pubsub_subscription *subscription, uint64_t from);

/* As `read_span` of the back end. */
void cluster_replays_read(cluster_replays *self, backend_span *span);

/* True if there is more to do at once. */
bool cluster_replays_turn(cluster_replays *self);

size_t cluster_replays_count(const cluster_replays *self);
