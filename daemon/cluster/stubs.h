/* Whom to tell how each tick of a batch ended. Neighbours mostly share all that, and a stub. */
#pragma once

#include "daemon/hub/hub.h"

typedef struct {
    hub_sender *sender;
    hub_model *model;
    uint64_t tag;
    uint32_t end; /* the place after its last tick */
    uint32_t refused;
} stubs_run;

/* Starts as {0}. */
typedef struct {
    filterd_bytes runs;
    stubs_run last; /* it joins them when it is closed */
} stubs;

/* Comes between the last tick and the first outcome. */
static inline void stubs_close(stubs *self)
{
    if (self->last.end)
        filterd_bytes_append(&self->runs, &self->last, sizeof self->last);
}

static inline void stubs_add(stubs *self, hub_model *model, const hub_tick *tick)
{
    stubs_run *last = &self->last;
    if (last->sender != tick->sender || last->model != model || last->tag != tick->tag) {
        stubs_close(self);
        *last = (stubs_run){tick->sender, model, tick->tag, last->end, 0};
    }
    last->end++;
}

void stubs_forget(stubs *self, const hub_sender *sender);

/* Counts a refusal, fills in the tag and tells the sender. */
void stubs_tell(stubs *self, uint32_t tick, hub_outcome *outcome, stats *counters);

/* Counts the rest as accepted, after that many nanoseconds. */
void stubs_count(const stubs *self, int64_t latency, stats *counters);
