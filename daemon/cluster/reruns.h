/* `subscribe` with `from` in a cluster. The subscriber's daemon filters the matching streams again,
 * a partition at a time, from a checkpoint and the log. Where it meets the partition's last report,
 * the live estimates take over. */
#pragma once

#include "daemon/cluster/cluster.h"

typedef struct reruns reruns;

reruns *reruns_new(cluster *owner);

/* Fails those that are under way. */
void reruns_free(reruns *self);

/* As `replay` in server_store. The owners must be sending the pattern's estimates already. */
rpc_code reruns_begin(reruns *self, pubsub_subscription *subscription, uint64_t from,
                      filterd_error *error);

/* True if there is more to do at once. */
bool reruns_turn(reruns *self);

size_t reruns_count(const reruns *self);
