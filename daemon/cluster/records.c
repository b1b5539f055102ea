/* A batch's ticks, on their way into the partition's hub. */
#include "daemon/cluster/machine.h"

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

static void refuse(machine *self, const hub_tick *tick, rpc_code code, const char *cause)
{
    char name[JOURNAL_MAX_NAME + 1];
    snprintf(name, sizeof name, "%.*s", (int)tick->stream_size, tick->stream);
    if (code != RPC_DUPLICATE)
        hub_flush(self->view.hub); /* refusals come in the order of their ticks */
    sessions_tell_outcome(&self->sender, &(hub_outcome){.tag = tick->tag,
                                                        .code = code,
                                                        .cause = cause,
                                                        .stream = name,
                                                        .t = tick->t,
                                                        .id = tick->id});
}

/* For a tick that its sender's daemon has timed, or that may be outdated. */
static rpc_code submit_with_care(machine *self, hub_tick *tick, uint8_t flags, int64_t now,
                                 filterd_error *error)
{
    if (flags & TICK_NOW) {
        hub_set_clock(self->view.hub, tick->t);
        tick->t = RPC_NOW;
    }
    rpc_code code = is_outdated(self, tick)
                        ? rpc_fail(error, RPC_BAD_VALUES,
                                   "the model's fields changed while the tick was on its way")
                        : hub_submit(self->view.hub, tick, error);
    hub_set_clock(self->view.hub, now);
    return code;
}

static inline void submit(machine *self, machine_batch *batch, hub_tick *tick, uint8_t flags)
{
    tick->sender = &self->sender;
    tick->tag = batch->ticks++;
    tick->confirm = flags & TICK_CONFIRM;
    tick->admitted = false;
    filterd_error error;
    rpc_code code = flags & TICK_NOW || self->outdated.size
                        ? submit_with_care(self, tick, flags, batch->time, &error)
                        : hub_submit(self->view.hub, tick, &error);
    if (code)
        refuse(self, tick, code, error.message);
}

/* Reads what follows a tick's name, or would. False if it is malformed. */
static inline bool read_rest(bytes_reader *in, const wire_tick *named, uint8_t flags,
                             hub_tick *tick, hub_id *id)
{
    tick->stream = (const char *)(named + 1);
    tick->stream_size = named->name_size;
    tick->value_count = named->value_count;
    tick->values = bytes_take(in, named->value_count * sizeof(double));
    tick->id = NULL;
    if (flags & TICK_HAS_ID) {
        bytes_reader source = wire_blob(in);
        *id = (hub_id){(const char *)source.data, source.size, (int64_t)bytes_read_u64(in)};
        tick->id = id;
    }
    return !in->failed;
}

void records_take_ticks(machine *self, machine_batch *batch)
{
    const wire_tick *heads[HUB_PREFETCH];
    hub_tick ticks[HUB_PREFETCH];
    hub_id ids[HUB_PREFETCH];
    size_t count = 0;
    bytes_reader *in = &batch->records;
    for (; count < HUB_PREFETCH && in->size && *in->data == RECORD_TICK; count++) {
        const wire_tick *head = heads[count] = (const wire_tick *)bytes_take(in, sizeof *head);
        if (!head || !bytes_take(in, head->name_size) ||
            !read_rest(in, head, head->flags, &ticks[count], &ids[count]))
            break;
        ticks[count].t = head->t;
    }
    hub_prefetch(self->view.hub, ticks, count);
    for (size_t i = 0; i < count; i++) {
        if (batch->name_count < WIRE_MAX_NAMES)
            batch->names[batch->name_count++] = (machine_name){heads[i], ticks[i].known};
        submit(self, batch, &ticks[i], heads[i]->flags);
    }
}

void records_take_sequels(machine *self, machine_batch *batch)
{
    bytes_reader *in = &batch->records;
    while (in->size && *in->data == RECORD_SEQUEL) {
        const wire_tick_sequel *head = (const wire_tick_sequel *)bytes_take(in, sizeof *head);
        hub_tick tick;
        hub_id id;
        if (!head || head->name >= batch->name_count ||
            !read_rest(in, batch->names[head->name].head, head->flags, &tick, &id)) {
            in->failed = true;
            return;
        }
        tick.t = head->t;
        tick.known = batch->names[head->name].known;
        submit(self, batch, &tick, head->flags);
    }
}
