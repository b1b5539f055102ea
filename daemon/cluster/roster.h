/* The names in a batch that is being gathered, so that a stream's later ticks need not repeat them.
 * It may miss one, which only costs bytes. */
#pragma once

#include "daemon/cluster/wire.h"
#include "proto/rpc/names.h"

#define ROSTER_SLOTS (2 * WIRE_MAX_NAMES)
#define ROSTER_MIN_SLOTS 256
#define ROSTER_SLOTS_A_NAME 3 /* so few are taken that a name is seldom missed */
#define ROSTER_PROBES 4

typedef struct {
    uint16_t start;                /* of its wire_tick in the batch; 0 if the slot is free */
    uint16_t place : 10, mark : 6; /* among the names; some of its digest */
} roster_slot;

_Static_assert(WIRE_BATCH_SIZE <= UINT16_MAX + 1 && WIRE_MAX_NAMES <= 1 << 10, "a slot holds them");

/* Starts as {0}. */
typedef struct {
    size_t count, mask;
    roster_slot slots[ROSTER_SLOTS];
} roster;

/* Only as many slots are used as the last batch called for, so that they stay in the cache. */
static inline void roster_begin_batch(roster *self)
{
    size_t size = ROSTER_MIN_SLOTS;
    while (size < ROSTER_SLOTS && size < ROSTER_SLOTS_A_NAME * self->count)
        size *= 2;
    memset(self->slots, 0, size * sizeof *self->slots);
    self->mask = size - 1;
    self->count = 0;
}

static inline unsigned roster_mark(uint64_t digest)
{
    return digest / ROSTER_SLOTS % 64;
}

/* Two steps that start to fetch what roster_find will read. */
static inline void roster_prefetch_slot(const roster *self, uint64_t digest)
{
    __builtin_prefetch(&self->slots[digest & self->mask]);
}

static inline void roster_prefetch_name(const roster *self, const filterd_bytes *batch, size_t size,
                                        uint64_t digest)
{
    if (!batch->size)
        return;
    const uint8_t *known = batch->data + self->slots[digest & self->mask].start;
    __builtin_prefetch(known);
    __builtin_prefetch(known + sizeof(wire_tick) + size);
}

/* The place of an earlier tick with this name; or -1. */
static inline int roster_find(const roster *self, const filterd_bytes *batch, const char *name,
                              size_t size, uint64_t digest)
{
    for (size_t i = 0; i < ROSTER_PROBES; i++) {
        roster_slot slot = self->slots[(digest + i) & self->mask];
        if (!slot.start)
            break;
        const wire_tick *known = (const wire_tick *)(batch->data + slot.start);
        if (slot.mark == roster_mark(digest) && known->name_size == size &&
            names_equal((const char *)(known + 1), name, size))
            return slot.place;
    }
    return -1;
}

/* For each wire_tick, before it is appended. */
static inline void roster_add(roster *self, const filterd_bytes *batch, uint64_t digest)
{
    for (size_t i = 0; i < ROSTER_PROBES && self->count < WIRE_MAX_NAMES; i++) {
        roster_slot *slot = &self->slots[(digest + i) & self->mask];
        if (!slot->start) {
            *slot = (roster_slot){(uint16_t)batch->size, self->count, roster_mark(digest)};
            break;
        }
    }
    self->count++;
}
