/* A batch that is being gathered for one partition. */
#pragma once

#include "daemon/base/clock.h"
#include "daemon/cluster/catalog.h"
#include "daemon/cluster/roster.h"
#include "daemon/cluster/stubs.h"

/* Starts as {0}. */
typedef struct {
    filterd_bytes models, named; /* their wire form; pointers to those of the hub that are in it */
    size_t last_size;            /* the best guess for the next batch's */

    /* From here on, what a tick touches. */
    stubs stubs;
    filterd_bytes records; /* after room for a wire_batch; empty unless it is open */
    uint32_t format, full; /* the size of `records` that closes it */
    roster names;
} draft;

void draft_open(draft *self, uint32_t format);

/* Gives the whole batch, which the caller takes over, with this head but for its format and size.
 */
filterd_bytes draft_close(draft *self, wire_batch head, stubs *ticks);
void draft_free(draft *self);

static inline bool draft_is_full(const draft *self)
{
    return self->records.size >= self->full;
}

/* It must be open. */
void draft_add_model(draft *self, const wire_model *model);

/* For the model of a tick that is about to be added. */
void draft_name_model(draft *self, catalog *models, const hub_model *model);

/* Whether it is open, not full, and has named that model. */
static inline bool draft_is_ready(const draft *self, const hub_model *model)
{
    return self->stubs.last.model == model && !draft_is_full(self);
}

static inline void draft_put_values(void *out, const hub_tick *tick)
{
    const uint8_t *values = tick->values;
    for (size_t at = 0, end = tick->value_count * sizeof(double); at < end; at += sizeof(double))
        memcpy((uint8_t *)out + at, values + at, sizeof(double)); /* mostly too few for a call */
}

/* `digest` is that of the stream's name. */
static inline void draft_add_tick(draft *self, hub_model *model, const hub_tick *tick,
                                  uint64_t digest)
{
    uint8_t flags = (tick->id ? TICK_HAS_ID : 0) | (tick->t == RPC_NOW ? TICK_NOW : 0) |
                    (tick->confirm ? TICK_CONFIRM : 0);
    int64_t t = tick->t == RPC_NOW ? clock_wall() : tick->t;
    size_t values_size = tick->value_count * sizeof(double);
    int name = roster_find(&self->names, &self->records, tick->stream, tick->stream_size, digest);
    if (name >= 0) {
        wire_tick_sequel *head = wire_add(&self->records, sizeof *head + values_size);
        *head = (wire_tick_sequel){RECORD_SEQUEL, flags, (uint16_t)name, t};
        draft_put_values(head + 1, tick);
    } else {
        if (self->format >= WIRE_SEQUELS)
            roster_add(&self->names, &self->records, digest);
        wire_tick *head = wire_add(&self->records, sizeof *head + tick->stream_size + values_size);
        *head = (wire_tick){RECORD_TICK, flags, (uint16_t)tick->stream_size,
                            (uint16_t)tick->value_count, t};
        draft_put_values(mempcpy(head + 1, tick->stream, tick->stream_size), tick);
    }
    if (tick->id) {
        wire_put_blob(&self->records, tick->id->source, tick->id->source_size);
        filterd_bytes_u64(&self->records, (uint64_t)tick->id->number);
    }
    stubs_add(&self->stubs, model, tick);
}
