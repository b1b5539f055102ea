/* Stores the alarms of this daemon's partitions in JetStream, for the webhook: in order, and each
 * once however many owners compute it. They are dropped if no daemon of the cluster has ever had a
 * webhook. */
#pragma once

#include "daemon/cluster/node.h"

typedef struct alarm_log alarm_log;

/* Where an alarm arose, which is the same for every owner. */
typedef struct {
    size_t partition;
    uint64_t position; /* of the batch */
    int64_t time;      /* of the batch */
} alarm_origin;

alarm_log *alarm_log_new(cluster *node);
void alarm_log_free(alarm_log *self);

/* The alarms of the batch in hand. Starts as {0}. */
typedef struct {
    struct alarm_entry *first;
} alarm_batch;

void alarm_log_gather(alarm_log *self, alarm_batch *batch, const alarm_notice *notice);

/* Both leave the batch empty. */
void alarm_log_add(alarm_log *self, alarm_batch *batch, alarm_origin origin);
void alarm_log_discard(alarm_log *self, alarm_batch *batch);

void alarm_log_turn(alarm_log *self);

/* Whether JetStream has all that the partition added up to that position. */
bool alarm_log_has_stored(const alarm_log *self, size_t partition, uint64_t position);

/* The JSON in a stored message, terminated as the message is; NULL for a later format. */
const char *alarm_log_body(const char *message);

/* For a task's `run`: makes the stream, of at most so many bytes, unless it is there. */
bool alarm_log_provide(const jetstream *store, size_t size, filterd_error *error);
