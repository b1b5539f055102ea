#include "daemon/cluster/gateway/mirror.h"

#include "daemon/base/log.h"

static hub_stream *mirror_of(hub *front, hub_model *model, const char *name)
{
    hub_stream *mirror = model && model->model ? hub_add(front, model, name, strlen(name)) : NULL;
    if (!mirror && model && model->model)
        log_limited("%s: out of memory; subscribers do not get this stream", name);
    return mirror;
}

static bool is_in_force(const mirror_model *model)
{
    return model->version == model->served->model ||
           !strcmp(filterd_model_describe(model->version)->hash, model->served->info->hash);
}

/* The values of another version would be misread, so only its seq and time are shown. */
static void show(hub_stream *mirror, const mirror_model *model, filterd_estimate last, bool silent)
{
    if (!is_in_force(model))
        last = (filterd_estimate){.seq = last.seq, .t = last.t};
    filterd_stream_show(mirror->named.state, &last);
    hub_set_alarms(mirror, last.values ? last.alarms : 0, silent);
}

/* Those that the report lacks, past the model's width, are nil. */
static double *align_values(const mirror_model *model, bytes_reader values, mirror_scratch *scratch)
{
    size_t count = filterd_model_describe(model->version)->layout.size;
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
    if (is_in_force(model)) {
        health_add(&served->health, &mirror->health, served->info, update.estimate, scratch->wall);
        if (mirror->recent || hub_recent(front)->spare)
            recent_add(hub_recent(front), &mirror->recent, served->model, update.estimate);
    }
    show(mirror, model, *update.estimate, mirror->silent);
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
    if (item->data.size == filterd_model_describe(model->version)->width * sizeof(double))
        last.values = align_values(model, item->data, scratch);
    mirror->named.seen = status->seen;
    mirror->health.nis = status->nis;
    mirror->health.w2 = status->w2;
    uint8_t ticks = status->seq < HEALTH_STREAM_SPAN ? (uint8_t)status->seq : HEALTH_STREAM_SPAN;
    mirror->health.scored = isnan(status->nis) ? 0 : ticks;
    mirror->health.compared = isnan(status->w2) ? 0 : ticks;
    show(mirror, model, last, status->silent);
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
    if (event.kind == PUBSUB_ALARM && !strcmp(event.alarm, "silent"))
        hub_set_alarms(mirror, mirror->alarms, event.on);
    pubsub_announce(hub_pubsub(front), mirror, event);
    if (event.kind == PUBSUB_EXPIRED)
        hub_remove(front, mirror);
}
