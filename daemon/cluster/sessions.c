/* The daemons that a partition has heard from, and what it has to tell them. */
#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/cluster/machine.h"
#include "proto/rpc/names.h"

machine_session *sessions_find(machine *self, uint64_t id)
{
    machine_session *first = self->sessions;
    for (machine_session *at = first ? first->prev : NULL; at; at = at == first ? NULL : at->prev)
        if (at->id == id)
            return at;
    return NULL;
}

machine_session *sessions_hear(machine *self, uint64_t id)
{
    machine_session *session = sessions_find(self, id);
    if (session) {
        DL_DELETE(self->sessions, session);
    } else {
        machine_session *oldest = self->sessions;
        while (oldest && oldest->patterns.size)
            oldest = oldest->next;
        if (oldest && self->session_count >= MACHINE_MAX_SESSIONS)
            sessions_drop(self, oldest);
        session = memory_new(1, sizeof *session);
        *session = (machine_session){.machine = self, .id = id};
        self->session_count++;
    }
    DL_APPEND(self->sessions, session);
    return session;
}

void sessions_drop(machine *self, machine_session *session)
{
    sessions_watch(session, (bytes_reader){0});
    DL_DELETE(self->sessions, session);
    self->session_count--;
    filterd_bytes_free(&session->patterns);
    filterd_bytes_free(&session->subscriptions);
    filterd_bytes_free(&session->models);
    filterd_bytes_free(&session->forms);
    free(session);
}

filterd_bytes *sessions_items(machine_session *session)
{
    if (!session->sheet) {
        session->sheet = couriers_open(session->machine->couriers, session->id);
        wire_add(&session->sheet->bytes, sizeof(wire_report));
        LL_PREPEND2(session->machine->reporting, session, next_reporting);
    }
    return &session->sheet->bytes;
}

/* A new stream may get the address of one that has gone, or of one that is no longer reported. */
static void forget_addresses(machine_session *session)
{
    session->last_stream = NULL;
}

/* A form belongs to one model of the hub, and none changes within a batch. */
static uint16_t place_model(machine_session *session, const rpc_template *form)
{
    uintptr_t address = (uintptr_t)form;
    size_t count = session->forms.size / sizeof address;
    for (size_t i = 0; i < count; i++)
        if (((const uintptr_t *)session->forms.data)[i] == address)
            return (uint16_t)i;
    filterd_bytes_append(&session->forms, &address, sizeof address);
    for (const machine_model *at = session->machine->models; at; at = at->next)
        if (at->model->form == form)
            wire_put_model(&session->models, &at->named);
    return (uint16_t)count;
}

static inline void use_model(machine_session *session, const hub_update *update)
{
    if (session->last_form != update->form) {
        sessions_items(session);
        session->last_form = update->form;
        session->last_place = place_model(session, update->form);
        session->last_width = filterd_model_describe(update->model)->layout.size * sizeof(double);
    }
}

static wire_estimate *put_estimate(machine_session *session, uint8_t kind, const hub_update *update)
{
    use_model(session, update);
    const filterd_estimate *estimate = update->estimate;
    size_t name_size = update->stream_size + 1;
    wire_estimate *head =
        wire_add(&session->sheet->bytes, sizeof *head + name_size + session->last_width);
    *head = (wire_estimate){.kind = kind,
                            .engines = (uint8_t)estimate->engines,
                            .name_size = (uint16_t)update->stream_size,
                            .model = session->last_place,
                            .flags = estimate->flags,
                            .seq = estimate->seq,
                            .alarms = estimate->alarms,
                            .t = estimate->t};
    memcpy(mempcpy(head + 1, update->stream, name_size), estimate->values, session->last_width);
    return head;
}

static void on_estimate(void *context, const hub_update *update)
{
    machine_session *session = context;
    if (session->last_stream == update->stream && session->last_seq == update->estimate->seq)
        return;
    session->last_stream = update->stream;
    session->last_seq = update->estimate->seq;
    put_estimate(session, ITEM_ESTIMATE, update);
}

static void on_event(void *context, const pubsub_event *event)
{
    machine_session *session = context;
    const pubsub_event *last = &session->last_event;
    if (!event->stream ||
        (last->stream == event->stream && last->kind == event->kind && last->seq == event->seq &&
         last->alarm == event->alarm && last->on == event->on))
        return;
    session->last_event = *event;
    wire_event head = {.kind = ITEM_EVENT,
                       .event = (uint8_t)event->kind,
                       .on = event->on,
                       .seq = event->seq,
                       .t = event->t};
    filterd_bytes *out = sessions_items(session);
    filterd_bytes_append(out, &head, sizeof head);
    wire_put_text(out, event->stream);
    wire_put_text(out, event->alarm ? event->alarm : "");
    if (event->kind == PUBSUB_EXPIRED)
        forget_addresses(session);
}

void sessions_watch(machine_session *session, bytes_reader patterns)
{
    forget_addresses(session);
    pubsub *subscribers = hub_pubsub(session->machine->view.hub);
    for (size_t i = 0; i < session->subscriptions.size / sizeof(void *); i++)
        pubsub_unsubscribe(subscribers, ((void **)session->subscriptions.data)[i]);
    session->subscriptions.size = session->patterns.size = 0;
    if (session->machine->followed || !patterns.size || patterns.data[patterns.size - 1])
        return;
    filterd_bytes_append(&session->patterns, patterns.data, patterns.size);
    pubsub_subscriber subscriber = {.context = session, .estimate = on_estimate, .event = on_event};
    for (size_t at = 0; at < patterns.size; at += strlen(subscriber.pattern) + 1) {
        subscriber.pattern = (const char *)patterns.data + at;
        void *added = pubsub_subscribe(subscribers, &subscriber, NULL);
        if (added)
            filterd_bytes_append(&session->subscriptions, &added, sizeof added);
    }
    wire_require(&session->patterns);
    wire_require(&session->subscriptions);
}

static void put_standing(machine_session *session, const hub_stream *stream)
{
    filterd_estimate last;
    if (!filterd_stream_last(stream->named.state, &last))
        last = (filterd_estimate){.t = filterd_stream_time(stream->named.state)};
    wire_standing head = {.kind = ITEM_STANDING,
                          .engines = (uint8_t)last.engines,
                          .silent = stream->silent,
                          .model = place_model(session, stream->model->form),
                          .flags = last.flags,
                          .seq = filterd_stream_seq(stream->named.state),
                          .alarms = last.alarms,
                          .t = last.t,
                          .seen = stream->named.seen,
                          .nis = stream->health.nis,
                          .w2 = stream->health.w2};
    filterd_bytes *out = sessions_items(session);
    filterd_bytes_append(out, &head, sizeof head);
    wire_put_text(out, stream->named.name);
    wire_put_blob(out, last.values,
                  last.values ? stream->model->info->layout.size * sizeof(double) : 0);
}

void sessions_survey(machine_session *session, const char *pattern)
{
    if (session->machine->followed || !names_check_pattern(pattern, strlen(pattern), NULL))
        return;
    for (const machine_model *at = session->machine->models; at; at = at->next)
        for (const hub_stream *stream = hub_first(at->model); stream; stream = hub_next(stream))
            if (at->model->serving && names_match(pattern, stream->named.name))
                put_standing(session, stream);
}

void sessions_tell_outcome(hub_sender *sender, const hub_outcome *outcome)
{
    machine_session *origin = ((machine *)sender)->origin;
    if (outcome->update) {
        put_estimate(origin, ITEM_CONFIRMATION, outcome->update)->tick = (uint32_t)outcome->tag;
        return;
    }
    wire_refusal head = {.kind = ITEM_REFUSAL,
                         .code = (uint8_t)outcome->code,
                         .has_id = outcome->id != NULL,
                         .tick = (uint32_t)outcome->tag,
                         .t = outcome->t,
                         .id = outcome->id ? outcome->id->number : 0};
    filterd_bytes *out = sessions_items(origin);
    filterd_bytes_append(out, &head, sizeof head);
    wire_put_text(out, outcome->stream);
    wire_put_text(out, outcome->cause);
}

void sessions_report(machine *self, uint64_t batch)
{
    sessions_items(self->origin);
    for (machine_session *at = self->reporting; at; at = at->next_reporting) {
        filterd_bytes *out = &at->sheet->bytes;
        wire_require(out);
        wire_require(&at->models);
        wire_report head = {.partition = (uint32_t)self->partition,
                            .models_size = (uint32_t)at->models.size,
                            .items_size = out->size - at->sheet->start - sizeof head,
                            .position = self->position,
                            .previous = at->reported,
                            .batch = at == self->origin ? batch : 0};
        memcpy(out->data + at->sheet->start, &head, sizeof head);
        filterd_bytes_append(out, at->models.data, at->models.size);
        couriers_close(self->couriers, at->sheet);
        at->reported = self->position;
        at->models.size = at->forms.size = 0;
        at->last_stream = at->last_event.stream = NULL;
        at->last_form = NULL;
        at->sheet = NULL;
    }
    self->reporting = NULL;
}
