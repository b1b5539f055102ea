/* Finds, adds and removes streams, and passes over them. */
#include "daemon/hub/state.h"

#define SWEEP_STRIDE 16                 /* streams between two looks at the clock */
#define BUSY_WAIT (DURATION_SECOND / 2) /* until a busy stream is looked at again */

hub_stream *hub_switched(hub *self, hub_stream *stream)
{
    if (!stream || !stream->model->switching ||
        queue_version(stream) == stream->model->current->model ||
        lifecycle_switch(&self->life, stream))
        return stream;
    return NULL;
}

/* A stream begins with its first accepted tick. */
static hub_stream *if_begun(hub_stream *stream)
{
    return stream && stream->queue && hub_is_void(stream) ? NULL : stream;
}

hub_stream *hub_find_any(hub *self, const char *name, size_t size)
{
    return hub_switched(self, hub_stream_of(stream_table_find(self->streams, name, size)));
}

hub_stream *hub_find(hub *self, const char *name, size_t size)
{
    return if_begun(hub_find_any(self, name, size));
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
    hub_stream *stream = hub_find_any(self, name, size);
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
    queue_dispose(self, stream);
    stream_table_remove(self->streams, &stream->model->streams, &stream->named);
}

void hub_free_if_void(hub *self, hub_stream *stream)
{
    if (!stream->queued && !stream->queue && hub_is_void(stream))
        hub_free_stream(self, stream);
}

/* For one whose queue goes on. */
static void begin_anew(hub *self, hub_stream *stream)
{
    recent_drop(&self->recent, &stream->recent);
    hub_set_alarms(stream, 0, false);
    named_stream old = {0};
    queue_dispose(self, stream);
    named_stream_swap(&stream->named, &old);
    named_stream_release(&old);
    if (!named_stream_init(&stream->named, stream->model->model, hub_running(self)))
        abort(); /* as memory.h does */
    stream->mark = (journal_mark){0};
    stream->health = (stream_health){0};
    health_forget_fit(&stream->health);
}

void hub_remove(hub *self, hub_stream *stream)
{
    hub_flush(self);
    lifecycle_record(&self->life, stream, STREAM_REMOVAL, 0);
    if (stream->queue)
        begin_anew(self, stream);
    else
        hub_free_stream(self, stream);
}

void hub_reset(hub *self, hub_stream *stream)
{
    hub_flush(self);
    lifecycle_reset(&self->life, stream);
}

typedef struct {
    hub_task task;
    hub *hub;
    bool expired;
} sweep_task;

static void sweep_in_turn(hub_task *task, hub_stream *stream, bool worked)
{
    (void)worked;
    sweep_task *sweep = (sweep_task *)task;
    sweep->expired = !lifecycle_sweep(&sweep->hub->life, stream);
    if (sweep->expired)
        hub_remove(sweep->hub, stream);
}

hub_stream *hub_sweep_stream(hub *self, hub_stream *stream)
{
    sweep_task sweep = {{sizeof sweep, .end = sweep_in_turn}, .hub = self};
    stream = hub_switched(self, stream);
    if (stream)
        hub_run_task(self, stream, &sweep.task);
    return sweep.expired ? NULL : stream;
}

static int64_t sweep_wait(const hub *self, const hub_stream *stream)
{
    return stream->queue ? BUSY_WAIT : lifecycle_wait(&self->life, stream);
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
        if (stream->queue)
            queue_wake(stream);
        bool behind = stream->model->switching && queue_version(stream) != model->model;
        int64_t wait = behind ? 0 : sweep_wait(self, stream);
        if (!wait && !self->due) {
            stream = hub_sweep_stream(self, stream);
            wait = stream ? sweep_wait(self, stream) : INT64_MAX;
            count = SWEEP_STRIDE - 1; /* that may have taken long */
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
    hub_stream *stream = hub_stream_of(next);
    stream = if_begun(walk->switches_none ? stream : hub_switched(walk->hub, stream));
    return stream || !next ? stream : hub_walk_next(walk);
}
