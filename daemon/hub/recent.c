#include "daemon/hub/recent.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "core/base/memory.h"

#define MOST_RECORDS 500 /* what the dashboard shows at first */
#define MOST_BYTES ((size_t)128 * 1024)
#define MOST_VERSIONS 8
#define MOST_TURNS 32

typedef struct {
    const filterd_model *model;
    uint64_t seq;
    int64_t t;
    uint64_t alarms, alarms_changed;
    uint32_t flags, engines;
    double values[];
} record;

struct recent {
    const filterd_model *model; /* of the newest record */
    char *records;              /* a ring */
    size_t record_size, capacity, count, head;
    recent **slot;
    recent *prev, *next;

    /* The oldest first, in both. */
    size_t version_count, turn_count;
    const filterd_model *versions[MOST_VERSIONS]; /* that the records borrow */
    recent_turn turns[MOST_TURNS];
};

void recent_drop(recent_set *set, recent **slot)
{
    recent *self = *slot;
    if (!self)
        return;
    DL_DELETE(set->all, self);
    for (size_t i = 0; i < self->version_count; i++)
        filterd_model_release(self->versions[i]);
    for (size_t i = 0; i < self->turn_count; i++)
        free(self->turns[i].alarm);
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

static record *record_at(const recent *self, size_t i)
{
    size_t place = (self->head + self->capacity - self->count + i) % self->capacity;
    return (record *)(self->records + place * self->record_size);
}

static void drop_version(recent *self)
{
    while (self->count && record_at(self, 0)->model == self->versions[0])
        self->count--;
    filterd_model_release(self->versions[0]);
    self->version_count--;
    for (size_t i = 0; i < self->version_count; i++)
        self->versions[i] = self->versions[i + 1];
}

static void switch_model(recent *self, const filterd_model *model, bool restarts)
{
    size_t size = sizeof(record) + filterd_model_describe(model)->layout.size * sizeof(double);
    if (restarts || size != self->record_size) {
        size_t fit = MOST_BYTES / size + 1;
        self->record_size = size;
        self->capacity = fit < MOST_RECORDS ? fit : MOST_RECORDS;
        self->records = memory_resize(self->records, self->capacity, size);
        self->count = self->head = 0;
    }
    /* A version may hold large weights, so it goes as soon as no record needs it. */
    while (
        self->version_count == MOST_VERSIONS ||
        (self->version_count && (!self->count || record_at(self, 0)->model != self->versions[0])))
        drop_version(self);
    self->model = self->versions[self->version_count++] = filterd_model_retain(model);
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
    *newest = (record){
        model,           estimate->seq,    estimate->t, estimate->alarms, estimate->alarms_changed,
        estimate->flags, estimate->engines};
    memcpy(newest->values, estimate->values, self->record_size - sizeof(record));
    self->head = self->head + 1 < self->capacity ? self->head + 1 : 0;
    /* With many streams taking turns, the ring is out of the cache by the next tick. */
    __builtin_prefetch(self->records + (self->head + 1) * self->record_size - 1, 1);
    __builtin_prefetch(self->records + self->head * self->record_size, 1);
    self->count += self->count < self->capacity;
}

void recent_add_turn(recent *self, const char *alarm, bool on, int64_t t, uint64_t seq)
{
    if (self->turn_count == MOST_TURNS) {
        free(self->turns[0].alarm);
        memmove(self->turns, self->turns + 1, --self->turn_count * sizeof *self->turns);
    }
    self->turns[self->turn_count++] = (recent_turn){memory_strdup(alarm), on, t, seq};
}

size_t recent_turns(const recent *self, const recent_turn **out)
{
    *out = self->turns;
    return self->turn_count;
}

size_t recent_count(const recent *self)
{
    return self->count;
}

const filterd_model *recent_get(const recent *self, size_t i, filterd_estimate *out)
{
    record *found = record_at(self, i);
    *out = (filterd_estimate){.seq = found->seq,
                              .t = found->t,
                              .flags = found->flags,
                              .engines = found->engines,
                              .alarms = found->alarms,
                              .alarms_changed = found->alarms_changed,
                              .values = found->values};
    return found->model;
}
