#include "daemon/cluster/draft.h"

void draft_open(draft *self, uint32_t format)
{
    self->format = format;
    self->full = WIRE_BATCH_SIZE;
    roster_begin_batch(&self->names);
    filterd_bytes_reserve(&self->records, self->last_size);
    wire_add(&self->records, sizeof(wire_batch));
}

filterd_bytes draft_close(draft *self, wire_batch head, stubs *ticks)
{
    wire_require(&self->records);
    stubs_close(&self->stubs);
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

void draft_add_model(draft *self, const wire_model *model)
{
    wire_put_model(&self->models, model);
    self->full =
        self->models.size < WIRE_BATCH_SIZE ? (uint32_t)(WIRE_BATCH_SIZE - self->models.size) : 0;
}

void draft_name_model(draft *self, catalog *models, const hub_model *model)
{
    uintptr_t address = (uintptr_t)model;
    for (size_t i = 0; i < self->named.size / sizeof address; i++)
        if (((const uintptr_t *)self->named.data)[i] == address)
            return;
    filterd_bytes_append(&self->named, &address, sizeof address);
    draft_add_model(self, catalog_in_force(models, model->name));
}
