/* Streams that other hubs run, as far as subscribers and the dashboard need them here. */
#include "daemon/base/log.h"
#include "daemon/hub/internal.h"

hub_stream *hub_mirror_of(hub *self, hub_model *model, const char *name, size_t size)
{
    hub_stream *stream = hub_find(self, name, size);
    hub_tick first = {.stream = name, .stream_size = size, .admitted = true};
    if (!stream && streams_begin(self, model, &first, &stream, NULL))
        log_limited("%s: out of memory; subscribers do not get this stream", name);
    return stream;
}

static bool is_in_force(const hub_model *model, const filterd_model *version)
{
    return version == model->model ||
           !strcmp(filterd_model_describe(version)->hash, model->info->hash);
}

void hub_mirror_set(hub_stream *mirror, const filterd_model *version, const filterd_estimate *last)
{
    filterd_estimate shown = is_in_force(mirror->model, version)
                                 ? *last
                                 : (filterd_estimate){.seq = last->seq, .t = last->t};
    filterd_stream_show(mirror->state, &shown);
    if (shown.alarms || mirror->alarm_count || mirror->silent)
        streams_count_alarms(mirror);
}

/* Only the dashboard and a subscriber who is owed the latest estimate read a mirror. */
static void show(hub *self, hub_stream *stream, const hub_update *update, int64_t steady_now)
{
    if (steady_now != self->began) {
        self->began = steady_now;
        self->now = clock_wall();
    }
    if (is_in_force(stream->model, update->model))
        flush_watch(self, stream, update->estimate);
    hub_mirror_set(stream, update->model, update->estimate);
    stream->seen = self->now;
    pulse_add(&stream->pulse, self->now);
}

const feed_subscriber *hub_mirror(hub *self, hub_stream *mirror, hub_update *update,
                                  int64_t steady_now)
{
    update->sole = mirror->watch_count == 1;
    const feed_subscriber *sole = feed_publish(self->feed, mirror, update, steady_now);
    if (self->config->http || (!sole && mirror->owing_prev)) {
        show(self, mirror, update, steady_now);
        return NULL;
    }
    if (update->estimate->alarms || mirror->alarm_count)
        hub_mirror_set(mirror, update->model, update->estimate); /* `stats` counts alarms */
    if (!mirror->seen)
        mirror->seen = clock_wall(); /* or hub_visit would pass it over */
    return sole;
}

void hub_mirror_event(hub *self, const feed_event *event)
{
    hub_model *model = hub_find_model(self, event->stream, strcspn(event->stream, "."));
    hub_stream *stream = model && model->model
                             ? hub_mirror_of(self, model, event->stream, strlen(event->stream))
                             : NULL;
    if (!stream)
        return;
    if (!stream->seen)
        stream->seen = event->t;
    if (event->kind == FEED_ALARM && !strcmp(event->alarm, "silent")) {
        stream->silent = event->on;
        streams_count_alarms(stream);
    }
    feed_announce(self->feed, stream, event);
    if (event->kind == FEED_EXPIRED)
        streams_drop(self, stream);
}
