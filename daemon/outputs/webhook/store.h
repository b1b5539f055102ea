/* Keeps the webhook's queue in the data directory, with the journal's position at that moment.
 * After a crash, the alarms since then are computed again from the journal. */
#pragma once

#include "daemon/outputs/webhook/queue.h"
#include "daemon/server.h"

typedef struct webhook_store webhook_store;

/* Fills the queue, which it borrows. NULL on failure. */
webhook_store *webhook_store_open(server *host, webhook_queue *queue, filterd_error *error);

/* Saves, off the loop, if that is due. */
void webhook_store_turn(webhook_store *self);

/* Once the loop has ended: saves for the last time. */
void webhook_store_close(webhook_store *self);
