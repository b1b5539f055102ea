#include "daemon/hub/recent.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "core/base/memory.h"

#define MOST_RECORDS 500 /* what the dashboard shows at first */
#define MOST_BYTES ((size_t)128 * 1024)

typedef struct {
    uint64_t seq;
    int64_t t;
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

size_t recent_count(const recent *self)
{
    return self->count;
}

void recent_get(const recent *self, size_t i, filterd_model_info *info, filterd_estimate *out)
{
    size_t place = (self->head + self->capacity - self->count + i) % self->capacity;
    record *found = (record *)(self->records + place * self->record_size);
    *info = *self->info;
    memcpy(info->hash, found->hash, sizeof info->hash);
    *out = (filterd_estimate){.seq = found->seq,
                              .t = found->t,
                              .flags = found->flags,
                              .engines = found->engines,
                              .values = found->values};
}
