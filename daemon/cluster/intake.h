/* What this daemon's clients send, from the hub's router until the owners have answered it. */
#pragma once

#include "daemon/cluster/cluster.h"

#define INTAKE_ALL SIZE_MAX /* partitions */

typedef struct intake intake;

/* Becomes the router of the server's hub. */
intake *intake_new(cluster *owner);

/* Fails those who wait. */
void intake_free(intake *self);

/* Where to append one record other than a tick, in any format that all members read. */
filterd_bytes *intake_record(intake *self, size_t partition);

/* Records in every partition that this version takes over from here on. */
void intake_switch(intake *self, const wire_model *model);

/* Calls back, now or later, once all that the partition has been given is stored and answered. */
void intake_wait(intake *self, size_t partition, backend_synced *done, void *context);

/* The same for all partitions, each of which gets a batch at once. It fills in their positions,
 * which lie after all that has been given, and before all that follows. */
void intake_mark(intake *self, uint64_t *positions, backend_synced *done, void *context);

/* Sends the batches that are due. */
void intake_turn(intake *self);
void intake_chore(intake *self);

/* Milliseconds for which it holds batches back, after which it needs another turn; or 0. */
uint64_t intake_linger(const intake *self);

/* How the tick at that place in the batch of that number ended; its tag is filled in. */
void intake_outcome(intake *self, size_t partition, uint64_t number, uint32_t tick,
                    hub_outcome *outcome);

/* All outcomes of the batch have been given. */
void intake_answered(intake *self, size_t partition, uint64_t number, uint64_t position);

bool intake_is_stored(const intake *self);
bool intake_is_idle(const intake *self);     /* all is answered too */
uint64_t intake_pending(const intake *self); /* ticks */

/* The longest that JetStream has kept a batch waiting, in milliseconds. */
uint64_t intake_delay(const intake *self);

/* As in backend.h. */
void intake_submit(intake *self, const hub_tick *ticks, size_t count);
void intake_forget(intake *self, hub_sender *sender);
