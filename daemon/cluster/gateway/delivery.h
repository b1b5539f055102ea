/* Reads the reports that owners send this daemon, drops repeats, and hands the rest to senders,
 * queries and subscribers. */
#pragma once

#include "daemon/cluster/node.h"

typedef struct delivery delivery;

delivery *delivery_new(cluster *node);
void delivery_free(delivery *self);

/* For each partition, that of its last report. Subscribers have had all up to there. */
const uint64_t *delivery_positions(const delivery *self);

/* Handles one message. False if there is none, or it has to wait for a model. */
bool delivery_step(delivery *self);
