/* A partition's checkpoints in JetStream, and how much of its log stays with them. The calls block.
 */
#pragma once

#include "daemon/cluster/shelf.h"

/* Stores the state at a position, then drops the log and the checkpoints before it, but for the
 * shelf's history. Two daemons may do so at once, and in any order: the highest position counts. */
bool checkpoints_put(const shelf *store, size_t partition, uint64_t position,
                     const filterd_bytes *state, filterd_error *error);

/* These leave `out` empty for the state before the first batch. */
bool checkpoints_get_newest(const shelf *store, size_t partition, filterd_bytes *out,
                            filterd_error *error);

/* The last or the oldest up to that position from which the log goes on. With `out` NULL it only
 * looks. It sets `gone` if the cause of a failure is that there is none. */
bool checkpoints_get_base(const shelf *store, size_t partition, uint64_t position, bool oldest,
                          filterd_bytes *out, bool *gone, filterd_error *error);
