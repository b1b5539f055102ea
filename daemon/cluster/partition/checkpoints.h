/* A partition's checkpoints in JetStream, and how much of its log stays with them. All calls block.
 */
#pragma once

#include "daemon/cluster/nats/jetstream.h"

/* Stores the state at a position, then drops the log and the checkpoints before it, but for the
 * history. Two daemons may do so at once, and in any order: the highest position counts. */
bool checkpoints_put(const jetstream *store, size_t partition, uint64_t position,
                     const filterd_bytes *state, filterd_error *error);

/* These leave `out` empty for the state before the first batch. */
bool checkpoints_get_newest(const jetstream *store, size_t partition, filterd_bytes *out,
                            filterd_error *error);

/* Of those that lie up to that position and from which the log goes on: the last whose batch was
 * stored before the time, or else the oldest. With `out` NULL it only looks. It sets `gone` if the
 * cause of a failure is that there is none. */
bool checkpoints_get_base(const jetstream *store, size_t partition, uint64_t position, int64_t time,
                          filterd_bytes *out, bool *gone, filterd_error *error);
