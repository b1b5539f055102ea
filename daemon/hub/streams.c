/* Finds, adds and removes streams, and passes over them. */
#include "daemon/base/log.h"
#include "daemon/hub/state.h"

#define SWEEP_STRIDE 16 /* streams between two looks at the clock */

hub_stream *hub_switched(hub *self, hub_stream *stream)
{
    if (!stream || !stream->model->switching ||
        filterd_stream_model(stream->named.state) == stream->model->model ||
        lifecycle_switch(&self->life, stream))
        return stream;
    log_limited("%s: out of memory in a reload; the stream is forgotten", stream->named.name);
    hub_remove(self, stream);
    return NULL;
}

hub_stream *hub_find(hub *self, const char *name, size_t size)
{
    return hub_switched(self, hub_stream_of(stream_table_find(self->streams, name, size)));
}

void hub_restored(hub_stream *stream, bool silent)
{
    hub_restore_alarms(stream, silent);
    stream->ahead = filterd_stream_time(stream->named.state) > stream->named.seen;
    stream->model->switching |= filterd_stream_model(stream->named.state) != stream->model->model;
    stream->model->next_sweep = 0;
}

hub_stream *hub_add(hub *self, hub_model *model, const char *name, size_t size)
{
    hub_stream *stream = hub_find(self, name, size);
    if (stream)
        return stream;
    stream = hub_stream_of(stream_table_add(self->streams, &model->streams, name, size,
                                            model->model, hub_running(self)));
    if (stream) {
        stream->model = model;
        health_forget_fit(&stream->health);
        self->stats->streams++;
    }
    return stream;
}

void hub_free_stream(hub *self, hub_stream *stream)
{
    pubsub_forget(self->life.pubsub, stream);
    recent_drop(&self->recent, &stream->recent);
    hub_set_alarms(stream, 0, false);
    self->stats->streams--;
    stream_table_remove(self->streams, &stream->model->streams, &stream->named);
}

void hub_free_if_void(hub *self, hub_stream *stream)
{
    if (!stream->queued && !stream->named.seen && !filterd_stream_seq(stream->named.state))
        hub_free_stream(self, stream);
}

void hub_remove(hub *self, hub_stream *stream)
{
    hub_flush(self);
    lifecycle_record(&self->life, stream, STREAM_REMOVAL, 0);
    hub_free_stream(self, stream);
}

void hub_reset(hub *self, hub_stream *stream)
{
    hub_flush(self);
    lifecycle_reset(&self->life, stream);
}

hub_stream *hub_sweep_stream(hub *self, hub_stream *stream)
{
    stream = hub_switched(self, stream);
    if (!stream || lifecycle_sweep(&self->life, stream))
        return stream;
    hub_remove(self, stream);
    return NULL;
}

void hub_defer_sweeps(hub *self, bool (*due)(void *context, const char *stream), void *context)
{
    self->due = due;
    self->due_context = context;
}

/* Ticks only put deadlines off, so a model is left alone until the earliest that it has now. */
static bool sweep_model(hub *self, hub_model *model, int64_t deadline)
{
    int64_t now = self->life.clock.running;
    if (!model->sweep.list) {
        const filterd_spec *spec = model->info->spec;
        int64_t wait = STREAM_UNDO_TIME; /* as long as nothing else is due */
        wait = spec->silent && spec->silent < wait ? spec->silent : wait;
        model->next_sweep = now + (spec->expire && spec->expire < wait ? spec->expire : wait);
        model->deferred = false;
        stream_walk_begin(&model->sweep, &model->streams);
    }
    size_t count = 0;
    for (named_stream *next; (next = stream_walk_next(&model->sweep));) {
        hub_stream *stream = hub_stream_of(next);
        bool behind = model->switching && filterd_stream_model(next->state) != model->model;
        int64_t wait = behind ? 0 : lifecycle_wait(&self->life, stream);
        if (!wait && !self->due) {
            stream = hub_sweep_stream(self, stream);
            wait = stream ? lifecycle_wait(&self->life, stream) : INT64_MAX;
        }
        if (wait < model->next_sweep - now)
            model->next_sweep = now + wait;
        model->deferred |= behind && self->due;
        if ((!wait && self->due && !self->due(self->due_context, next->name)) ||
            (++count % SWEEP_STRIDE == 0 && clock_steady() > deadline))
            return false;
    }
    model->switching = model->deferred;
    return true;
}

bool hub_sweep_until(hub *self, int64_t deadline)
{
    hub_flush(self);
    hub_review_costs(self);
    hub_clock_advance(&self->life.clock, !self->failure);
    for (hub_model *model = self->models; model; model = model->hh.next)
        if (model->model && (model->switching || !self->life.mirrors) &&
            (model->sweep.list || self->life.clock.running >= model->next_sweep) &&
            !sweep_model(self, model, deadline))
            return false;
    return true;
}

void hub_walk_begin(hub *self, hub_walk *walk)
{
    *walk = (hub_walk){.hub = self, .model = self->models};
    if (walk->model)
        stream_walk_begin(&walk->streams, &walk->model->streams);
}

hub_stream *hub_walk_next(hub_walk *walk)
{
    named_stream *next = stream_walk_next(&walk->streams);
    while (!next && walk->model && (walk->model = walk->model->hh.next)) {
        stream_walk_begin(&walk->streams, &walk->model->streams);
        next = stream_walk_next(&walk->streams);
    }
    hub_stream *stream = hub_switched(walk->hub, hub_stream_of(next));
    return stream || !next ? stream : hub_walk_next(walk);
}
