#include "daemon/cluster/draft.h"

#include "daemon/base/clock.h"

void draft_open(draft *self, uint32_t format)
{
    self->format = format;
    roster_begin_batch(&self->names);
    filterd_bytes_reserve(&self->records, self->last_size);
    wire_add(&self->records, sizeof(wire_batch));
}

filterd_bytes draft_close(draft *self, wire_batch head, stubs *ticks)
{
    wire_require(&self->records);
    wire_require(&self->stubs.runs);
    wire_require(&self->models);
    filterd_bytes batch = self->records;
    head.format = self->format;
    head.records_size = (uint32_t)(batch.size - sizeof head);
    memcpy(batch.data, &head, sizeof head);
    filterd_bytes_append(&batch, self->models.data, self->models.size);
    *ticks = self->stubs;

    self->records = (filterd_bytes){0};
    self->stubs = (stubs){0};
    self->last_model = NULL;
    self->models.size = self->named.size = 0;
    self->last_size = batch.size;
    return batch;
}

void draft_free(draft *self)
{
    filterd_bytes_free(&self->records);
    filterd_bytes_free(&self->stubs.runs);
    filterd_bytes_free(&self->models);
    filterd_bytes_free(&self->named);
}

static void name_model(draft *self, catalog *models, const hub_model *model)
{
    self->last_model = model;
    uintptr_t address = (uintptr_t)model;
    for (size_t i = 0; i < self->named.size / sizeof address; i++)
        if (((const uintptr_t *)self->named.data)[i] == address)
            return;
    filterd_bytes_append(&self->named, &address, sizeof address);
    wire_put_model(&self->models, catalog_in_force(models, model->name));
}

static void put_named(draft *self, const hub_tick *tick, uint64_t digest, uint8_t flags, int64_t t)
{
    if (self->format >= WIRE_SEQUELS)
        roster_add(&self->names, &self->records, digest);
    wire_tick *head = wire_add(&self->records, sizeof *head + tick->stream_size +
                                                   tick->value_count * sizeof(double));
    *head = (wire_tick){RECORD_TICK, flags, (uint16_t)tick->stream_size,
                        (uint16_t)tick->value_count, t};
    draft_put_values(mempcpy(head + 1, tick->stream, tick->stream_size), tick);
}

void draft_add_tick(draft *self, catalog *models, hub_model *model, const hub_tick *tick,
                    uint64_t digest)
{
    if (self->last_model != model)
        name_model(self, models, model);
    uint8_t flags = (tick->id ? TICK_HAS_ID : 0) | (tick->t == RPC_NOW ? TICK_NOW : 0) |
                    (tick->confirm ? TICK_CONFIRM : 0);
    int64_t t = tick->t == RPC_NOW ? clock_wall() : tick->t;
    if (!draft_put_sequel(self, tick, digest, flags, t))
        put_named(self, tick, digest, flags, t);
    if (tick->id) {
        wire_put_blob(&self->records, tick->id->source, tick->id->source_size);
        filterd_bytes_u64(&self->records, (uint64_t)tick->id->number);
    }
    stubs_add(&self->stubs, model, tick);
}
