/* Runs the queue through the engines, and hands each outcome to the journal, sender and feed. */
#include <math.h>

#include "daemon/base/clock.h"
#include "daemon/base/log.h"
#include "daemon/hub/internal.h"

/* Waking a thread and waiting for it takes some tens of microseconds. */
#define WORTH_SHARING_NS 100000

#define MODEL_WEIGHT (1.0 / 256) /* of a tick in the moving averages */
#define STREAM_WEIGHT (1.0 / 32)

/* A mean over the first ticks, which then forgets at a steady rate. */
static double blend(double average, double value, double weight, uint64_t count)
{
    if (isnan(average))
        return value;
    if ((double)count * weight < 1)
        weight = 1 / (double)count;
    return average + weight * (value - average);
}

static void add_to_mean(stats_mean *mean, double sum, size_t count, double value)
{
    mean->sum += sum;
    mean->count += count;
    mean->recent = blend(mean->recent, value, MODEL_WEIGHT, mean->count);
}

static void watch_fit(hub_stream *stream, const filterd_estimate *estimate)
{
    hub_model *model = stream->model;
    const double *values = estimate->values;
    bool first = true;
    for (uint32_t left = estimate->engines; left; left &= left - 1) {
        int kind = __builtin_ctz(left);
        const filterd_engine_layout *parts = &model->info->layout.engine[kind];
        if (parts->w2 && isfinite(values[parts->w2])) {
            add_to_mean(&model->w2, values[parts->w2], 1, values[parts->w2]);
            stream->w2 = (float)blend(stream->w2, values[parts->w2], STREAM_WEIGHT, estimate->seq);
        }
        if (!parts->nis || !isfinite(values[parts->nis]))
            continue;
        size_t predicted = 0;
        for (size_t i = 0; i < model->info->channels; i++)
            predicted += !isnan(values[parts->innovation + i]);
        double each = predicted > 1 ? values[parts->nis] / (double)predicted : values[parts->nis];
        add_to_mean(&model->nis[kind], values[parts->nis], predicted, each);
        if (first)
            stream->nis = (float)blend(stream->nis, each, STREAM_WEIGHT, estimate->seq);
        first = false;
    }
}

void flush_watch(hub *self, hub_stream *stream, const filterd_estimate *estimate)
{
    watch_fit(stream, estimate);
    if (self->trails.spare && !stream->trail)
        trails_want(&self->trails, &stream->trail);
    if (stream->trail)
        trail_add(stream->trail, stream->model->model, estimate);
}

static void announce_alarms(hub *self, hub_stream *stream, const filterd_estimate *estimate)
{
    if (stream->silent) {
        stream->silent = false;
        streams_announce_alarm(self, stream, "silent", false, estimate->t, estimate->seq);
    }
    streams_count_alarms(stream);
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
    flush_watch(self, stream, estimate);

    self->frame.size = 0;
    hub_update update = {.stream = stream->name,
                         .stream_size = stream->name_size,
                         .model = model->model,
                         .form = model->form,
                         .estimate = estimate,
                         .sole = stream->watch_count == 1,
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
    if (!stream->queued && !filterd_stream_seq(stream->state))
        streams_drop(self, stream);
}

static void run_here(hub *self)
{
    for (hub_lane *lane = self->lanes; lane; lane = lane->next)
        lane_run(lane);
}

/* A short batch stays on this thread, so that threads never add to a quiet feed's latency. */
static void run_shared(hub *self)
{
    size_t threads = 0;
    for (size_t i = 0; i < self->config->threads; i++)
        threads += self->busy[i];
    bool share = threads > 1 && self->tick_cost * (double)self->queued > WORTH_SHARING_NS;
    int64_t start = clock_steady();
    if (share)
        crew_run(self->crew, self->busy);
    else
        run_here(self);
    double spent = (double)(clock_steady() - start) * (double)(share ? threads : 1);
    self->tick_cost = spent / (double)self->queued;
    memset(self->busy, 0, self->config->threads);
}

void hub_flush(hub *self)
{
    if (!self->queued)
        return;
    if (self->crew)
        run_shared(self);
    else
        run_here(self);
    for (size_t i = 0; i < self->queued; i++)
        deliver(self, &self->queue[i]);
    for (; self->lanes; self->lanes = self->lanes->next)
        self->lanes->count = 0;

    self->stats->batches++;
    stats_add_latency(self->stats, clock_steady() - self->began, self->queued);
    self->queued = self->queued_values = 0;
    self->source = NULL;
}
