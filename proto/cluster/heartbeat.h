/* What each daemon tells all others several times a lease. */
#pragma once

#include "proto/cluster/wire.h"

typedef enum {
    HEARTBEAT_REGULAR,
    HEARTBEAT_EXTRA, /* out of turn, so it does not count towards a lease */
    HEARTBEAT_FAREWELL
} heartbeat_kind;

/* A partition that the daemon filters. */
typedef struct WIRE_PACKED {
    uint64_t partition, position, lag, streams;
} heartbeat_claim;

typedef struct {
    uint64_t session, kind;
    const char *name;
    const heartbeat_claim *claims;
    size_t claim_count;
    uint64_t rate;   /* ticks a second that it has lately taken */
    uint64_t format; /* the latest of batches and reports that it reads */
} heartbeat;

void heartbeat_encode(const heartbeat *beat, filterd_bytes *out);

/* The result points into the message. False if it is malformed, or in a later format. */
bool heartbeat_decode(bytes_reader message, heartbeat *out);
