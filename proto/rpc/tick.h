/* A short cut for the commonest frame: a `tick` notification as MessagePack libraries write it.
 * It reads one in a single pass, with no objects in between. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RPC_PLAIN_VALUES 15

typedef struct {
    const char *stream, *source; /* in the frame; source is NULL without an id */
    size_t stream_size, source_size;
    int64_t t, id; /* t may be RPC_NOW */
    size_t value_count;
    double values[RPC_PLAIN_VALUES];
} rpc_plain_tick;

/* The frame's size, which is under 1 KB. 0 if it is partial, faulty or spelt another way: the
 * general reader then decides. */
size_t rpc_tick_read(const uint8_t *data, size_t size, rpc_plain_tick *out);
