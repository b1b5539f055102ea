#include "proto/cluster/report.h"

#include "core/base/memory.h"

/* Of the items other than estimates: the struct's size, and what follows it, in this order. */
static const struct {
    size_t size;
    bool stream, text, blob;
} layouts[] = {[REPORT_REFUSAL] = {sizeof(report_refusal), .stream = true, .text = true},
               [REPORT_EVENT] = {sizeof(report_event), .stream = true, .text = true},
               [REPORT_ANSWER] = {sizeof(report_answer), .blob = true},
               [REPORT_GAP] = {.size = 1},
               [REPORT_BARE_STATUS] = {offsetof(report_status, health.gated), true, .blob = true},
               [REPORT_STATUS] = {sizeof(report_status), .stream = true, .blob = true}};

void report_begin(report_writer *self)
{
    self->start = self->parcel.size;
    self->name_count = 0;
    wire_add(&self->parcel, sizeof(report_head));
}

static void add_full(report_writer *self, const report_item *item)
{
    size_t name_size = item->estimate.name_size + 1U;
    report_estimate *head = wire_add(&self->parcel, sizeof *head + name_size + item->data.size);
    *head = item->estimate;
    memcpy(mempcpy(head + 1, item->stream, name_size), item->data.data, item->data.size);
}

static bool follows(const report_writer *self, size_t place, const report_item *item)
{
    const report_estimate *next = &item->estimate;
    if (place >= self->name_count || self->names[place].stream != item->stream ||
        self->names[place].seq + 1 != next->seq)
        return false;
    const report_estimate *first = (const void *)(self->parcel.data + self->names[place].start);
    return first->flags == next->flags && first->alarms == next->alarms &&
           first->engines == next->engines && first->name_size == next->name_size &&
           !memcmp(first + 1, item->stream, next->name_size);
}

/* Short estimates nearly halve what passes through the one stream that holds all reports. */
static void add_estimate(report_writer *self, const report_item *item)
{
    uint64_t spread = (uintptr_t)item->stream * UINT64_C(0x9e3779b97f4a7c15); /* Fibonacci's hash */
    uint16_t *place = &self->places[(spread >> 32) % COUNT_OF(self->places)];
    if (follows(self, *place, item)) {
        self->names[*place].seq++;
        report_short_estimate *head = wire_add(&self->parcel, sizeof *head + item->data.size);
        *head = (report_short_estimate){REPORT_SHORT_ESTIMATE, *place, item->estimate.t};
        memcpy(head + 1, item->data.data, item->data.size);
        return;
    }
    if (self->name_count < WIRE_MAX_NAMES) {
        *place = (uint16_t)self->name_count++;
        self->names[*place].stream = item->stream;
        self->names[*place].start = self->parcel.size;
        self->names[*place].seq = item->estimate.seq;
    }
    add_full(self, item);
}

void report_add(report_writer *self, const report_item *item)
{
    if (item->kind == REPORT_ESTIMATE || item->kind == REPORT_CONFIRMATION) {
        (item->kind == REPORT_ESTIMATE ? add_estimate : add_full)(self, item);
        return;
    }
    filterd_bytes *out = &self->parcel;
    filterd_bytes_append(out, item, layouts[item->kind].size);
    if (layouts[item->kind].stream)
        wire_put_text(out, item->stream);
    if (layouts[item->kind].text)
        wire_put_text(out, item->text);
    if (layouts[item->kind].blob)
        wire_put_blob(out, item->data.data, item->data.size);
}

void report_finish(report_writer *self, report_head head, bytes_reader models)
{
    head.items_size = self->parcel.size - self->start - sizeof head;
    head.models_size = (uint32_t)models.size;
    filterd_bytes_append(&self->parcel, models.data, models.size);
    wire_require(&self->parcel);
    memcpy(self->parcel.data + self->start, &head, sizeof head);
}

bool report_open(report_reader *self, bytes_reader *in)
{
    self->head = (report_head){0};
    self->name_count = self->model_count = 0;
    bytes_read(in, &self->head, sizeof self->head);
    self->items = wire_slice(in, self->head.items_size);
    self->models = wire_slice(in, self->head.models_size);
    return !in->failed;
}

static bool read_estimate(report_reader *self, report_item *out)
{
    const report_estimate *head = (const void *)bytes_take(&self->items, sizeof *head);
    const char *name = head ? (const char *)bytes_take(&self->items, head->name_size + 1U) : NULL;
    if (!name || name[head->name_size] || head->model >= self->model_count)
        return false;
    out->estimate = *head;
    out->stream = name;
    out->data = wire_slice(&self->items, self->values_sizes[head->model]);
    self->place = (uint16_t)self->name_count;
    if (head->kind == REPORT_ESTIMATE && self->name_count < WIRE_MAX_NAMES) {
        self->names[self->name_count].first = head;
        self->names[self->name_count++].seq = head->seq;
    }
    return true;
}

static bool read_short_estimate(report_reader *self, report_item *out)
{
    const report_short_estimate *head = (const void *)bytes_take(&self->items, sizeof *head);
    if (!head || head->name >= self->name_count)
        return false;
    const report_estimate *first = self->names[self->place = head->name].first;
    out->estimate = *first;
    out->estimate.seq = ++self->names[head->name].seq;
    out->estimate.t = head->t;
    out->stream = (const char *)(first + 1);
    out->data = wire_slice(&self->items, self->values_sizes[first->model]);
    return true;
}

static bool read_item(report_reader *self, report_item *out)
{
    bytes_reader *in = &self->items;
    uint8_t kind = *in->data;
    __builtin_prefetch(in->data + WIRE_AHEAD);
    if (kind == REPORT_ESTIMATE || kind == REPORT_CONFIRMATION)
        return read_estimate(self, out);
    if (kind == REPORT_SHORT_ESTIMATE)
        return read_short_estimate(self, out);
    if (!kind || kind >= COUNT_OF(layouts))
        return false;
    if (kind == REPORT_BARE_STATUS)
        out->status.health = (report_health){0};
    bytes_read(in, out, layouts[kind].size);
    out->kind = kind == REPORT_BARE_STATUS ? REPORT_STATUS : kind;
    if (layouts[kind].stream)
        out->stream = wire_text(in);
    if (layouts[kind].text)
        out->text = wire_text(in);
    if (layouts[kind].blob)
        out->data = wire_blob(in);
    return !in->failed && (out->kind != REPORT_STATUS || out->status.model < self->model_count);
}

bool report_next(report_reader *self, report_item *out)
{
    if (!self->items.size || self->items.failed)
        return false;
    if (!read_item(self, out))
        self->items.failed = true;
    return !self->items.failed;
}
