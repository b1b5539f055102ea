/* The reports for one daemon travel together, as a parcel. A parcel can be larger than a NATS
 * message, so each message is a fragment_head and a piece of one. */
#pragma once

#include "proto/cluster/wire.h"

typedef struct WIRE_PACKED {
    uint64_t format;
    uint64_t sender, parcel; /* a random number, and a count of that sender's parcels */
    uint64_t offset, size;   /* of this piece in the parcel; of the whole parcel */
} fragment_head;

#define FRAGMENT_SIZE (WIRE_MESSAGE_SIZE - sizeof(fragment_head))

/* The message with the piece at the head's offset, which moves on. The caller takes it over. */
filterd_bytes fragments_cut(fragment_head *head, bytes_reader parcel);

/* Puts parcels together. Starts as {0}, with `limit` set. */
typedef struct {
    size_t limit, count; /* of senders with an unfinished parcel; past the limit the oldest goes */
    struct fragments_parcel *parcels, *finished;
    uint64_t format; /* of the last message */
} fragments;

/* Gives the parcel that the message completes, or else an empty one. That is valid until the next
 * call, and while the message is. A sender's messages must come in order, each any number of times.
 * `position` is the message's in its stream. False if its format is unknown. */
bool fragments_add(fragments *self, bytes_reader message, uint64_t position, bytes_reader *parcel);

/* Gives the caller the memory of the parcel just completed. Empty if it came as one message. */
filterd_bytes fragments_take(fragments *self);

/* Frees all parcels. Returns the position at which the earliest began, or else UINT64_MAX. */
uint64_t fragments_clear(fragments *self);
