/* A lone daemon's alarms that wait for the webhook, in memory. */
#pragma once

#include "daemon/backend.h"

typedef struct waiting_alarm {
    struct waiting_alarm *prev, *next;
    size_t size;
    char body[]; /* terminated */
} waiting_alarm;

typedef struct {
    alarm_queue shared; /* first, so that it can be cast back */
    waiting_alarm *list;
    size_t bytes, most_bytes;
    uint64_t changes;
} webhook_queue;

void webhook_queue_init(webhook_queue *self, size_t most_bytes);
void webhook_queue_free(webhook_queue *self);

/* To make room it drops the oldest, so that the receiver ends up with the present state. The very
 * first stays, since it may be on its way. */
void webhook_queue_add(webhook_queue *self, const void *body, size_t size);
void webhook_queue_add_notice(webhook_queue *self, const alarm_notice *notice);
