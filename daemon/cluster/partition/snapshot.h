/* A partition's state as bytes: a format and the position, then its clock, models, sessions and
 * streams.
 */
#pragma once

#include "daemon/cluster/partition/state.h"

void snapshot_save(const partition_state *state, filterd_bytes *out);

/* Into a new state, which after a failure is only fit to be freed. No bytes leave it new. */
state_result snapshot_load(partition_state *state, bytes_reader in, filterd_error *error);
