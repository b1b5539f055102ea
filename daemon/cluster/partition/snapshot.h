/* A partition's state as bytes: a format and the position, then its clock, models, sessions and
 * streams.
 *
 * It is saved a slice at a time while later batches are applied. A stream that one of those is
 * about to change is saved first, so the result is the state at the position where it began. */
#pragma once

#include "daemon/cluster/partition/state.h"

/* Starts as {0}. */
typedef struct {
    partition_state *state; /* NULL unless it is being saved */
    filterd_bytes head, displaced;
    struct snapshot_piece *pieces; /* the rest, in order */
    struct snapshot_piece *early;  /* streams that were saved ahead of their turn */
    size_t left;                   /* streams */
    bool failed;
    int64_t running; /* the hub's clock */
} snapshot;

/* Between batches, when no model is switching. The state must last until snapshot_step is done. */
void snapshot_begin(snapshot *self, partition_state *state);

/* Between batches, until the deadline or until the hub is busy. STATE_WAITING while there is more
 * to do. It fails if a model has changed or a stream has gone meanwhile. */
state_result snapshot_step(snapshot *self, int64_t deadline);

/* Puts the whole of a finished one in `head`. Any thread may call these for such a one. */
void snapshot_join(snapshot *self);
void snapshot_free(snapshot *self);

/* On the loop, before snapshot_load: gets the state the models that the bytes name. False while one
 * is being fetched. */
bool snapshot_fetch_models(partition_state *state, bytes_reader in);

/* Into a new state, on any thread. After a failure it is only fit to be freed. No bytes leave it
 * new. */
bool snapshot_load(partition_state *state, bytes_reader in, filterd_error *error);
