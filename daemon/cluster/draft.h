/* A batch that is being gathered for one partition. */
#pragma once

#include "daemon/cluster/catalog.h"
#include "daemon/cluster/roster.h"
#include "daemon/cluster/stubs.h"

/* Starts as {0}. */
typedef struct {
    filterd_bytes records; /* after room for a wire_batch; empty unless it is open */
    stubs stubs;
    const hub_model *last_model; /* of the last tick; or NULL */
    filterd_bytes models, named; /* their wire form; pointers to those of the hub that are in it */
    size_t last_size;            /* the best guess for the next batch's */
    uint32_t format;
    roster names;
} draft;

void draft_open(draft *self, uint32_t format);

/* Gives the whole batch, which the caller takes over, with this head but for its format and size.
 */
filterd_bytes draft_close(draft *self, wire_batch head, stubs *ticks);
void draft_free(draft *self);

static inline bool draft_is_full(const draft *self)
{
    return self->records.size + self->models.size >= WIRE_BATCH_SIZE;
}

/* It must be open, and not full. `digest` is that of the stream's name. */
void draft_add_tick(draft *self, catalog *models, hub_model *model, const hub_tick *tick,
                    uint64_t digest);

static inline void draft_put_values(void *out, const hub_tick *tick)
{
    const uint8_t *values = tick->values;
    for (size_t at = 0, end = tick->value_count * sizeof(double); at < end; at += sizeof(double))
        memcpy((uint8_t *)out + at, values + at, sizeof(double)); /* mostly too few for a call */
}

/* False, with nothing appended, if the stream has not been named. */
static inline bool draft_put_sequel(draft *self, const hub_tick *tick, uint64_t digest,
                                    uint8_t flags, int64_t t)
{
    int name = roster_find(&self->names, &self->records, tick->stream, tick->stream_size, digest);
    if (name < 0)
        return false;
    wire_tick_sequel *head =
        wire_add(&self->records, sizeof *head + tick->value_count * sizeof(double));
    *head = (wire_tick_sequel){RECORD_SEQUEL, flags, (uint16_t)name, t};
    draft_put_values(head + 1, tick);
    return true;
}

/* A short cut for the commonest kind of tick, on any draft. False if this is not one. */
static inline bool draft_add_routine(draft *self, hub_model *model, const hub_tick *tick,
                                     uint64_t digest)
{
    if (self->last_model != model || draft_is_full(self) || tick->id || tick->confirm ||
        tick->t == RPC_NOW || !draft_put_sequel(self, tick, digest, 0, tick->t))
        return false;
    stubs_add(&self->stubs, model, tick);
    return true;
}
