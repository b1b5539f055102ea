/* How long each model that is stored in the data directory is needed. Checkpoints carry the list
 * across restarts. */
#pragma once

#include "daemon/hub/hub.h"
#include "proto/journal/checkpoint.h"

/* Starts with no `uses`. */
typedef struct {
    const char *dir;
    filterd_bytes uses; /* journal_model_use, for each stored model */
} stored_models;

/* Lists it as in force. With `unless_listed`, one that is listed stays as it is. */
void stored_models_add(stored_models *self, const char *hash, bool unless_listed);

/* Notes that those which the hub no longer runs are needed only up to this position. */
void stored_models_refresh(stored_models *self, hub *streams, uint64_t position);

/* Notes that something at this position refers to it, though it may no longer be in force. */
void stored_models_extend(stored_models *self, const char *hash, uint64_t position);

/* Deletes those that nothing from `oldest` on refers to. */
void stored_models_collect(stored_models *self, uint64_t oldest);
