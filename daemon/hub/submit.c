/* A tick's way in: from its name to a place in the batch. */
#include "daemon/hub/admission.h"
#include "daemon/hub/state.h"
#include "proto/rpc/names.h"

#define PARKING_SLACK 65536 /* for what a sender submits between two calls of hub_can_park */

size_t hub_ticks_in_time(hub *self)
{
    if (self->reviewed != pubsub_serial(self->life.pubsub))
        hub_review_costs(self);
    return self->ticks_in_time;
}

void hub_look_up(const hub *self, hub_tick *ticks, size_t count)
{
    const stream_table *table = self->streams;
    uint32_t hashes[HUB_MOST_TICKS];
    for (size_t i = 0; i < count; i++)
        stream_table_prefetch(table, hashes[i] = hash_bytes(ticks[i].stream, ticks[i].stream_size));
    for (size_t i = 0; i < count; i++) {
        ticks[i].known = hub_stream_of(stream_table_guess(table, hashes[i]));
        if (ticks[i].known)
            hub_stream_prefetch(ticks[i].known);
    }
    /* Submitting may free a stream that has yet to accept a tick, or a dormant one. One that has
     * yet to switch must go through hub_find. */
    for (hub_tick *tick = ticks; tick < ticks + count; tick++) {
        const hub_stream *guess = tick->known;
        if (guess && (guess->named.name_size != tick->stream_size ||
                      !names_equal(guess->named.name, tick->stream, tick->stream_size) ||
                      !guess->named.seen || !guess->model->serving || guess->model->switching))
            tick->known = NULL;
    }
}

/* The stream may be NULL. Sets *model if the tick's name is sound. */
__attribute__((always_inline)) static inline rpc_code check(hub *self, const hub_stream *stream,
                                                            const hub_tick *tick, hub_model **model,
                                                            filterd_error *error)
{
    if (tick->sender->held && *tick->sender->held)
        return rpc_fail(error, *tick->sender->held, HUB_HELD_CAUSE);
    if (stream && stream->model->serving) {
        *model = stream->model;
    } else {
        hub_model *named = hub_model_named_in(self, tick->stream, tick->stream_size);
        rpc_code code = admission_check_name(self->config, tick, error);
        if (code)
            return code;
        if (!named || !named->serving)
            return admission_no_model(named, tick->stream, tick->stream_size,
                                      !self->life.clock.given, error);
        *model = named;
    }
    if (self->failure)
        return rpc_fail(error, RPC_STORAGE, "%s", self->failure);
    return admission_check_tick(self->config, *model, tick, self->now, error);
}

/* The model under which a tick that was refused with this code can be parked; or NULL. */
static hub_model *parks_under(hub *self, const hub_tick *tick, rpc_code code)
{
    if (!tick->sender->sends_once || (code != RPC_MODEL_AWAY && code != RPC_STORAGE) ||
        self->stats->waiting >= QUEUE_MOST_PARKED + PARKING_SLACK)
        return NULL;
    hub_model *model = hub_model_named_in(self, tick->stream, tick->stream_size);
    return model && model->model ? model : NULL;
}

hub_model *hub_admit(hub *self, const hub_tick *tick)
{
    if (tick->t > self->now)
        self->now = hub_clock_wall(&self->life.clock);
    hub_model *model = NULL;
    filterd_error error;
    rpc_code code = check(self, tick->known, tick, &model, &error);
    if (code && (model = parks_under(self, tick, code)))
        code = admission_check_tick(self->config, model, tick, self->now, &error);
    if (code)
        hub_refuse(self, tick, code, error.message);
    return code ? NULL : model;
}

static rpc_code begin_stream(hub *self, hub_model *model, const hub_tick *tick, hub_stream **out,
                             filterd_error *error)
{
    if (self->stats->streams >= self->config->max_streams) {
        /* A parked tick's own model is dormant too, but is expected back with all its streams. */
        const hub_model *dormant = self->models;
        while (dormant && (dormant == model || dormant->serving || !dormant->streams.count ||
                           hub_first(dormant)->queue))
            dormant = dormant->hh.next;
        if (!dormant)
            return rpc_fail(error, RPC_MAX_STREAMS, "no room for a new stream: max_streams is %zu",
                            self->config->max_streams);
        hub_remove(self, hub_first(dormant));
    }
    *out = hub_add(self, model, tick->stream, tick->stream_size);
    return *out ? RPC_OK : rpc_fail(error, RPC_MEMORY, "out of memory for a new stream");
}

void hub_read_clocks(hub *self)
{
    self->now = hub_clock_wall(&self->life.clock);
    self->began = clock_steady();
    self->running = hub_clock_running(&self->life.clock, self->began);
}

static void begin_batch(hub *self, const hub_stream *first)
{
    if (first) { /* no earlier tick's work will hide this one's cache misses */
        filterd_stream_prefetch(first->named.state);
        hub_prefetch_whole(first);
    }
    hub_read_clocks(self);
}

/* A tick's fate must not depend on where a batch happens to end. */
static inline bool needs_flush(const hub_stream *stream, const hub_tick *tick, int64_t t)
{
    return stream->queued && (tick->id || tick->t == RPC_NOW) &&
           admission_must_wait(stream, tick, t);
}

static inline bool may_be_misdated(const hub *self, const hub_stream *stream, int64_t t)
{
    int64_t horizon = self->now + LIFECYCLE_AHEAD; /* `seen` is past it if the clock was set back */
    return stream->ahead || t > horizon || stream->named.seen > horizon;
}

typedef enum {
    DATED_PLAINLY,
    DATED_SO, /* the stream has been given a task */
    UNDATED   /* the batch had to run first */
} dating;

static dating follow_date(hub *self, hub_stream *stream, const hub_tick *tick, int64_t t)
{
    date_verdict verdict =
        lifecycle_judge_date(&self->life, stream, t, tick->t == RPC_NOW, self->now);
    if (verdict && stream->queued) {
        hub_flush(self);
        return UNDATED;
    }
    if (verdict)
        lifecycle_follow_date(&self->life, stream, verdict, t);
    stream->ahead =
        stream->queued || t > self->now || filterd_stream_time(stream->named.state) > self->now;
    return verdict ? DATED_SO : DATED_PLAINLY;
}

__attribute__((always_inline)) static inline rpc_code
add_to_batch(hub *self, hub_stream *stream, const hub_tick *tick, int64_t t, filterd_error *error)
{
    if (tick->t == RPC_NOW && t < filterd_stream_time(stream->named.state))
        t = filterd_stream_time(stream->named.state);
    batch_status status = batch_add(self->life.batch, stream, tick, t);
    if (status == BATCH_NO_MEMORY) {
        hub_free_if_void(self, stream);
        return rpc_fail(error, RPC_MEMORY, "out of memory");
    }
    self->queued = true;
    if (status == BATCH_FULL)
        hub_flush(self);
    return RPC_OK;
}

/* For a busy stream. The rules that need nothing of it apply at once, as of the version in
 * force. */
__attribute__((noinline)) static rpc_code keep_waiting(hub *self, hub_stream *stream,
                                                       const hub_tick *tick, int64_t t, bool dated,
                                                       filterd_error *error)
{
    hub_model *model;
    rpc_code code = check(self, NULL, tick, &model, error);
    if (code)
        return code;
    if (self->stats->waiting >= QUEUE_MOST)
        return rpc_fail(error, RPC_UNAVAILABLE, "%d ticks wait for busy streams already",
                        QUEUE_MOST);
    if (tick->confirm) /* its sender first hears of earlier ticks */
        hub_flush(self);
    queue_item *item = queue_add_tick(self, stream, tick, false);
    item->tick.arrived = t;
    item->dated = dated;
    return RPC_OK;
}

/* For a tick that was refused with this code. Returns the code that stands, if it is not parked. */
__attribute__((noinline)) static rpc_code park(hub *self, const hub_tick *tick, rpc_code code,
                                               filterd_error *error)
{
    hub_model *model = parks_under(self, tick, code);
    if (!model || !background_is_open(self->background))
        return code;
    hub_flush(self);
    hub_stream *stream = hub_find_any(self, tick->stream, tick->stream_size);
    if ((code = admission_check_tick(self->config, model, tick, self->now, error)) ||
        (!stream && (code = begin_stream(self, model, tick, &stream, error))))
        return code;
    hub_tick kept = *tick;
    kept.sender = &self->nobody;
    kept.arrived = tick->t == RPC_NOW ? hub_clock_wall(&self->life.clock) : tick->t;
    queue_add_tick(self, stream, &kept, false)->parked = true;
    if (model->next_sweep - self->running > DURATION_SECOND) /* which ends the wait */
        model->next_sweep = self->running + DURATION_SECOND;
    return RPC_OK;
}

/* What may refuse a tick at the end of its wait, beside its id. */
static rpc_code check_again(hub *self, hub_stream *stream, const queue_item *item,
                            filterd_error *error)
{
    const hub_model *model = stream->model->current;
    const rpc_code *held = item->tick.sender->held;
    if (held && *held == RPC_MEMORY) /* perhaps at an earlier tick of this queue */
        return rpc_fail(error, RPC_MEMORY, HUB_HELD_CAUSE);
    if (item->parked && !model->serving && !self->unparked)
        return admission_no_model(model, stream->named.name, stream->named.name_size, false, error);
    return item->tick.id ? admission_check_id(stream, &item->tick, error) : RPC_OK;
}

void hub_resume_tick(hub *self, hub_stream *stream, queue_item *item)
{
    const hub_tick *tick = &item->tick;
    const int64_t t = tick->arrived;
    if (needs_flush(stream, tick, t)) {
        hub_flush(self);
        return;
    }
    if (!self->queued)
        begin_batch(self, stream);
    filterd_error error;
    rpc_code code = check_again(self, stream, item, &error);
    if (!code && !item->dated && may_be_misdated(self, stream, t)) {
        dating verdict = follow_date(self, stream, tick, t);
        item->dated = verdict == DATED_SO;
        if (verdict)
            return;
    }
    queue_take_tick(self, stream);
    if (code || (code = add_to_batch(self, stream, tick, t, &error)))
        hub_refuse(self, tick, code, error.message);
    free(item);
}

static rpc_code requeue_tick(hub *self, const hub_tick *tick, filterd_error *error);

__attribute__((always_inline)) static inline rpc_code queue_tick(hub *self, const hub_tick *tick,
                                                                 filterd_error *error)
{
    hub_stream *stream =
        tick->known ? tick->known : hub_find_any(self, tick->stream, tick->stream_size);
    int64_t t = tick->t != RPC_NOW ? tick->t
                : tick->arrived    ? tick->arrived
                                   : hub_clock_wall(&self->life.clock);
    if (stream ? needs_flush(stream, tick, t) : self->stats->streams >= self->config->max_streams) {
        hub_flush(self);
        stream = hub_find_any(self, tick->stream, tick->stream_size);
    }
    if (!self->queued)
        begin_batch(self, stream);
    if (stream && stream->queue)
        return keep_waiting(self, stream, tick, t, false, error);
    hub_model *model = NULL;
    rpc_code code = check(self, stream, tick, &model, error);
    if (!code && !stream && model)
        code = begin_stream(self, model, tick, &stream, error);
    if (!code && stream && tick->id)
        code = admission_check_id(stream, tick, error);
    if (code || !stream)
        return code;
    if (may_be_misdated(self, stream, t)) {
        if (follow_date(self, stream, tick, t) == UNDATED)
            return requeue_tick(self, tick, error);
        if (stream->queue)
            return keep_waiting(self, stream, tick, t, true, error);
    }
    return add_to_batch(self, stream, tick, t, error);
}

__attribute__((noinline)) static rpc_code requeue_tick(hub *self, const hub_tick *tick,
                                                       filterd_error *error)
{
    return queue_tick(self, tick, error);
}

void hub_submit(hub *self, const hub_tick *ticks, size_t count)
{
    for (const hub_tick *tick = ticks; tick < ticks + count; tick++) {
        filterd_error error;
        rpc_code code = queue_tick(self, tick, &error);
        if (code)
            code = park(self, tick, code, &error);
        if (code)
            hub_refuse(self, tick, code, error.message);
    }
}
