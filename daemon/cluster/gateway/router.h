/* Takes what this daemon's clients send to the partitions' logs, in batches, and keeps track of
 * each batch until its owner has answered it. */
#pragma once

#include "daemon/cluster/node.h"
#include "proto/cluster/log_batch.h"

#define ROUTER_ALL SIZE_MAX /* partitions */

typedef struct router router;

router *router_new(cluster *node);

/* Fails those who wait. */
void router_free(router *self);

/* As `submit` and `forget` of the back end. */
void router_submit(router *self, const hub_tick *ticks, size_t count);
void router_forget(router *self, const hub_sender *sender);

/* Adds a record other than a tick, for one partition or ROUTER_ALL. With NULL it only sees to it
 * that a batch is sent, whose answer will tell how far the partition has got. */
void router_add(router *self, size_t partition, const wire_record *record);

/* Records in every partition that this version takes over from here on. It must come before the
 * first tick that is checked against it. */
void router_switch(router *self, const wire_model *model);

/* Calls back, now or later, once all that the partition has been given is stored and answered. */
void router_wait(router *self, size_t partition, backend_synced *done, void *context);

/* The same, and `*ready` must be true too. Call router_recheck once it has become so. */
void router_wait_for(router *self, size_t partition, const bool *ready, backend_synced *done,
                     void *context);
void router_recheck(router *self);

/* As router_wait for all partitions, each of which gets a batch at once. It fills in their
 * positions, which lie after all that has been given, and before all that follows. */
void router_mark(router *self, uint64_t *positions, backend_synced *done, void *context);

/* Sends the batches that are due, and calls back those whose wait is over. Returns the milliseconds
 * for which it holds batches back, after which it needs another turn; or 0. */
uint64_t router_turn(router *self);

/* Handles timeouts. */
void router_poll(router *self);

/* For recovery.c. A partition's batches are held back from the first sign that its log may have
 * lost some. A hold is known by the time at which it began, or was renewed; 0 is none. */
void router_hold(router *self, size_t partition);
uint64_t router_held_since(const router *self, size_t partition);

/* Ends the hold, unless it has been renewed, and sends all unanswered batches again. */
bool router_release(router *self, size_t partition, uint64_t hold);

/* A position that the log has reached, by its acknowledgements and owners' heartbeats. */
uint64_t router_known_position(router *self, size_t partition);

/* How the tick at that place in the batch of that number ended. The tag is filled in. */
void router_outcome(router *self, size_t partition, uint64_t number, uint32_t tick,
                    hub_outcome *outcome);

/* The batch lies at that position, and all its outcomes have been given. */
void router_answered(router *self, size_t partition, uint64_t number, uint64_t position);

typedef struct {
    uint64_t ticks;    /* that are not answered */
    uint64_t delay_ms; /* the longest that a partition which owes an answer has given none */
    bool unstored, unanswered;
} router_backlog;

router_backlog router_backlog_of(const router *self);
