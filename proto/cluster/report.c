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
               [REPORT_STATUS] = {sizeof(report_status), .stream = true, .blob = true}};

void report_put_item(filterd_bytes *out, const report_item *item)
{
    if (item->kind == REPORT_ESTIMATE || item->kind == REPORT_CONFIRMATION) {
        size_t name_size = item->estimate.name_size + 1U;
        report_estimate *head = wire_add(out, sizeof *head + name_size + item->data.size);
        *head = item->estimate;
        memcpy(mempcpy(head + 1, item->stream, name_size), item->data.data, item->data.size);
        return;
    }
    filterd_bytes_append(out, item, layouts[item->kind].size);
    if (layouts[item->kind].stream)
        wire_put_text(out, item->stream);
    if (layouts[item->kind].text)
        wire_put_text(out, item->text);
    if (layouts[item->kind].blob)
        wire_put_blob(out, item->data.data, item->data.size);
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
    const report_estimate *first = self->names[head->name].first;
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
    if (kind == REPORT_ESTIMATE || kind == REPORT_CONFIRMATION)
        return read_estimate(self, out);
    if (kind == REPORT_SHORT_ESTIMATE)
        return read_short_estimate(self, out);
    if (!kind || kind >= COUNT_OF(layouts))
        return false;
    bytes_read(in, out, layouts[kind].size);
    if (layouts[kind].stream)
        out->stream = wire_text(in);
    if (layouts[kind].text)
        out->text = wire_text(in);
    if (layouts[kind].blob)
        out->data = wire_blob(in);
    return !in->failed && (kind != REPORT_STATUS || out->status.model < self->model_count);
}

bool report_next(report_reader *self, report_item *out)
{
    if (!self->items.size || self->items.failed)
        return false;
    if (!read_item(self, out))
        self->items.failed = true;
    return !self->items.failed;
}
