#include "daemon/hub/recent.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "core/base/memory.h"
#include "core/streams/stream.h"

#define MOST_RECORDS 500 /* what the dashboard shows at first */
#define MOST_BYTES ((size_t)128 * 1024)

typedef struct {
    uint64_t seq;
    int64_t t;
    uint64_t alarms, alarms_changed;
    uint16_t flags;
    uint8_t engines;
    char hash[FILTERD_HASH_SIZE];
    double values[];
} record;

_Static_assert(FILTERD_FLAG_COUNT <= 16, "a record's flags need a wider type");

struct recent {
    const filterd_model *model; /* of the newest record */
    const filterd_model_info *info;
    char *records; /* a ring */
    size_t record_size, capacity, count, head;
    uint64_t alarms; /* of the newest record */
    recent **slot;
    recent *prev, *next;
};

void recent_drop(recent_set *set, recent **slot)
{
    recent *self = *slot;
    if (!self)
        return;
    DL_DELETE(set->all, self);
    if (self->model)
        filterd_model_release(self->model);
    free(self->records);
    free(self);
    *slot = NULL;
    set->spare++;
}

void recent_want(recent_set *set, recent **slot)
{
    if (*slot) {
        DL_DELETE(set->all, *slot);
    } else {
        if (set->spare == 0)
            recent_drop(set, set->all->slot);
        set->spare--;
        *slot = memory_new(1, sizeof **slot);
        (*slot)->slot = slot;
    }
    DL_APPEND(set->all, *slot);
}

/* The bits of the same names in another version. */
static uint64_t renumber(uint64_t alarms, const filterd_spec *from, const filterd_spec *to)
{
    uint64_t found = 0;
    for (; alarms; alarms &= alarms - 1) {
        const char *name = from->alarms.items[__builtin_ctzll(alarms)].name.text;
        for (size_t i = 0; i < to->alarms.count; i++)
            found |= (uint64_t)(strcmp(to->alarms.items[i].name.text, name) == 0) << i;
    }
    return found;
}

static record *record_at(const recent *self, size_t i)
{
    size_t place = (self->head + self->capacity - self->count + i) % self->capacity;
    return (record *)(self->records + place * self->record_size);
}

static void switch_model(recent *self, const filterd_model *model, bool restarts)
{
    const filterd_model_info *info = filterd_model_describe(model);
    if (!self->model || restarts ||
        memcmp(&info->layout, &self->info->layout, sizeof info->layout) != 0) {
        self->record_size = sizeof(record) + info->layout.size * sizeof(double);
        size_t fit = MOST_BYTES / self->record_size + 1;
        self->capacity = fit < MOST_RECORDS ? fit : MOST_RECORDS;
        self->records = memory_resize(self->records, self->capacity, self->record_size);
        self->count = self->head = 0;
    }
    for (size_t i = 0; i < self->count; i++) {
        record *old = record_at(self, i);
        self->alarms = old->alarms = renumber(old->alarms, self->info->spec, info->spec);
        old->alarms_changed = renumber(old->alarms_changed, self->info->spec, info->spec);
    }
    if (self->model)
        filterd_model_release(self->model);
    self->model = filterd_model_retain(model);
    self->info = info;
}

void recent_add(recent_set *set, recent **slot, const filterd_model *model,
                const filterd_estimate *estimate)
{
    if (!*slot)
        recent_want(set, slot);
    recent *self = *slot;
    if (model != self->model)
        switch_model(self, model, estimate->flags & FILTERD_FLAG_RESET);
    record *newest = (record *)(self->records + self->head * self->record_size);
    newest->seq = estimate->seq;
    newest->t = estimate->t;
    /* A cluster's reports say only which alarms are on. */
    newest->alarms_changed =
        self->count ? estimate->alarms ^ self->alarms : estimate->alarms_changed;
    newest->alarms = self->alarms = estimate->alarms;
    newest->flags = (uint16_t)estimate->flags;
    newest->engines = (uint8_t)estimate->engines;
    memcpy(newest->hash, self->info->hash, sizeof newest->hash);
    memcpy(newest->values, estimate->values, self->record_size - sizeof(record));
    self->head = self->head + 1 < self->capacity ? self->head + 1 : 0;
    /* With many streams taking turns, the ring is out of the cache by the next tick. */
    __builtin_prefetch(self->records + (self->head + 1) * self->record_size - 1, 1);
    __builtin_prefetch(self->records + self->head * self->record_size, 1);
    self->count += self->count < self->capacity;
}

void recent_keep_agreeing(recent *self, const filterd_model_info *info)
{
    if (self->count && !stream_models_agree(self->info, info))
        self->count = 0;
}

size_t recent_count(const recent *self)
{
    return self->count;
}

void recent_get(const recent *self, size_t i, filterd_model_info *info, filterd_estimate *out)
{
    record *found = record_at(self, i);
    *info = *self->info;
    memcpy(info->hash, found->hash, sizeof info->hash);
    *out = (filterd_estimate){.seq = found->seq,
                              .t = found->t,
                              .flags = found->flags,
                              .engines = found->engines,
                              .alarms = found->alarms,
                              .alarms_changed = found->alarms_changed,
                              .values = found->values};
}
