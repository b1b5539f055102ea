/* A partition that this daemon owns: it loads the checkpoint, follows the log from there, sends the
 * reports and takes checkpoints. It can be dropped at any moment, as a crash would. */
#pragma once

#include "daemon/cluster/cursor.h"
#include "daemon/cluster/members.h"

typedef struct partition partition;

partition *partition_new(cluster *owner, size_t number);
void partition_free(partition *self);

/* Applies one batch. False if there is none, or it has to wait. */
bool partition_step(partition *self);

void partition_chore(partition *self);

/* False until its checkpoint is loaded. */
bool partition_claim(const partition *self, members_claim *out);

cursor *partition_read_log(const cluster *owner, size_t number, uint64_t after);
