/* Whom to tell how each tick of a batch ended. Neighbours mostly share all that, and a stub. */
#pragma once

#include "daemon/hub/hub.h"

/* Starts as {0}. */
typedef struct {
    filterd_bytes runs;
    uint32_t ticks;
} stubs;

typedef struct {
    hub_sender *sender;
    hub_model *model;
    uint64_t tag;
    uint32_t end; /* the place after its last tick */
    uint32_t refused;
} stubs_run;

static inline void stubs_add(stubs *self, hub_model *model, const hub_tick *tick)
{
    stubs_run *last = self->runs.size ? (stubs_run *)(self->runs.data + self->runs.size) - 1 : NULL;
    self->ticks++;
    if (last && last->sender == tick->sender && last->model == model && last->tag == tick->tag)
        last->end = self->ticks;
    else
        filterd_bytes_append(&self->runs,
                             &(stubs_run){tick->sender, model, tick->tag, self->ticks, 0},
                             sizeof(stubs_run));
}

void stubs_forget(stubs *self, const hub_sender *sender);

/* Counts a refusal, fills in the tag and tells the sender. */
void stubs_tell(stubs *self, uint32_t tick, hub_outcome *outcome, stats *counters);

/* Counts the rest as accepted, after that many nanoseconds. */
void stubs_count(const stubs *self, int64_t latency, stats *counters);
