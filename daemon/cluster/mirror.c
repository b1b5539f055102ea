#include "daemon/cluster/mirror.h"

#include "daemon/base/clock.h"
#include "daemon/base/log.h"

hub_stream *mirror_of(hub *front, hub_model *model, const char *name, size_t size)
{
    hub_stream *mirror = hub_add(front, model, name, size);
    if (!mirror)
        log_limited("%s: out of memory; subscribers do not get this stream", name);
    return mirror;
}

static bool is_in_force(const hub_model *model, const filterd_model *version)
{
    return version == model->model ||
           !strcmp(filterd_model_describe(version)->hash, model->info->hash);
}

void mirror_set(hub_stream *mirror, const filterd_model *version, const filterd_estimate *last,
                bool silent)
{
    filterd_estimate shown = is_in_force(mirror->model, version)
                                 ? *last
                                 : (filterd_estimate){.seq = last->seq, .t = last->t};
    filterd_stream_show(mirror->named.state, &shown);
    hub_set_alarms(mirror, shown.values ? shown.alarms : 0, silent);
}

void mirror_publish(hub *front, hub_stream *mirror, hub_update *update, int64_t steady_now)
{
    hub_model *model = mirror->model;
    update->sole = mirror->watch_count == 1;
    pubsub_publish(hub_pubsub(front), mirror, update, steady_now);
    mirror->named.seen = clock_read(CLOCK_REALTIME_COARSE);
    if (is_in_force(model, update->model)) {
        health_add(&model->health, &mirror->health, model->info, update->estimate,
                   mirror->named.seen);
        if (mirror->recent || hub_recent(front)->spare)
            recent_add(hub_recent(front), &mirror->recent, model->model, update->estimate);
    }
    mirror_set(mirror, update->model, update->estimate, mirror->silent);
}

void mirror_announce(hub *front, const pubsub_event *event)
{
    hub_model *model = hub_find_model(front, event->stream, strcspn(event->stream, "."));
    hub_stream *mirror = model && model->model
                             ? mirror_of(front, model, event->stream, strlen(event->stream))
                             : NULL;
    if (!mirror)
        return;
    if (!mirror->named.seen)
        mirror->named.seen = event->t;
    if (event->kind == PUBSUB_ALARM && !strcmp(event->alarm, "silent"))
        hub_set_alarms(mirror, mirror->alarms, event->on);
    pubsub_announce(hub_pubsub(front), mirror, *event);
    if (event->kind == PUBSUB_EXPIRED)
        hub_remove(front, mirror);
}
