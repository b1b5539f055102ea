/* The webhook's queue in a cluster. Every daemon with a webhook pulls from one durable consumer of
 * the alarm log, which lends out one alarm at a time. So they keep the order between them, and one
 * that dies leaves its alarm to the others. */
#pragma once

#include "daemon/cluster/node.h"

/* It blocks while it makes the stream and the consumer. */
alarm_queue *alarm_consumer_new(cluster *node);

/* NULL is allowed. */
void alarm_consumer_free(alarm_queue *queue);
