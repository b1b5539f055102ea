#include "daemon/cluster/estimates.h"

#include "core/base/memory.h"
#include "daemon/base/clock.h"
#include "daemon/cluster/intake.h"
#include "daemon/cluster/mirror.h"

/* A model of the report in hand. */
typedef struct {
    catalog_version version;
    hub_model *model; /* NULL if this daemon has never served it */
    size_t values_size;
} known_model;

/* A full estimate of the report in hand. */
typedef struct {
    const wire_estimate *head;
    size_t values_size;
    hub_stream *mirror; /* or NULL */
    uint64_t seq;       /* of its last sequel */
} known_name;

struct estimates {
    cluster *owner;
    int64_t now;
    filterd_bytes models;
    filterd_bytes values, frame; /* scratch */
    size_t name_count;
    known_name names[WIRE_MAX_NAMES];
};

estimates *estimates_new(cluster *owner)
{
    estimates *self = memory_new(1, sizeof *self);
    self->owner = owner;
    return self;
}

void estimates_free(estimates *self)
{
    filterd_bytes_free(&self->models);
    filterd_bytes_free(&self->values);
    filterd_bytes_free(&self->frame);
    free(self);
}

bool estimates_begin(estimates *self, bytes_reader models)
{
    self->models.size = self->name_count = 0;
    for (wire_model named; wire_read_model(&models, &named);) {
        const catalog_version *version = catalog_resolve(self->owner->catalog, &named);
        const wire_model *served = catalog_in_force(self->owner->catalog, named.name);
        if (!version || served->revision < named.revision)
            return false;
        hub_model *model = hub_find_model(self->owner->host->hub, named.name, strlen(named.name));
        known_model known = {*version, model && model->model ? model : NULL,
                             filterd_model_describe(version->model)->layout.size * sizeof(double)};
        filterd_bytes_append(&self->models, &known, sizeof known);
        filterd_bytes_reserve(&self->values, known.values_size);
    }
    wire_require(&self->models);
    wire_require(&self->values);
    self->now = clock_steady();
    return true;
}

static inline const known_model *model_of(const estimates *self, const wire_estimate *head)
{
    return (const known_model *)self->models.data + head->model;
}

static inline const char *name_of(const wire_estimate *head)
{
    return (const char *)(head + 1);
}

/* NULL if it is malformed. */
static inline const wire_estimate *take_full(const estimates *self, bytes_reader *in)
{
    const wire_estimate *head = (const wire_estimate *)bytes_take(in, sizeof *head);
    if (head && head->model * sizeof(known_model) < self->models.size &&
        bytes_take(in, head->name_size + 1U + model_of(self, head)->values_size))
        return head;
    in->failed = true;
    return NULL;
}

/* The values are copied to where they are aligned. */
static inline hub_update unpack(estimates *self, const wire_estimate *head, const void *values,
                                filterd_estimate *estimate)
{
    const known_model *known = model_of(self, head);
    *estimate = (filterd_estimate){.seq = head->seq,
                                   .t = head->t,
                                   .flags = head->flags,
                                   .engines = head->engines,
                                   .alarms = head->alarms,
                                   .values = memcpy(self->values.data, values, known->values_size)};
    self->frame.size = 0;
    return (hub_update){.stream = name_of(head),
                        .stream_size = head->name_size,
                        .model = known->version.model,
                        .form = known->version.form,
                        .estimate = estimate,
                        .frame = &self->frame};
}

__attribute__((always_inline)) static inline void publish(estimates *self, known_name *name,
                                                          int64_t t, const void *values)
{
    hub *front = self->owner->host->hub;
    filterd_estimate estimate;
    hub_update update = unpack(self, name->head, values, &estimate);
    estimate.seq = name->seq;
    estimate.t = t;
    if (!name->mirror && model_of(self, name->head)->model)
        name->mirror =
            mirror_of(front, model_of(self, name->head)->model, update.stream, update.stream_size);
    if (name->mirror)
        mirror_publish(front, name->mirror, &update, self->now);
}

void estimates_take_full(estimates *self, bytes_reader *items)
{
    const wire_estimate *head = take_full(self, items);
    if (!head)
        return;
    known_name name = {head, model_of(self, head)->values_size, NULL, head->seq};
    publish(self, &name, head->t, name_of(head) + head->name_size + 1);
    if (self->name_count < WIRE_MAX_NAMES)
        self->names[self->name_count++] = name;
}

void estimates_take_sequels(estimates *self, bytes_reader *items)
{
    bytes_reader in = *items;
    while (in.size && *in.data == ITEM_SEQUEL) {
        __builtin_prefetch(in.data + WIRE_READ_AHEAD);
        const wire_sequel *head = (const wire_sequel *)bytes_take(&in, sizeof *head);
        known_name *name = head && head->name < self->name_count ? &self->names[head->name] : NULL;
        if (!name || !bytes_take(&in, name->values_size)) {
            in.failed = true;
            break;
        }
        name->seq++;
        publish(self, name, head->t, head + 1);
    }
    *items = in;
}

void estimates_take_confirmation(estimates *self, const wire_report *report, bytes_reader *in)
{
    const wire_estimate *head = take_full(self, in);
    if (!head)
        return;
    filterd_estimate estimate;
    hub_update update = unpack(self, head, name_of(head) + head->name_size + 1, &estimate);
    intake_outcome(self->owner->intake, report->partition, report->batch, head->tick,
                   &(hub_outcome){.stream = update.stream, .t = head->t, .update = &update});
}

void estimates_take_standing(estimates *self, bytes_reader *in)
{
    wire_standing head = {0};
    bytes_read(in, &head, sizeof head);
    const char *name = wire_text(in);
    bytes_reader values = wire_blob(in);
    in->failed |= head.model * sizeof(known_model) >= self->models.size;
    if (in->failed)
        return;
    const known_model *known = (const known_model *)self->models.data + head.model;
    hub_stream *mirror =
        known->model ? mirror_of(self->owner->host->hub, known->model, name, strlen(name)) : NULL;
    if (!mirror)
        return;
    filterd_estimate last = {.seq = head.seq,
                             .t = head.t,
                             .flags = head.flags,
                             .engines = head.engines,
                             .alarms = head.alarms};
    if (values.size == known->values_size)
        last.values = memcpy(self->values.data, values.data, values.size);
    mirror->named.seen = head.seen;
    mirror->health.nis = head.nis;
    mirror->health.w2 = head.w2;
    mirror_set(mirror, known->version.model, &last, head.silent);
}

void estimates_forget_mirrors(estimates *self)
{
    for (size_t i = 0; i < self->name_count; i++) {
        self->names[i].mirror = NULL;
    }
}
