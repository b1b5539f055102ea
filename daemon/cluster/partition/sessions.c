#include "daemon/cluster/partition/sessions.h"

#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/cluster/health.h"
#include "daemon/cluster/members.h"

/* So many are kept, that a batch which is sent again after a long freeze is known for a repeat. */
#define MAX_SESSIONS 4096

static void drop(sessions *self, session *gone)
{
    session_subscribe(gone, (bytes_reader){0});
    DL_DELETE(self->list, gone);
    self->count--;
    reporter_free_writer(gone->report);
    filterd_bytes_free(&gone->patterns);
    filterd_bytes_free(&gone->subscriptions);
    filterd_bytes_free(&gone->models);
    filterd_bytes_free(&gone->forms);
    free(gone);
}

void sessions_free(sessions *self)
{
    while (self->list)
        drop(self, self->list);
    for (partition_model *at = self->models, *next; at; at = next) {
        next = at->next;
        free(at);
    }
}

session *sessions_find(const sessions *self, uint64_t id)
{
    session *first = self->list;
    for (session *at = first ? first->prev : NULL; at; at = at == first ? NULL : at->prev)
        if (at->id == id)
            return at;
    return NULL;
}

session *sessions_hear(sessions *self, uint64_t id)
{
    session *heard = sessions_find(self, id);
    if (heard) {
        DL_DELETE(self->list, heard);
    } else {
        session *oldest = self->list;
        while (oldest && oldest->patterns.size)
            oldest = oldest->next;
        if (oldest && self->count >= MAX_SESSIONS)
            drop(self, oldest);
        heard = memory_new(1, sizeof *heard);
        *heard = (session){.all = self, .id = id};
        self->count++;
    }
    DL_APPEND(self->list, heard);
    return heard;
}

static report_writer *begin_report(session *self)
{
    if (self->report)
        return self->report;
    self->report = reporter_begin(self->all->reporter);
    self->format = members_format_for(self->all->members, self->id);
    LL_PREPEND2(self->all->reporting, self, next_reporting);
    return self->report;
}

void session_add_item(session *self, const report_item *item)
{
    report_add(begin_report(self), item);
}

/* A form belongs to one model of the hub, and none changes within a batch. */
static uint16_t place_model(session *self, const rpc_template *form)
{
    size_t count = self->forms.size / sizeof(void *);
    for (size_t i = 0; i < count; i++)
        if (((const void **)self->forms.data)[i] == form)
            return (uint16_t)i;
    *(const void **)wire_add(&self->forms, sizeof(void *)) = form;
    for (const partition_model *at = self->all->models; at; at = at->next)
        if (at->model->form == form)
            wire_put_model(&self->models, &at->named);
    return (uint16_t)count;
}

static bytes_reader values_of(session *self, const filterd_model *model,
                              const filterd_estimate *estimate)
{
    begin_report(self);
    size_t size = estimate->values ? report_values_size(model, self->format) : 0;
    return (bytes_reader){(const uint8_t *)estimate->values, size, false};
}

static void add_estimate(session *self, uint8_t kind, uint32_t tick, const hub_update *update)
{
    const filterd_estimate *estimate = update->estimate;
    report_item item; /* zeroing it would take as long as all the rest */
    item.data = values_of(self, update->model, estimate);
    item.stream = update->stream;
    item.estimate = (report_estimate){.kind = kind,
                                      .engines = (uint8_t)estimate->engines,
                                      .name_size = (uint16_t)update->stream_size,
                                      .model = place_model(self, update->form),
                                      .tick = tick,
                                      .flags = estimate->flags,
                                      .seq = estimate->seq,
                                      .alarms = estimate->alarms,
                                      .t = estimate->t};
    report_add(self->report, &item);
}

static void on_estimate(void *context, const hub_update *update)
{
    session *self = context;
    if (self->last_stream == update->stream && self->last_seq == update->estimate->seq)
        return;
    self->last_stream = update->stream;
    self->last_seq = update->estimate->seq;
    add_estimate(self, REPORT_ESTIMATE, 0, update);
}

static void on_event(void *context, const pubsub_event *event)
{
    session *self = context;
    const pubsub_event *last = &self->last_event;
    if (!event->stream ||
        (last->stream == event->stream && last->kind == event->kind && last->seq == event->seq &&
         last->alarm == event->alarm && last->on == event->on))
        return;
    self->last_event = *event;
    if (event->kind == PUBSUB_ALARM) /* so that the session knows the version that has that alarm */
        place_model(
            self, hub_find_model(self->all->hub, event->stream, strcspn(event->stream, "."))->form);
    report_event head = {REPORT_EVENT, (uint8_t)event->kind, event->on, event->seq, event->t};
    session_add_item(self, &(report_item){.event = head,
                                          .stream = event->stream,
                                          .text = event->alarm ? event->alarm : ""});
    if (event->kind == PUBSUB_EXPIRED)
        self->last_stream = NULL; /* a new stream may get its address */
}

void session_subscribe(session *self, bytes_reader patterns)
{
    pubsub *subscribers = hub_pubsub(self->all->hub);
    size_t kept = self->patterns.size; /* a list that has only grown keeps its subscriptions */
    if (!kept || kept > patterns.size || memcmp(self->patterns.data, patterns.data, kept) != 0) {
        for (size_t i = 0; i < self->subscriptions.size / sizeof(void *); i++)
            pubsub_unsubscribe(subscribers, ((void **)self->subscriptions.data)[i]);
        kept = self->subscriptions.size = self->patterns.size = 0;
    }
    self->last_stream = NULL;
    if (!self->all->reporter || !patterns.size || patterns.data[patterns.size - 1])
        return;
    memcpy(wire_add(&self->patterns, patterns.size - kept), patterns.data + kept,
           patterns.size - kept);
    pubsub_subscriber subscriber = {.context = self, .estimate = on_estimate, .event = on_event};
    for (size_t at = kept; at < patterns.size; at += strlen(subscriber.pattern) + 1) {
        subscriber.pattern = (const char *)patterns.data + at;
        void *added = pubsub_subscribe(subscribers, &subscriber, NULL);
        if (added)
            *(void **)wire_add(&self->subscriptions, sizeof added) = added;
    }
}

void session_add_status(session *self, const hub_stream *stream)
{
    filterd_estimate last;
    if (!filterd_stream_last(stream->named.state, &last))
        last = (filterd_estimate){.t = filterd_stream_time(stream->named.state)};
    session_add_item(self,
                     &(report_item){.status = {.kind = REPORT_STATUS,
                                               .engines = (uint8_t)last.engines,
                                               .silent = stream->silent,
                                               .model = place_model(self, stream->model->form),
                                               .flags = last.flags,
                                               .seq = filterd_stream_seq(stream->named.state),
                                               .alarms = stream->alarms,
                                               .t = last.t,
                                               .seen = stream->named.seen,
                                               .health = health_to_wire(&stream->health)},
                                    .stream = stream->named.name,
                                    .data = values_of(self, stream->model->model, &last)});
}

void session_add_outcome(session *self, const hub_outcome *outcome)
{
    if (outcome->update) {
        add_estimate(self, REPORT_CONFIRMATION, (uint32_t)outcome->tag, outcome->update);
        return;
    }
    session_add_item(self, &(report_item){.refusal = {.kind = REPORT_REFUSAL,
                                                      .code = (uint8_t)outcome->code,
                                                      .has_id = outcome->id != NULL,
                                                      .tick = (uint32_t)outcome->tag,
                                                      .t = outcome->t,
                                                      .id = outcome->id ? outcome->id->number : 0},
                                          .stream = outcome->stream,
                                          .text = outcome->cause});
}

void sessions_report(sessions *self, session *origin, uint64_t position)
{
    if (origin)
        begin_report(origin);
    for (session *at = self->reporting; at; at = at->next_reporting) {
        wire_require(&at->models);
        report_head head = {.partition = (uint32_t)self->partition,
                            .position = position,
                            .previous = at->reported,
                            .batch = at == origin ? origin->batch : 0};
        report_finish(at->report, head, wire_reader(&at->models));
        reporter_add(self->reporter, at->id, at->format, at->report);
        at->reported = position ? position : at->reported;
        at->models.size = at->forms.size = 0;
        at->last_stream = at->last_event.stream = NULL;
        at->report = NULL;
    }
    self->reporting = NULL;
}
