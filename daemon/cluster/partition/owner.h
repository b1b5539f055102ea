/* A partition that this daemon owns: it loads the checkpoint, follows the log from there, sends the
 * reports and takes checkpoints. It can be dropped at any moment, as a crash would drop it. */
#pragma once

#include "daemon/cluster/node.h"

typedef struct partition partition;

partition *partition_new(cluster *node, size_t number);
void partition_free(partition *self);

/* Applies a slice of a batch, or of other work. False if there is none, or it has to wait. */
bool partition_step(partition *self);

/* Does what is due by the clock: loading, storing checkpoints, and keeping time. */
void partition_poll(partition *self);
