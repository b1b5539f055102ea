#include "proto/cluster/log_batch.h"

#include "core/base/memory.h"

/* What records other than ticks hold, in this order. */
enum {
    NUMBER = 1,
    TEXT = 2,
    BLOB = 4
};
static const uint8_t parts[] = {[RECORD_QUERY] = NUMBER | TEXT | BLOB,
                                [RECORD_PATTERNS] = BLOB,
                                [RECORD_FORGET] = NUMBER,
                                [RECORD_SURVEY] = TEXT,
                                [RECORD_DUE] = TEXT};

void log_batch_begin(log_batch_writer *self)
{
    if (self->records.size)
        return;
    filterd_bytes_reserve(&self->records, self->last_size);
    wire_add(&self->records, sizeof(log_batch_head));
}

static bool has_name(const log_batch_writer *self, size_t place, const wire_tick *tick)
{
    if (place >= self->name_count)
        return false;
    const wire_tick_head *known = (const void *)(self->records.data + self->starts[place]);
    return known->name_size == tick->stream_size && known->value_count == tick->value_count &&
           !memcmp(known + 1, tick->stream, tick->stream_size);
}

/* Short ticks halve the log, and so double the history that fits in retain_size. */
void log_batch_add_tick(log_batch_writer *self, const wire_tick *tick, uint64_t digest)
{
    log_batch_begin(self);
    filterd_bytes *out = &self->records;
    uint16_t *place = &self->places[digest % COUNT_OF(self->places)];
    uint16_t check = (uint16_t)(digest >> 16 | WIRE_MAX_NAMES) & ~(WIRE_MAX_NAMES - 1U);
    if (has_name(self, *place ^ check, tick)) {
        *(wire_short_head *)wire_add(out, sizeof(wire_short_head)) =
            (wire_short_head){RECORD_SHORT_TICK, tick->flags, *place ^ check, tick->t};
    } else {
        if (self->name_count < WIRE_MAX_NAMES) {
            *place = (uint16_t)self->name_count | check;
            self->starts[self->name_count++] = (uint32_t)out->size;
        }
        *(wire_tick_head *)wire_add(out, sizeof(wire_tick_head)) =
            (wire_tick_head){RECORD_TICK, tick->flags, (uint16_t)tick->stream_size,
                             (uint16_t)tick->value_count, tick->t};
        filterd_bytes_append(out, tick->stream, tick->stream_size);
    }
    filterd_bytes_append(out, tick->values, tick->value_count * sizeof(double));
    if (tick->flags & TICK_HAS_ID) {
        wire_put_blob(out, tick->source, tick->source_size);
        filterd_bytes_u64(out, (uint64_t)tick->id);
    }
    wire_require(out);
}

void log_batch_add(log_batch_writer *self, const wire_record *record)
{
    log_batch_begin(self);
    self->names_due |= record->kind == RECORD_DUE;
    wire_put_byte(&self->records, record->kind);
    if (parts[record->kind] & NUMBER)
        filterd_bytes_u64(&self->records, record->number);
    if (parts[record->kind] & TEXT)
        wire_put_text(&self->records, record->text);
    if (parts[record->kind] & BLOB)
        wire_put_blob(&self->records, record->blob.data, record->blob.size);
}

void log_batch_add_model(log_batch_writer *self, const wire_model *model)
{
    log_batch_begin(self);
    wire_put_model(&self->models, model);
}

filterd_bytes log_batch_finish(log_batch_writer *self, log_batch_head head)
{
    log_batch_begin(self);
    filterd_bytes message = self->records;
    head.format = self->names_due ? 3 : 2;
    head.records_size = (uint32_t)(message.size - sizeof head);
    memcpy(message.data, &head, sizeof head);
    wire_require(&self->models);
    filterd_bytes_append(&message, self->models.data, self->models.size);
    wire_require(&message);
    self->records = (filterd_bytes){0};
    self->last_size = message.size;
    self->names_due = false;
    if (self->name_count)
        memset(self->places, 0, sizeof self->places);
    self->models.size = self->name_count = 0;
    return message;
}

void log_batch_writer_free(log_batch_writer *self)
{
    filterd_bytes_free(&self->records);
    filterd_bytes_free(&self->models);
}

log_batch_status log_batch_open(log_batch_reader *self, bytes_reader message)
{
    self->head = (log_batch_head){0};
    self->name_count = 0;
    bytes_read(&message, &self->head, sizeof self->head);
    self->records = wire_slice(&message, self->head.records_size);
    self->models = message;
    uint32_t format = self->head.format;
    if (!format && self->head.number && !self->head.records_size && !message.size &&
        !message.failed)
        return LOG_BATCH_FILLER;
    if (format > WIRE_LOG_FORMAT && format <= UINT8_MAX) /* a larger one is a stranger's message */
        return LOG_BATCH_LATER_FORMAT;
    return format && format <= WIRE_LOG_FORMAT && !message.failed ? LOG_BATCH_READABLE
                                                                  : LOG_BATCH_MALFORMED;
}

/* Returns the full tick that names the stream: this one or an earlier one. NULL if malformed. */
static const wire_tick_head *read_tick_head(log_batch_reader *self, wire_tick *out)
{
    bytes_reader *in = &self->records;
    if (*in->data == RECORD_SHORT_TICK) {
        const wire_short_head *head = (const void *)bytes_take(in, sizeof *head);
        if (!head || head->name >= self->name_count)
            return NULL;
        out->flags = head->flags;
        out->t = head->t;
        return self->names[self->place = head->name];
    }
    const wire_tick_head *head = (const void *)bytes_take(in, sizeof *head);
    if (!head || !bytes_take(in, head->name_size))
        return NULL;
    out->flags = head->flags;
    out->t = head->t;
    self->place = (uint16_t)self->name_count;
    if (self->name_count < WIRE_MAX_NAMES)
        self->names[self->name_count++] = head;
    return head;
}

static void read_tick(log_batch_reader *self, wire_tick *out)
{
    bytes_reader *in = &self->records;
    const wire_tick_head *named = read_tick_head(self, out);
    if (!named) {
        in->failed = true;
        return;
    }
    out->stream = (const char *)(named + 1);
    out->stream_size = named->name_size;
    out->value_count = named->value_count;
    out->values = bytes_take(in, out->value_count * sizeof(double));
    if (out->flags & TICK_HAS_ID) {
        bytes_reader source = wire_blob(in);
        out->source = (const char *)source.data;
        out->source_size = source.size;
        out->id = (int64_t)bytes_read_u64(in);
    }
}

bool log_batch_next(log_batch_reader *self, wire_record *out)
{
    bytes_reader *in = &self->records;
    if (!in->size || in->failed)
        return false;
    out->kind = *in->data == RECORD_SHORT_TICK ? RECORD_TICK : *in->data;
    __builtin_prefetch(in->data + WIRE_AHEAD);
    if (out->kind == RECORD_TICK) {
        read_tick(self, &out->tick);
    } else if (!out->kind || out->kind >= COUNT_OF(parts)) {
        in->failed = true;
    } else {
        bytes_take(in, 1);
        if (parts[out->kind] & NUMBER)
            out->number = bytes_read_u64(in);
        if (parts[out->kind] & TEXT)
            out->text = wire_text(in);
        if (parts[out->kind] & BLOB)
            out->blob = wire_blob(in);
    }
    return !in->failed;
}
