/* The binary parts of `ticks` and of packed subscriptions: little-endian, and unaligned. */
#pragma once

#include <stdint.h>

#define RPC_NOW INT64_MIN    /* as a time: the daemon's clock */
#define RPC_MAX_SOURCE 64    /* bytes in the name of an id's source */
#define RPC_TICKS_ERRORS 100 /* refusals that the result of `ticks` spells out */

/* One estimate in the `rows` of an "estimates" notification. `width` doubles follow it. */
typedef struct {
    uint64_t seq;
    int64_t t;
    uint32_t flags;   /* FILTERD_FLAG_* */
    uint32_t engines; /* bit 0 reference, 1 filterformer, 2 variational: it ran */
} rpc_row;

_Static_assert(sizeof(rpc_row) == 24, "rpc_row is sent as it is");
