#include "daemon/cluster/gateway/mirror.h"

#include "daemon/base/log.h"
#include "daemon/cluster/health.h"

static hub_stream *mirror_of(hub *front, hub_model *model, const char *name)
{
    hub_stream *mirror = model && model->model ? hub_add(front, model, name, strlen(name)) : NULL;
    if (!mirror && model && model->model)
        log_limited("%s: out of memory; subscribers do not get this stream", name);
    return mirror;
}

/* The values of another version would be misread, so only its seq and time are shown. */
static void show(hub_stream *mirror, const mirror_model *model, const filterd_estimate *last,
                 bool silent)
{
    if (model->in_force)
        filterd_stream_show(mirror->named.state, last);
    else
        filterd_stream_show(mirror->named.state,
                            &(filterd_estimate){.seq = last->seq, .t = last->t});
    uint64_t alarms = model->in_force ? last->alarms : 0;
    if (alarms != mirror->alarms || silent != mirror->silent)
        hub_set_alarms(mirror, alarms, silent);
}

/* Those that the report lacks, past the model's width, are nil. */
static double *align_values(const mirror_model *model, bytes_reader values, mirror_scratch *scratch)
{
    size_t count = model->size;
    scratch->values.size = 0;
    double *aligned = wire_add(&scratch->values, count * sizeof *aligned);
    for (size_t i = values.size / sizeof *aligned; i < count; i++)
        aligned[i] = NAN;
    return memcpy(aligned, values.data, values.size);
}

hub_update mirror_unpack(const mirror_model *model, const report_item *item,
                         mirror_scratch *scratch)
{
    const report_estimate *head = &item->estimate;
    scratch->estimate = (filterd_estimate){.seq = head->seq,
                                           .t = head->t,
                                           .flags = head->flags,
                                           .engines = head->engines,
                                           .alarms = head->alarms,
                                           .values = align_values(model, item->data, scratch)};
    scratch->frame.size = 0;
    return (hub_update){.stream = item->stream,
                        .stream_size = head->name_size,
                        .model = model->version,
                        .form = model->form,
                        .estimate = &scratch->estimate,
                        .frame = &scratch->frame};
}

void mirror_publish(hub *front, hub_stream *known, const mirror_model *model,
                    const report_item *item, mirror_scratch *scratch)
{
    hub_model *served = model->served;
    hub_stream *mirror = known ? known : mirror_of(front, served, item->stream);
    if (!mirror)
        return;
    hub_update update = mirror_unpack(model, item, scratch);
    update.sole = mirror->watch_count == 1;
    pubsub_publish(hub_pubsub(front), mirror, &update, scratch->steady);
    mirror->named.seen = scratch->wall;
    if (model->in_force) {
        health_add(&served->health, &mirror->health, served->info, update.estimate, scratch->wall);
        if (mirror->recent || hub_recent(front)->spare)
            recent_add(hub_recent(front), &mirror->recent, served->model, update.estimate);
    }
    show(mirror, model, update.estimate, mirror->silent);
}

void mirror_set_status(hub *front, const mirror_model *model, const report_item *item,
                       mirror_scratch *scratch)
{
    hub_stream *mirror = mirror_of(front, model->served, item->stream);
    if (!mirror)
        return;
    const report_status *status = &item->status;
    filterd_estimate last = {.seq = status->seq,
                             .t = status->t,
                             .flags = status->flags,
                             .engines = status->engines,
                             .alarms = status->alarms};
    if (item->data.size == report_values_size(model->version, 2) ||
        item->data.size == report_values_size(model->version, 3))
        last.values = align_values(model, item->data, scratch);
    mirror->named.seen = status->seen;
    uint8_t refused = mirror->health.refused; /* which the owner may never have been sent */
    mirror->health = health_from_wire(&status->health);
    while (mirror->health.refused < refused)
        health_count_refusal(&mirror->health);
    show(mirror, model, &last, status->silent);
}

/* No estimate tells of `silent`, or of an alarm that a reload has turned. */
static void turn_alarm(hub_stream *mirror, const char *name, bool on)
{
    const filterd_pairs *alarms = &mirror->model->info->spec->alarms;
    uint64_t bits = mirror->alarms;
    for (size_t i = 0; i < mirror->model->info->alarms; i++) {
        if (!strcmp(alarms->items[i].name.text, name)) {
            filterd_stream_turn_alarm(mirror->named.state, i, on);
            bits = (bits & ~(UINT64_C(1) << i)) | (uint64_t)on << i;
        }
    }
    hub_set_alarms(mirror, bits, strcmp(name, "silent") ? mirror->silent : on);
}

void mirror_announce(hub *front, const report_item *item)
{
    pubsub_event event = {.kind = item->event.event,
                          .t = item->event.t,
                          .stream = item->stream,
                          .seq = item->event.seq,
                          .alarm = item->text,
                          .on = item->event.on};
    hub_model *model = hub_find_model(front, event.stream, strcspn(event.stream, "."));
    hub_stream *mirror = event.kind < PUBSUB_MODEL ? mirror_of(front, model, event.stream) : NULL;
    if (!mirror)
        return;
    if (!mirror->named.seen)
        mirror->named.seen = event.t;
    if (event.kind == PUBSUB_ALARM)
        turn_alarm(mirror, event.alarm, event.on);
    pubsub_announce(hub_pubsub(front), mirror, event);
    if (event.kind == PUBSUB_EXPIRED)
        hub_remove(front, mirror);
}
