/* A batch's ticks, on their way into the partition's hub. */
#include "daemon/cluster/machine.h"
#include "proto/rpc/names.h"

static bool is_outdated(const machine *self, const hub_tick *tick)
{
    for (size_t at = 0, length; at < self->outdated.size; at += length) {
        const char *name = (const char *)self->outdated.data + at;
        length = (size_t)((const char *)rawmemchr(name, '.') - name) + 1;
        if (tick->stream_size > length && !memcmp(tick->stream, name, length))
            return true;
    }
    return false;
}

static inline stream_id read_id(bytes_reader *in)
{
    bytes_reader source = wire_blob(in);
    return (stream_id){(const char *)source.data, source.size, (int64_t)bytes_read_u64(in)};
}

/* Takes what follows a tick's name, or would. False if it is malformed. */
static inline bool skip_rest(bytes_reader *in, size_t value_count, uint8_t flags)
{
    __builtin_prefetch(in->data + WIRE_READ_AHEAD);
    bytes_take(in, value_count * sizeof(double));
    if (flags & TICK_HAS_ID) {
        bytes_reader id = *in; /* so that the caller's can stay in registers */
        read_id(&id);
        *in = id;
    }
    return !in->failed;
}

/* `rest` has passed skip_rest. */
__attribute__((always_inline)) static inline void submit(machine_batch *batch,
                                                         const machine_name *name, uint8_t flags,
                                                         int64_t t, const uint8_t *rest)
{
    machine *self = batch->machine;
    if (!name->text)
        return;
    stream_id id;
    hub_tick tick = {.stream = name->text,
                     .stream_size = name->size,
                     .t = flags & TICK_NOW ? RPC_NOW : t,
                     .arrived = t,
                     .values = rest,
                     .value_count = name->value_count,
                     .sender = &self->sender,
                     .tag = batch->ticks++,
                     .confirm = flags & TICK_CONFIRM};
    if (flags & TICK_HAS_ID) {
        id = read_id(&(bytes_reader){rest + name->value_count * sizeof(double), SIZE_MAX, false});
        tick.id = &id;
    }
    if (self->outdated.size && is_outdated(self, &tick))
        hub_refuse(self->view.hub, &tick, RPC_BAD_VALUES,
                   "the model's fields changed while the tick was on its way");
    else
        hub_submit(self->view.hub, &tick, 1);
}

/* For a stream that it does not have. */
static bool is_followed(machine *self, machine_name given)
{
    char name[JOURNAL_MAX_NAME + 1];
    size_t size = given.size < JOURNAL_MAX_NAME ? given.size : JOURNAL_MAX_NAME;
    *(char *)mempcpy(name, given.text, size) = '\0';
    bool matches = names_match(self->followed, name);
    if (matches)
        machine_doubt(self);
    self->skipped += !matches;
    return matches;
}

void records_take_ticks(machine_batch *batch)
{
    bytes_reader *in = &batch->records;
    const wire_tick *head = (const wire_tick *)bytes_take(in, sizeof *head);
    if (!head || !bytes_take(in, head->name_size) || !skip_rest(in, head->value_count, head->flags))
        return;
    const char *text = (const char *)(head + 1);
    machine_name name = {text, head->name_size, head->value_count};
    if (batch->machine->followed && !hub_find(batch->machine->view.hub, text, name.size) &&
        !is_followed(batch->machine, name))
        name.text = NULL;
    if (batch->name_count < WIRE_MAX_NAMES)
        batch->names[batch->name_count++] = name;
    submit(batch, &name, head->flags, head->t, (const uint8_t *)text + name.size);
}

void records_take_sequels(machine_batch *batch)
{
    bytes_reader in = batch->records;
    while (in.size && *in.data == RECORD_SEQUEL) {
        const wire_tick_sequel *head = (const wire_tick_sequel *)bytes_take(&in, sizeof *head);
        if (!head || head->name >= batch->name_count ||
            !skip_rest(&in, batch->names[head->name].value_count, head->flags)) {
            in.failed = true;
            break;
        }
        submit(batch, &batch->names[head->name], head->flags, head->t, (const uint8_t *)(head + 1));
    }
    batch->records = in;
}
