#include "daemon/hub/spool.h"

#include <stdlib.h>
#include <utlist.h>

#include "core/base/memory.h"

typedef struct spool_model {
    const filterd_model *model;
    const filterd_model_info *info;
    rpc_template *form; /* which holds the reference to the model */
    struct spool_model *next;
} spool_model;

/* Its values follow it, then the stream's name, padded to a multiple of 8 bytes. */
typedef struct {
    const spool_model *under;
    size_t name_size;
    filterd_estimate estimate;
} entry;

static size_t entry_size(const entry *item)
{
    return sizeof *item + item->under->info->layout.size * sizeof(double) +
           memory_round_up(item->name_size + 1, sizeof(double));
}

static const spool_model *find_model(spool *self, const filterd_model *model)
{
    spool_model *found;
    LL_SEARCH_SCALAR(self->models, found, model, model);
    if (!found) {
        found = memory_new(1, sizeof *found);
        *found = (spool_model){model, filterd_model_describe(model), rpc_template_new(model), NULL};
        LL_PREPEND(self->models, found);
    }
    return found;
}

void spool_add(spool *self, const char *stream, const filterd_model *model,
               const filterd_estimate *estimate)
{
    entry item = {find_model(self, model), strlen(stream), *estimate};
    uint8_t *at = filterd_bytes_reserve(&self->entries, entry_size(&item));
    if (!at)
        return;
    at = mempcpy(at, &item, sizeof item);
    at = mempcpy(at, estimate->values, item.under->info->layout.size * sizeof(double));
    memcpy(at, stream, item.name_size + 1);
    self->entries.size += entry_size(&item);
}

static void send_entry(spool *self, entry *item, const pubsub_subscriber *subscriber)
{
    const filterd_model_info *info = item->under->info;
    filterd_estimate *estimate = &item->estimate;
    estimate->values = (double *)(item + 1);
    const char *stream = (const char *)(estimate->values + info->layout.size);
    self->frame.size = 0;
    if (subscriber->estimate)
        subscriber->estimate(subscriber->context, &(hub_update){.stream = stream,
                                                                .stream_size = item->name_size,
                                                                .model = item->under->model,
                                                                .form = item->under->form,
                                                                .estimate = estimate,
                                                                .frame = &self->frame});
    for (size_t i = 0; subscriber->event && estimate->alarms_changed && i < info->alarms; i++)
        if (estimate->alarms_changed >> i & 1)
            subscriber->event(subscriber->context,
                              &(pubsub_event){.kind = PUBSUB_ALARM,
                                              .t = estimate->t,
                                              .stream = stream,
                                              .seq = estimate->seq,
                                              .alarm = info->spec->alarms.items[i].name.text,
                                              .on = estimate->alarms >> i & 1});
}

static void empty(spool *self)
{
    self->entries.size = self->sent = 0;
    while (self->models) {
        spool_model *used = self->models;
        self->models = used->next;
        rpc_template_free(used->form);
        free(used);
    }
}

size_t spool_send(spool *self, const pubsub_subscriber *subscriber, bool all)
{
    size_t count = 0;
    while (spool_bytes(self) && (all || subscriber->has_room(subscriber->context))) {
        entry *item = (entry *)(self->entries.data + self->sent);
        self->sent += entry_size(item);
        send_entry(self, item, subscriber);
        count++;
    }
    if (!spool_bytes(self))
        empty(self);
    return count;
}

void spool_free(spool *self)
{
    empty(self);
    filterd_bytes_free(&self->entries);
    filterd_bytes_free(&self->frame);
    *self = (spool){0};
}
