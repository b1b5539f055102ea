/* Runs the queue through the engines, and hands each outcome to the journal, sender and feed. */
#include <math.h>

#include "daemon/base/clock.h"
#include "daemon/base/log.h"
#include "daemon/hub/internal.h"

#define MODEL_SPAN 256 /* ticks, of the moving averages */
#define STREAM_SPAN 32

#define FETCH_AHEAD 8 /* ticks: the engines have pushed their streams out of the cache */

/* A mean over the first ticks, which then forgets at a steady rate. */
static inline double blend(double average, double value, unsigned span, uint64_t count)
{
    if (__builtin_expect(count >= span && !isnan(average), true))
        return average + 1.0 / span * (value - average);
    return isnan(average) ? value : average + 1 / (double)count * (value - average);
}

static inline void add_to_mean(stats_mean *mean, double sum, size_t count, double value)
{
    mean->sum += sum;
    mean->count += count;
    mean->recent = blend(mean->recent, value, MODEL_SPAN, mean->count);
}

/* Returns whether the engine gave one. */
static inline bool watch_nis(hub_stream *stream, const filterd_estimate *estimate,
                             filterd_engine_kind kind, bool is_first)
{
    hub_model *model = stream->model;
    const filterd_engine_layout *parts = &model->info->layout.engine[kind];
    if (!(estimate->engines >> kind & 1) || !isfinite(estimate->values[parts->nis]))
        return false;
    size_t predicted = 0;
    for (size_t i = 0; i < model->info->channels; i++)
        predicted += !isnan(estimate->values[parts->innovation + i]);
    double nis = estimate->values[parts->nis], each = predicted > 1 ? nis / (double)predicted : nis;
    add_to_mean(&model->nis[kind], nis, predicted, each);
    if (is_first)
        stream->nis = (float)blend(stream->nis, each, STREAM_SPAN, estimate->seq);
    return true;
}

static inline void watch_w2(hub_stream *stream, const filterd_estimate *estimate)
{
    size_t place = stream->model->info->layout.engine[FILTERD_FILTERFORMER].w2;
    double w2 = estimate->values[place];
    if (!place || !isfinite(w2))
        return;
    add_to_mean(&stream->model->w2, w2, 1, w2);
    stream->w2 = (float)blend(stream->w2, w2, STREAM_SPAN, estimate->seq);
}

__attribute__((always_inline)) static inline void watch(hub *self, hub_stream *stream,
                                                        const filterd_estimate *estimate)
{
    bool has_nis = watch_nis(stream, estimate, FILTERD_REFERENCE, true);
    if (estimate->engines >> FILTERD_FILTERFORMER & 1)
        watch_w2(stream, estimate);
    if (estimate->engines >> FILTERD_VARIATIONAL & 1)
        watch_nis(stream, estimate, FILTERD_VARIATIONAL, !has_nis);
    if (self->trails.spare && !stream->trail)
        trails_want(&self->trails, &stream->trail);
    if (stream->trail)
        trail_add(stream->trail, stream->model->model, estimate);
}

void flush_watch(hub *self, hub_stream *stream, const filterd_estimate *estimate)
{
    watch(self, stream, estimate);
}

static void announce_alarms(hub *self, hub_stream *stream, const filterd_estimate *estimate)
{
    if (stream->silent) {
        stream->silent = false;
        streams_announce_alarm(self, stream, "silent", false, estimate->t, estimate->seq);
    }
    streams_set_alarms(stream, estimate->alarms);
    for (uint64_t left = estimate->alarms_changed; left; left &= left - 1) {
        int alarm = __builtin_ctzll(left);
        streams_announce_alarm(self, stream,
                               stream->model->info->spec->alarms.items[alarm].name.text,
                               estimate->alarms >> alarm & 1, estimate->t, estimate->seq);
    }
}

static void tell_sender(const hub_entry *entry, const filterd_estimate *estimate,
                        const hub_update *update)
{
    hub_outcome outcome = {.tag = entry->tag,
                           .code = (rpc_code)estimate->status,
                           .cause = update ? NULL : estimate->cause,
                           .stream = entry->stream->name,
                           .t = entry->lane->ticks[entry->place].t,
                           .id = entry->id.source ? &entry->id : NULL,
                           .update = update};
    entry->sender->done(entry->sender, &outcome);
}

static void accept_tick(hub *self, const hub_entry *entry, const filterd_estimate *estimate)
{
    hub_stream *stream = entry->stream;
    hub_model *model = stream->model;
    const hub_id *id = entry->id.source ? &entry->id : NULL;
    if (id && !journal_ids_set(&stream->ids, id))
        log_limited("%s: out of memory; a tick's id is not remembered", stream->name);
    if (self->journal.tick) {
        const filterd_tick *tick = &entry->lane->ticks[entry->place];
        self->journal.tick(self->journal.context, stream, tick->t, tick->values, id);
    }
    self->stats->ticks++;
    model->ticks++;
    stream->seen = self->now;
    pulse_add(&stream->pulse, self->now);
    watch(self, stream, estimate);

    self->frame.size = 0;
    hub_update update = {.stream = stream->name,
                         .stream_size = stream->name_size,
                         .model = model->model,
                         .form = model->form,
                         .estimate = estimate,
                         .sole = stream->watch_count == 1,
                         .hint = &stream->hint,
                         .frame = &self->frame};
    if (entry->confirm && entry->sender)
        tell_sender(entry, estimate, &update);
    feed_publish(self->feed, stream, &update, self->began);
    if (stream->silent || estimate->alarms_changed || estimate->flags & FILTERD_FLAG_RESET)
        announce_alarms(self, stream, estimate);
}

static void deliver(hub *self, const hub_entry *entry)
{
    hub_stream *stream = entry->stream;
    const filterd_estimate *estimate = &entry->lane->results[entry->place];
    if (stream->queued == entry)
        stream->queued = NULL;
    if (estimate->status == FILTERD_ACCEPTED) {
        accept_tick(self, entry, estimate);
        return;
    }
    self->stats->refused[estimate->status]++;
    stream->model->refused++;
    if (entry->sender)
        tell_sender(entry, estimate, NULL);
    streams_drop_if_void(self, stream);
}

/* Runs the engines only as far as the next tick needs, so that results are handed on while they are
 * in the cache. */
static void deliver_all(hub *self)
{
    for (const hub_entry *entry = self->shop->queue, *end = entry + self->queued; entry < end;
         entry++) {
        hub_lane *lane = entry->lane;
        if (entry->place == lane->ready) {
            if (self->shop->crew)
                crew_await(self->shop->crew, lane);
            else
                lane->ready = lane_run(lane, 0, lane->ready, FILTERD_MAX_BATCH);
        }
        if (end - entry > FETCH_AHEAD)
            streams_prefetch_whole(entry[FETCH_AHEAD].stream);
        if (end - entry > FETCH_AHEAD / 2 && !entry[FETCH_AHEAD / 2].stream->sole)
            __builtin_prefetch(entry[FETCH_AHEAD / 2].stream->watches);
        deliver(self, entry);
    }
}

void hub_flush(hub *self)
{
    if (!self->queued)
        return;
    if (self->shop->crew)
        crew_start(self->shop->crew, self->lanes, self->queued);
    deliver_all(self);
    for (; self->lanes; self->lanes = self->lanes->next)
        self->lanes->count = self->lanes->ready = 0;
    /* One lane fills the engines' vectors best, so only a busy feed is spread over more. */
    self->spread = self->shop->crew && (hub_is_full(self) || crew_was_busy(self->shop->crew));

    self->stats->batches++;
    stats_add_latency(self->stats, clock_steady() - self->began, self->queued);
    self->queued = self->queued_values = 0;
    self->source = NULL;
}
