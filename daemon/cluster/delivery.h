/* Reads the reports that owners send this daemon, drops repeats, and hands the rest to senders,
 * askers and subscribers. */
#pragma once

#include "daemon/cluster/cluster.h"

typedef struct delivery delivery;

/* `after` is a position in the stream of reports from before this session's first batch. */
delivery *delivery_new(cluster *owner, uint64_t after);
void delivery_free(delivery *self);

/* For each partition, that of its last report. Subscribers have had all up to there. */
const uint64_t *delivery_positions(const delivery *self);

/* Handles one message. False if there is none, or it has to wait for a model. */
bool delivery_step(delivery *self);

/* Handles a report that was made here. False if it must take the way through JetStream, behind
 * earlier ones that are still there. */
bool delivery_take_own(delivery *self, bytes_reader in);
