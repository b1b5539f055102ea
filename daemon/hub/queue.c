/* The queue of a busy stream: one whose tick or task was too dear for the loop.
 *
 * The dear work runs on a background thread, to which the stream's state is lent. The loop keeps a
 * stand-in with the latest estimate. A tick counts, and is journaled, only when the state is back,
 * so to everybody else it simply came later. Whatever arrives for the stream meanwhile waits here,
 * and then takes the usual way. The queue ends when it is empty.
 *
 * Ticks that cannot be sent again are parked here too, until their model or storage is back. */
#include <utlist.h>

#include "daemon/hub/state.h"

/* A stream of this many bytes takes about half a millisecond to copy or migrate. */
#define LARGE (512 << 10)

typedef struct stream_queue {
    background_job job; /* first, so that it can be cast back */
    hub *hub;
    hub_stream *stream;
    queue_item *items;
    queue_item *last_ahead; /* of the items at the front that were put before the rest; or NULL */
    const filterd_model *version; /* that the stream has after all the items */
    bool draining, asleep;
    bool stored_void; /* its last task met it void, and may have journaled or saved it so */

    /* The background thread's, while the state is lent. */
    named_stream *lent;
    hub_task *task; /* or NULL, for the ticks in the shard */
    bool worked;
    batch_shard shard;
    size_t width; /* of an estimate */

    struct stream_queue *prev, *next;
} stream_queue;

static void work(background_job *job);
static void drain(background_job *job, int64_t deadline);

static void rouse(stream_queue *queue)
{
    if (queue->asleep)
        background_defer(queue->hub->background, &queue->job);
    queue->asleep = false;
}

/* Whether a parked tick must go on waiting. */
static bool stays_parked(const stream_queue *queue)
{
    const hub *self = queue->hub;
    return !self->unparked && (self->failure || hub_model_is_away(queue->stream->model->current));
}

void queue_wake(const hub_stream *stream)
{
    if (stream->queue->asleep && !stays_parked(stream->queue))
        rouse(stream->queue);
}

bool hub_can_park(const hub *self)
{
    return background_is_open(self->background) && self->stats->waiting < QUEUE_MOST_PARKED;
}

void hub_unpark(hub *self)
{
    self->unparked = true;
    for (stream_queue *queue = self->queues; queue; queue = queue->next)
        rouse(queue);
}

/* Items */

static queue_item *add_item(hub *self, hub_stream *stream, size_t size, bool ahead)
{
    stream_queue *queue = stream->queue;
    if (!queue) {
        queue = stream->queue = memory_new(1, sizeof *queue);
        *queue = (stream_queue){
            .job = {.work = work, .done = drain}, .hub = self, .stream = stream, .asleep = true};
        queue->version = filterd_stream_model(stream->named.state);
        DL_APPEND(self->queues, queue);
        rouse(queue);
    }
    queue_wake(stream);
    queue_item *item = memory_new(1, sizeof *item + size);
    item->clock = self->life.clock;
    if (ahead) {
        DL_APPEND_ELEM(queue->items, queue->last_ahead, item);
        queue->last_ahead = item;
    } else {
        DL_APPEND(queue->items, item);
    }
    return item;
}

static void unlink_first(stream_queue *queue)
{
    queue_item *item = queue->items;
    DL_DELETE(queue->items, item);
    if (queue->last_ahead == item)
        queue->last_ahead = NULL;
}

queue_item *queue_add_tick(hub *self, hub_stream *stream, const hub_tick *tick, bool admitted)
{
    queue_item *item = add_item(self, stream, hub_tick_copy_size(tick), admitted);
    item->admitted = admitted;
    item->tick = hub_tick_copy(tick, &item->id, item->data);
    item->tick.stream = stream->named.name;
    item->tick.stream_size = stream->named.name_size;
    hub_sender *sender = tick->sender;
    if (tick->confirm && sender->follow)
        sender = item->tick.sender = sender->follow(sender, tick->tag);
    DL_APPEND2(sender->items, item, sender_prev, sender_next);
    sender->waiting++;
    self->stats->waiting++;
    self->stats->put_off += admitted;
    return item;
}

/* Before its outcome is told, after which the sender may be gone. */
static void stop_waiting(hub *self, queue_item *item)
{
    hub_sender *sender = item->tick.sender;
    DL_DELETE2(sender->items, item, sender_prev, sender_next);
    self->stats->waiting--;
    if ((--sender->waiting == 0 || sender->waiting == HUB_MOST_WAITING / 2) && sender->eased)
        sender->eased(sender->owner);
}

void queue_take_tick(hub *self, hub_stream *stream)
{
    stop_waiting(self, stream->queue->items);
    unlink_first(stream->queue);
}

void hub_forget_sender(hub *self, hub_sender *sender)
{
    hub_flush(self);
    for (queue_item *item = sender->items; item; item = item->sender_next)
        item->tick.sender = &self->nobody;
    DL_CONCAT2(self->nobody.items, sender->items, sender_prev, sender_next);
    self->nobody.waiting += sender->waiting;
    sender->items = NULL;
    sender->waiting = 0;
}

bool hub_sender_has_too_many_waiting(const hub *self, const hub_sender *sender)
{
    return sender->waiting >= (self->stats->waiting < QUEUE_CROWDED ? HUB_MOST_WAITING : 1);
}

/* Away from the loop */

/* A struct that points at the stream's contents. */
static named_stream *shallow_copy(const named_stream *named)
{
    size_t size = offsetof(named_stream, name) + named->name_size + 1;
    return memcpy(memory_new(1, sizeof *named + size), named, size);
}

static void lend(stream_queue *queue, hub_task *task, bool urgent)
{
    named_stream *named = &queue->stream->named;
    queue->task = task;
    queue->lent = shallow_copy(named);
    named->undo = NULL;
    if (!(named->state = filterd_stream_stand_in(named->state)))
        abort(); /* as memory.h does */
    background_run(queue->hub->background, &queue->job, urgent);
}

static void lend_for_ticks(stream_queue *queue)
{
    batch_shard *shard = &queue->shard;
    *shard = (batch_shard){0};
    for (const queue_item *item = queue->items;
         item && item->admitted && shard->count < FILTERD_MAX_BATCH; item = item->next)
        shard->count++;
    queue->width = queue->stream->model->info->layout.size;
    shard->ticks = memory_new(shard->count, sizeof *shard->ticks);
    const queue_item *item = queue->items;
    for (size_t i = 0; item && i < shard->count; i++, item = item->next)
        shard->ticks[i] =
            (filterd_tick){queue->stream->named.state, item->tick.t, item->tick.values};
    /* A sender with one dear tick is not kept waiting by one that has a thousand. */
    lend(queue, NULL, queue->items->tick.sender->waiting == 1);
}

static void work(background_job *job)
{
    stream_queue *queue = (stream_queue *)job;
    hub_task *task = queue->task;
    filterd_engine *engine = !task || task->runs_ticks
                                 ? background_engine(filterd_stream_model(queue->lent->state))
                                 : NULL;
    if (task) {
        queue->worked = task->work(task, queue->lent, engine);
        return;
    }
    batch_shard *shard = &queue->shard;
    shard->results = memory_new(shard->count, sizeof *shard->results);
    shard->result_values = memory_new(shard->count * queue->width, sizeof(double));
    for (size_t i = 0; i < shard->count; i++)
        shard->results[i].values = shard->result_values + i * queue->width;
    filterd_engine_run_into(engine, shard->ticks, shard->count, shard->results);
}

/* Back on the loop */

/* A hub that follows a log must treat an item as of its place in the log, whenever that is. */
static void set_clock(hub *self, const queue_item *item)
{
    hub_clock *clock = &self->life.clock;
    if (!clock->given ||
        (clock->given == item->clock.given && clock->running == item->clock.running))
        return;
    hub_flush(self);
    *clock = item->clock;
}

static void deliver_ticks(stream_queue *queue)
{
    batch_shard *shard = &queue->shard;
    hub_read_clocks(queue->hub);
    for (uint32_t place = 0; place < shard->count; place++) {
        queue_item *item = queue->items;
        queue_take_tick(queue->hub, queue->stream);
        hub_deliver(queue->hub,
                    &(batch_entry){.stream = queue->stream,
                                   .shard = shard,
                                   .sender = item->tick.sender,
                                   .tag = item->tick.tag,
                                   .id = item->id,
                                   .place = place,
                                   .confirm = item->tick.confirm},
                    1);
        free(item);
    }
    free(shard->ticks);
    free(shard->results);
    free(shard->result_values);
}

static void end_task(stream_queue *queue, bool worked)
{
    queue_item *item = queue->items;
    unlink_first(queue);
    queue->stored_void = hub_is_void(queue->stream);
    if (item->task->end)
        item->task->end(item->task, queue->stream, worked);
    free(item);
}

static void take_back(stream_queue *queue)
{
    named_stream_swap(&queue->stream->named, queue->lent);
    filterd_stream_free(queue->lent->state);
    free(queue->lent);
    queue->lent = NULL;
    set_clock(queue->hub, queue->items);
    if (queue->task)
        end_task(queue, queue->worked);
    else
        deliver_ticks(queue);
}

static bool is_large(const hub *self, const hub_stream *stream)
{
    return background_is_open(self->background) && named_stream_bytes(&stream->named) > LARGE;
}

/* Begins a task, and does its work if that proves cheap. False if it is left to the background. */
static bool try_task(hub *self, hub_stream *stream, hub_task *task, bool *worked)
{
    if (task->begin)
        task->begin(task, stream);
    task->begin = NULL;
    *worked = !task->work;
    if (!task->work || is_large(self, stream))
        return *worked;
    filterd_engine *engine =
        task->runs_ticks ? batch_paced_engine(self->life.batch, stream->model) : NULL;
    *worked = task->work(task, &stream->named, engine);
    return *worked || !engine || !background_is_open(self->background);
}

/* A checkpoint or a question need not wait for parked ticks, which do not count yet. */
static void overtake_or_sleep(stream_queue *queue)
{
    queue_item *item = queue->items;
    while (item && !(item->task && item->task->only_reads))
        item = item->next;
    queue->asleep = !item;
    if (item) {
        DL_DELETE(queue->items, item);
        DL_PREPEND(queue->items, item);
    }
}

static void advance(stream_queue *queue)
{
    hub *self = queue->hub;
    queue_item *item = queue->items;
    bool worked;
    set_clock(self, item);
    if (item != queue->items)
        return;
    if (item->parked && !queue->stream->queued && stays_parked(queue))
        overtake_or_sleep(queue);
    else if (!item->task && !item->admitted && !(item->parked && stays_parked(queue)))
        hub_resume_tick(self, queue->stream, item);
    else if (queue->stream->queued)
        hub_flush(self);
    else if (!item->task)
        lend_for_ticks(queue);
    else if (try_task(self, queue->stream, item->task, &worked))
        end_task(queue, worked);
    else
        lend(queue, item->task, false);
}

static void drain(background_job *job, int64_t deadline)
{
    stream_queue *queue = (stream_queue *)job;
    hub *self = queue->hub;
    hub_flush(self);
    const hub_clock present = self->life.clock;
    queue->draining = true;
    if (queue->lent)
        take_back(queue);
    for (bool in_time = true; in_time && queue->items && !queue->lent && !queue->asleep;
         in_time = clock_steady() < deadline)
        advance(queue);
    hub_flush(self);
    queue->draining = false;
    if (present.given)
        self->life.clock = present;
    if (queue->items && !queue->lent && !queue->asleep)
        background_defer(self->background, job);
    if (queue->items)
        return;
    queue->stream->queue = NULL;
    lifecycle_release_version(&self->life, queue->stream);
    if (queue->stored_void && hub_is_void(queue->stream))
        hub_remove(self, queue->stream);
    else
        hub_free_if_void(self, queue->stream);
    DL_DELETE(self->queues, queue);
    free(queue);
}

bool hub_task_would_wait(const hub *self, const hub_stream *stream)
{
    return stream->queue || is_large(self, stream);
}

bool hub_stream_is_changing(const hub_stream *stream)
{
    const queue_item *first = stream->queue ? stream->queue->items : NULL;
    const queue_item *ahead = stream->queue ? stream->queue->last_ahead : NULL;
    /* An undo that proves dear begins the queue, and so was put ahead of nothing. */
    return stream->model != stream->model->current || (ahead && ahead->task) ||
           (first && first->task && first->task->runs_ticks);
}

bool hub_run_task(hub *self, hub_stream *stream, hub_task *task)
{
    bool worked;
    if (!stream->queue && try_task(self, stream, task, &worked)) {
        if (task->end)
            task->end(task, stream, worked);
        return true;
    }
    queue_item *item = add_item(self, stream, task->size, stream->queue && stream->queue->draining);
    item->task = memcpy(item->data, task, task->size);
    rouse(stream->queue);
    if (task->version)
        stream->queue->version = task->version;
    return false;
}

/* Freeing */

typedef struct {
    background_job job;
    named_stream *contents;
} disposal;

static void dispose(background_job *job)
{
    named_stream_release(((disposal *)job)->contents);
}

static void end_disposal(background_job *job, int64_t deadline)
{
    (void)deadline;
    free(((disposal *)job)->contents);
    free(job);
}

void queue_dispose(hub *self, hub_stream *stream)
{
    if (!is_large(self, stream))
        return;
    disposal *later = memory_new(1, sizeof *later);
    *later =
        (disposal){{.work = dispose, .done = end_disposal}, memory_new(1, sizeof(named_stream))};
    named_stream_swap(&stream->named, later->contents);
    background_run(self->background, &later->job, false);
}

/* All of them */

void queue_hold_versions(hub *self, const hub_model *model)
{
    for (stream_queue *queue = self->queues; queue; queue = queue->next)
        if (queue->stream->model == model)
            lifecycle_hold_version(queue->stream);
}

const filterd_model *queue_version(const hub_stream *stream)
{
    return stream->queue ? stream->queue->version : filterd_stream_model(stream->named.state);
}

bool hub_is_busy(const hub *self)
{
    return self->queues != NULL;
}

void hub_wait(hub *self)
{
    for (hub_flush(self); self->queues;)
        background_wait(self->background);
}

void hub_set_background(hub *self, background *threads)
{
    self->life.batch->background = self->background = threads;
}
