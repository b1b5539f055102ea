/* Streams that other hubs run, as far as subscribers and the dashboard need them here. */
#include "daemon/base/log.h"
#include "daemon/hub/internal.h"

static hub_stream *mirror_of(hub *self, hub_model *model, const char *name, size_t size)
{
    hub_stream *stream = hub_find(self, name, size);
    hub_tick first = {.stream = name, .stream_size = size, .admitted = true};
    if (!stream && streams_begin(self, model, &first, &stream, NULL))
        log_limited("%s: out of memory; subscribers do not get this stream", name);
    return stream;
}

static bool is_in_force(const hub_model *model, const hub_update *update)
{
    return update->model == model->model ||
           !strcmp(filterd_model_describe(update->model)->hash, model->info->hash);
}

/* Only the dashboard and a subscriber who is owed the latest estimate read a mirror. */
static void show(hub *self, hub_stream *stream, const hub_update *update, int64_t steady_now)
{
    if (steady_now != self->began) {
        self->began = steady_now;
        self->now = clock_wall();
    }
    filterd_estimate shown = *update->estimate;
    if (is_in_force(stream->model, update))
        flush_watch(self, stream, &shown);
    else
        shown = (filterd_estimate){.seq = shown.seq, .t = shown.t};
    filterd_stream_show(stream->state, &shown);
    stream->seen = self->now;
    pulse_add(&stream->pulse, self->now);
    if (shown.alarms || stream->alarm_count)
        streams_count_alarms(stream);
}

void hub_mirror(hub *self, hub_model *model, hub_update *updates, size_t count, int64_t steady_now)
{
    const stream_index *index = &self->streams;
    uint32_t hashes[HUB_PREFETCH];
    hub_stream *likely[HUB_PREFETCH];
    for (size_t i = 0; i < count; i++) {
        hashes[i] = table_hash(updates[i].stream, updates[i].stream_size);
        __builtin_prefetch(&index->slots[hashes[i] & index->mask]);
    }
    for (size_t i = 0; i < count; i++) {
        likely[i] = index->slots[index_probe(index, hashes[i], hashes[i])].stream;
        if (likely[i])
            hub_stream_prefetch(likely[i]);
    }
    for (size_t i = 0; i < count; i++) {
        hub_update *update = &updates[i];
        hub_stream *stream = likely[i];
        if (!stream || !index_is_named(stream, update->stream, update->stream_size))
            stream = mirror_of(self, model, update->stream, update->stream_size);
        if (!stream)
            continue;
        self->frame.size = 0;
        update->frame = &self->frame;
        update->sole = stream->watch_count == 1;
        feed_publish(self->feed, stream, update, steady_now);
        if (self->config->http || stream->owing_prev)
            show(self, stream, update, steady_now);
    }
}

void hub_mirror_event(hub *self, const feed_event *event)
{
    hub_model *model = hub_find_model(self, event->stream, strcspn(event->stream, "."));
    hub_stream *stream =
        model && model->model ? mirror_of(self, model, event->stream, strlen(event->stream)) : NULL;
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
