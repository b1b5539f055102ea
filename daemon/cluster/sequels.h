/* The last estimate of each stream in a report that is being written, so that the next can be
 * brief. It may miss one, which only costs bytes. */
#pragma once

#include "daemon/cluster/wire.h"
#include "daemon/hub/hub.h"

#define SEQUELS_BITS 12

typedef struct {
    const char *stream; /* its address stands for it */
    uint64_t seq, alarms;
    uint32_t flags, engines;
} sequels_last;

/* Starts as {0}. A hint is the number of a stream's last full estimate, among those of all reports
 * and modulo 2^16. It is checked, so none has to be cleared. */
typedef struct {
    uint16_t first;                    /* the number of this report's first */
    size_t count, trusted;             /* full estimates; the first whose address still holds */
    uint16_t hints[1 << SEQUELS_BITS]; /* for streams that have several subscribers */
    sequels_last lasts[WIRE_MAX_NAMES];
} sequels;

static inline void sequels_begin_report(sequels *self)
{
    self->first = (uint16_t)(self->first + self->count);
    self->count = self->trusted = 0;
}

/* For when an address may come to stand for another stream. */
static inline void sequels_forget(sequels *self)
{
    self->trusted = self->count;
}

/* The place of the full estimate that this one goes on from. Otherwise -1, and a full one must be
 * appended. */
static inline int sequels_find_or_add(sequels *self, const hub_update *update)
{
    const filterd_estimate *next = update->estimate;
    uint64_t spread = (uintptr_t)update->stream * UINT64_C(0x9e3779b97f4a7c15); /* Fibonacci's */
    uint16_t *hint = update->sole ? update->hint : &self->hints[spread >> (64 - SEQUELS_BITS)];
    uint16_t place = (uint16_t)(*hint - self->first);
    if (place >= self->trusted && place < self->count) {
        sequels_last *last = &self->lasts[place];
        if (last->stream == update->stream && last->seq + 1 == next->seq &&
            last->flags == next->flags && last->alarms == next->alarms &&
            last->engines == next->engines) {
            last->seq++;
            return place;
        }
    }
    if (self->count < WIRE_MAX_NAMES) {
        *hint = (uint16_t)(self->first + self->count);
        self->lasts[self->count++] =
            (sequels_last){update->stream, next->seq, next->alarms, next->flags, next->engines};
    }
    return -1;
}
