/* Estimates that wait, in order, for a subscriber. One thread uses a spool at a time. */
#pragma once

#include "daemon/hub/pubsub.h"

/* Starts as {0}. */
typedef struct {
    filterd_bytes entries; /* `failed` if one could not be kept */
    size_t sent;           /* bytes of them */
    struct spool_model *models;
    filterd_bytes frame;
} spool;

/* Copies the estimate and retains the model. */
void spool_add(spool *self, const char *stream, const filterd_model *model,
               const filterd_estimate *estimate);

/* Gives the subscriber the estimates and their alarms: as many as it has room for, or with `all`
 * every one. Returns how many estimates it gave. */
size_t spool_send(spool *self, const pubsub_subscriber *subscriber, bool all);

static inline size_t spool_bytes(const spool *self)
{
    return self->entries.size - self->sent;
}

void spool_free(spool *self);
