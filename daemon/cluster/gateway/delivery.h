/* Reads the reports that owners send this daemon, drops repeats, and hands the rest to senders,
 * queries and subscribers. */
#pragma once

#include "daemon/cluster/nats/consumer.h"
#include "daemon/cluster/node.h"

typedef struct delivery delivery;

delivery *delivery_new(cluster *node);
void delivery_free(delivery *self);

/* For each partition, that of its last report. Subscribers have had all up to there. */
const uint64_t *delivery_positions(const delivery *self);

/* The last message in the stream of reports. If that has gone, the stream must be read anew. */
consumer_place delivery_last_received(const delivery *self);
void delivery_start_over(delivery *self);

/* Handles one report, or as much of it as the deadline allows, by the steady clock. False if there
 * is none, or it has to wait for a model. */
bool delivery_step(delivery *self, int64_t deadline);

/* Whether subscribers have had part of a report, and so more than the positions say. */
bool delivery_is_within_report(const delivery *self);
