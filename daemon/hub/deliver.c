/* A tick's way out: to the journal, its sender and the subscribers. */
#include <stdio.h>

#include "daemon/base/log.h"
#include "daemon/hub/state.h"

#define FETCH_AHEAD 8 /* ticks: the engines have pushed their streams out of the cache */

static void hold(const hub_sender *sender, rpc_code code)
{
    if (sender->held && rpc_code_may_pass(code))
        *sender->held = code;
}

void hub_count_refusal(hub *self, const char *name, size_t size, rpc_code code, const char *cause)
{
    rpc_code counted = code == RPC_MODEL_AWAY ? RPC_UNKNOWN_MODEL : code;
    self->stats->refused[counted]++;
    if (code == RPC_DUPLICATE)
        return;
    refusals_add(&self->stats->refusals, name, size, counted, cause, clock_wall());
    hub_model *model =
        name && code != RPC_UNKNOWN_MODEL ? hub_model_named_in(self, name, size) : NULL;
    if (!model)
        return;
    model->refused++;
    hub_stream *stream = hub_stream_of(stream_table_find(self->streams, name, size));
    if (stream && code != RPC_SAME_TIME) /* which is a sender's repeat */
        health_count_refusal(&stream->health);
}

void hub_refuse(hub *self, const hub_tick *tick, rpc_code code, const char *cause)
{
    hold(tick->sender, code);
    if (code != RPC_DUPLICATE || tick->confirm)
        hub_flush(self);
    hub_count_refusal(self, tick->stream, tick->stream_size, code, cause);
    char name[JOURNAL_MAX_NAME + 1];
    if (tick->stream)
        snprintf(name, sizeof name, "%.*s", (int)tick->stream_size, tick->stream);
    tick->sender->done(tick->sender, &(hub_outcome){.tag = tick->tag,
                                                    .code = code,
                                                    .cause = cause,
                                                    .stream = tick->stream ? name : NULL,
                                                    .t = tick->t,
                                                    .id = tick->id});
}

static void tell_sender(const batch_entry *entry, const filterd_estimate *estimate,
                        const hub_update *update)
{
    entry->sender->done(entry->sender, &(hub_outcome){.tag = entry->tag,
                                                      .code = (rpc_code)estimate->status,
                                                      .cause = update ? NULL : estimate->cause,
                                                      .stream = entry->stream->named.name,
                                                      .t = entry->shard->ticks[entry->place].t,
                                                      .id = entry->id.source ? &entry->id : NULL,
                                                      .update = update});
}

static void accept_tick(hub *self, const batch_entry *entry, const filterd_estimate *estimate)
{
    hub_stream *stream = entry->stream;
    hub_model *model = stream->model;
    const stream_id *id = entry->id.source ? &entry->id : NULL;
    const filterd_tick *tick = &entry->shard->ticks[entry->place];
    if ((id || stream->named.undo) &&
        !named_stream_remember(&stream->named, model->info, tick->t, tick->values, id,
                               self->stats->streams))
        log_limited("%s: out of memory; a tick's id is not remembered", stream->named.name);
    if (self->life.journal.tick)
        self->life.journal.tick(self->life.journal.context, stream, tick->t, tick->values, id);
    bool has_reading = stream_tick_has_reading(model->info, tick->values, estimate);
    if (has_reading)
        stream->named.heard = self->running;
    self->stats->ticks++;
    self->stats->out_of_range += (estimate->flags & FILTERD_FLAG_OUT_OF_RANGE) != 0;
    model->ticks++;
    stream->named.seen = self->now;
    health_add(&model->health, &stream->health, model->info, estimate, self->now);
    if (stream->recent || self->recent.spare)
        recent_add(&self->recent, &stream->recent, model->model, estimate);

    self->frame.size = 0;
    hub_update update = {.stream = stream->named.name,
                         .stream_size = stream->named.name_size,
                         .model = model->model,
                         .form = model->form,
                         .estimate = estimate,
                         .sole = stream->watch_count == 1 && !stream->crowd,
                         .frame = &self->frame};
    if (entry->confirm)
        tell_sender(entry, estimate, &update);
    pubsub_publish(self->life.pubsub, stream, &update, self->began);
    if (stream->silent || estimate->alarms_changed || estimate->alarms != stream->alarms)
        lifecycle_update_alarms(&self->life, stream, estimate, has_reading);
}

static void put_off(hub *self, const batch_entry *entry)
{
    const filterd_tick *tick = &entry->shard->ticks[entry->place];
    queue_add_tick(self, entry->stream,
                   &(hub_tick){.t = tick->t,
                               .values = tick->values,
                               .value_count = (uint32_t)entry->stream->model->info->fields,
                               .confirm = entry->confirm,
                               .id = entry->id.source ? &entry->id : NULL,
                               .sender = entry->sender,
                               .tag = entry->tag},
                   true);
}

static void deliver(hub *self, const batch_entry *entry)
{
    hub_stream *stream = entry->stream;
    const filterd_estimate *estimate = &entry->shard->results[entry->place];
    if (stream->queued == entry)
        stream->queued = NULL;
    if (estimate->status == FILTERD_ACCEPTED) {
        accept_tick(self, entry, estimate);
        return;
    }
    if (estimate->status == FILTERD_PUT_OFF) {
        put_off(self, entry);
        return;
    }
    hub_count_refusal(self, stream->named.name, stream->named.name_size, (rpc_code)estimate->status,
                      estimate->cause);
    hold(entry->sender, (rpc_code)estimate->status);
    tell_sender(entry, estimate, NULL);
    hub_free_if_void(self, stream);
}

static inline void prefetch_watches(const hub_stream *stream)
{
    if (!stream->sole && stream->watches) /* fetching NULL walks the page tables each time */
        __builtin_prefetch(stream->watches);
}

void hub_deliver(hub *self, const batch_entry *entries, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (i + FETCH_AHEAD < count)
            hub_prefetch_whole(entries[i + FETCH_AHEAD].stream);
        if (i + FETCH_AHEAD / 2 < count)
            prefetch_watches(entries[i + FETCH_AHEAD / 2].stream);
        deliver(self, &entries[i]);
    }
}

void hub_flush(hub *self)
{
    if (!self->queued)
        return;
    size_t count;
    const batch_entry *entries = batch_run(self->life.batch, &count);
    int64_t filtered = count > 1 ? clock_steady() : 0;
    hub_deliver(self, entries, count);
    self->queued = false;
    self->stats->batches++;
    int64_t ended = clock_steady();
    stats_add_latency(self->stats, ended - self->began, count);
    if (count > 1)
        batch_set_delivery_cost(self->life.batch, (ended - filtered) / (int64_t)count);
}
