/* `subscribe` with `from` in a cluster. The subscriber's daemon filters the matching streams again,
 * a partition at a time, from a checkpoint and the log. Where it meets the partition's last report,
 * the live estimates take over. */
#pragma once

#include "daemon/cluster/node.h"

typedef struct cluster_replays cluster_replays;

cluster_replays *cluster_replays_new(cluster *node);

/* Fails those that are under way. */
void cluster_replays_free(cluster_replays *self);

/* As `replay` of the back end. The owners must be sending the pattern's estimates already. */
rpc_code cluster_replays_begin(cluster_replays *self, pubsub_subscription *subscription,
                               uint64_t from, filterd_error *error);

/* True if there is more to do at once. */
bool cluster_replays_turn(cluster_replays *self);

size_t cluster_replays_count(const cluster_replays *self);
