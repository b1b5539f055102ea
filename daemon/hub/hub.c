#include "daemon/hub/hub.h"

#include <stdio.h>

#include "daemon/base/clock.h"
#include "daemon/base/log.h"
#include "daemon/hub/admission.h"
#include "proto/rpc/names.h"

#define SWEEP_STRIDE 16 /* streams between two looks at the clock */
#define FETCH_AHEAD 8   /* ticks: the engines have pushed their streams out of the cache */

struct hub {
    const config *config;
    stats *stats;
    lifecycle life;
    recent_set recent;
    char *failure;

    hub_model *models;
    stream_table *streams;

    bool queued;                 /* the batch has ticks */
    int64_t now, began, running; /* the wall, steady and running clocks at its first */
    size_t ticks_in_time;
    filterd_bytes frame; /* for hub_update */
};

/* Streams */

/* Returns the stream under its model's version in force, or NULL if it had to be forgotten. */
static hub_stream *switched(hub *self, hub_stream *stream)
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
    return switched(self, hub_stream_of(stream_table_find(self->streams, name, size)));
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

static void free_stream(hub *self, hub_stream *stream)
{
    pubsub_forget(self->life.pubsub, stream);
    recent_drop(&self->recent, &stream->recent);
    hub_set_alarms(stream, 0, false);
    self->stats->streams--;
    stream_table_remove(self->streams, &stream->model->streams, &stream->named);
}

/* A stream that was added for ticks which have all been refused never existed. */
static void free_if_void(hub *self, hub_stream *stream)
{
    if (!stream->queued && !stream->named.seen && !filterd_stream_seq(stream->named.state))
        free_stream(self, stream);
}

void hub_remove(hub *self, hub_stream *stream)
{
    hub_flush(self);
    lifecycle_record(&self->life, stream, STREAM_REMOVAL, 0);
    free_stream(self, stream);
}

void hub_reset(hub *self, hub_stream *stream)
{
    hub_flush(self);
    lifecycle_reset(&self->life, stream);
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
        stream_walk_begin(&model->sweep, &model->streams);
    }
    size_t count = 0;
    for (named_stream *next; (next = stream_walk_next(&model->sweep));) {
        hub_stream *stream = switched(self, hub_stream_of(next));
        int64_t wait = stream ? lifecycle_sweep(&self->life, stream) : INT64_MAX;
        if (!wait)
            hub_remove(self, stream);
        else if (wait < model->next_sweep - now)
            model->next_sweep = now + wait;
        if (++count % SWEEP_STRIDE == 0 && clock_steady() > deadline)
            return false;
    }
    model->switching = false;
    return true;
}

static void review_costs(hub *self)
{
    self->ticks_in_time = FILTERD_MAX_BATCH;
    for (const hub_model *model = self->models; model; model = model->hh.next)
        if (model->model && batch_length(model) < self->ticks_in_time)
            self->ticks_in_time = batch_length(model);
}

bool hub_sweep_until(hub *self, int64_t deadline)
{
    hub_flush(self);
    review_costs(self);
    hub_clock_advance(&self->life.clock, !self->failure);
    for (hub_model *model = self->life.mirrors ? NULL : self->models; model; model = model->hh.next)
        if (model->model && (model->sweep.list || self->life.clock.running >= model->next_sweep) &&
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
    hub_stream *stream = switched(walk->hub, hub_stream_of(next));
    return stream || !next ? stream : hub_walk_next(walk);
}

/* Models */

hub_model *hub_models(hub *self)
{
    return self->models;
}

hub_model *hub_find_model(hub *self, const char *name, size_t size)
{
    hub_model *model;
    HASH_FIND(hh, self->models, name, size, model);
    return model;
}

static hub_model *model_named_in(hub *self, const char *stream, size_t size)
{
    const char *dot = memchr(stream, '.', size);
    return hub_find_model(self, stream, dot ? (size_t)(dot - stream) : size);
}

rpc_code hub_model_of(hub *self, const char *stream, size_t size, hub_model **out,
                      filterd_error *error)
{
    *out = model_named_in(self, stream, size);
    return *out && (*out)->serving ? RPC_OK : admission_no_model(*out, stream, size, true, error);
}

static int by_name(const hub_model *a, const hub_model *b)
{
    return strcmp(a->name, b->name);
}

static hub_model *find_or_add_model(hub *self, const char *name)
{
    hub_model *model = hub_find_model(self, name, strlen(name));
    if (model)
        return model;
    model = hub_model_new(name);
    HASH_ADD_KEYPTR_INORDER(hh, self->models, model->name, strlen(name), model, by_name);
    if (!model->hh.tbl)
        abort(); /* as memory.h does */
    return model;
}

/* Sets whether it is served and its error, and tells subscribers. */
static void set_standing(hub *self, hub_model *model, bool serving, const char *error)
{
    model->serving = serving;
    model->changed = clock_steady();
    model->next_sweep = 0;
    free(model->error);
    model->error = error ? memory_strdup(error) : NULL;
    pubsub_announce(self->life.pubsub, NULL,
                    (pubsub_event){.kind = PUBSUB_MODEL, .t = clock_wall(), .model = model});
}

static void set_version(hub *self, hub_model *model, const filterd_model *version,
                        const filterd_source *source)
{
    batch_forget_model(self->life.batch, model);
    hub_model_set_version(model, version, source);
    review_costs(self);
    if (self->life.journal.model)
        self->life.journal.model(self->life.journal.context, model);
    /* In a cluster, what a stream goes through must not depend on who looks at it. */
    for (hub_stream *stream = self->config->nats ? hub_first(model) : NULL, *next; stream;
         stream = next) {
        next = hub_next(stream);
        switched(self, stream);
    }
    model->switching &= !self->config->nats;
}

hub_model *hub_install(hub *self, const char *name, const filterd_model *version,
                       filterd_source *source)
{
    hub_flush(self);
    hub_model *model = find_or_add_model(self, name);
    bool same = model->model && !strcmp(model->info->hash, filterd_model_describe(version)->hash);
    if (same) {
        filterd_model_release(version);
        filterd_source_free(source);
    } else {
        set_version(self, model, version, source);
    }
    *source = (filterd_source){0};
    if (!same || !model->serving || model->error)
        set_standing(self, model, true, NULL);
    return model;
}

void hub_set_error(hub *self, const char *name, const char *message)
{
    hub_model *model = find_or_add_model(self, name);
    if (message ? !model->error || strcmp(message, model->error) != 0 : model->error != NULL)
        set_standing(self, model, model->serving, message);
}

void hub_retire(hub *self, hub_model *model)
{
    hub_flush(self);
    set_standing(self, model, false, NULL);
}

/* A tick's way in */

size_t hub_ticks_in_time(const hub *self)
{
    return self->ticks_in_time;
}

void hub_look_up(const hub *self, hub_tick *ticks, size_t count)
{
    uint32_t hashes[HUB_MOST_TICKS];
    for (size_t i = 0; i < count; i++)
        hashes[i] = stream_table_prefetch(self->streams, ticks[i].stream, ticks[i].stream_size);
    for (size_t i = 0; i < count; i++) {
        ticks[i].known = hub_stream_of(stream_table_guess(self->streams, hashes[i]));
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
    hub_model *model = name && code != RPC_UNKNOWN_MODEL ? model_named_in(self, name, size) : NULL;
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
        hub_model *named = model_named_in(self, tick->stream, tick->stream_size);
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

hub_model *hub_admit(hub *self, const hub_tick *tick)
{
    if (tick->t > self->now)
        self->now = hub_clock_wall(&self->life.clock);
    hub_model *model = NULL;
    filterd_error error;
    rpc_code code = check(self, tick->known, tick, &model, &error);
    if (code)
        hub_refuse(self, tick, code, error.message);
    return code ? NULL : model;
}

static rpc_code begin_stream(hub *self, hub_model *model, const hub_tick *tick, hub_stream **out,
                             filterd_error *error)
{
    if (self->stats->streams >= self->config->max_streams) {
        const hub_model *dormant = self->models;
        while (dormant && (dormant->serving || !dormant->streams.count))
            dormant = dormant->hh.next;
        if (!dormant)
            return rpc_fail(error, RPC_MAX_STREAMS, "no room for a new stream: max_streams is %zu",
                            self->config->max_streams);
        hub_remove(self, hub_first(dormant));
    }
    *out = hub_add(self, model, tick->stream, tick->stream_size);
    return *out ? RPC_OK : rpc_fail(error, RPC_MEMORY, "out of memory for a new stream");
}

static void prefetch_whole(const hub_stream *stream)
{
    for (size_t at = offsetof(hub_stream, sole); at < sizeof *stream; at += MEMORY_ALIGNMENT)
        __builtin_prefetch((const char *)stream + at);
}

static void begin_batch(hub *self, const hub_stream *first)
{
    if (first) { /* no earlier tick's work will hide this one's cache misses */
        filterd_stream_prefetch(first->named.state);
        prefetch_whole(first);
    }
    self->now = hub_clock_wall(&self->life.clock);
    self->began = clock_steady();
    self->running = hub_clock_running(&self->life.clock, self->began);
}

static rpc_code requeue_tick(hub *self, const hub_tick *tick, hub_model **model,
                             filterd_error *error);

__attribute__((always_inline)) static inline rpc_code
queue_tick(hub *self, const hub_tick *tick, hub_model **model, filterd_error *error)
{
    hub_stream *stream =
        tick->known ? tick->known : hub_find(self, tick->stream, tick->stream_size);
    int64_t t = tick->t != RPC_NOW ? tick->t
                : tick->arrived    ? tick->arrived
                                   : hub_clock_wall(&self->life.clock);
    /* A tick's fate must not depend on where a batch happens to end. */
    if (stream ? stream->queued && (tick->id || tick->t == RPC_NOW) &&
                     admission_must_wait(stream, tick, t)
               : self->stats->streams >= self->config->max_streams) {
        hub_flush(self);
        stream = hub_find(self, tick->stream, tick->stream_size);
    }
    if (!self->queued)
        begin_batch(self, stream);
    rpc_code code = check(self, stream, tick, model, error);
    if (!code && !stream && *model)
        code = begin_stream(self, *model, tick, &stream, error);
    if (!code && stream && tick->id)
        code = admission_check_id(stream, tick, error);
    if (code || !stream)
        return code;
    int64_t horizon = self->now + LIFECYCLE_AHEAD; /* `seen` is past it if the clock was set back */
    if (stream->ahead || t > horizon || stream->named.seen > horizon) {
        date_verdict verdict =
            lifecycle_judge_date(&self->life, stream, t, tick->t == RPC_NOW, self->now);
        if (verdict && stream->queued) {
            hub_flush(self);
            return requeue_tick(self, tick, model, error);
        }
        if (verdict)
            lifecycle_follow_date(&self->life, stream, verdict, t);
        stream->ahead =
            stream->queued || t > self->now || filterd_stream_time(stream->named.state) > self->now;
    }

    if (tick->t == RPC_NOW && t < filterd_stream_time(stream->named.state))
        t = filterd_stream_time(stream->named.state);
    batch_status status = batch_add(self->life.batch, stream, tick, t);
    if (status == BATCH_NO_MEMORY) {
        free_if_void(self, stream);
        return rpc_fail(error, RPC_MEMORY, "out of memory");
    }
    self->queued = true;
    if (status == BATCH_FULL)
        hub_flush(self);
    return RPC_OK;
}

__attribute__((noinline)) static rpc_code requeue_tick(hub *self, const hub_tick *tick,
                                                       hub_model **model, filterd_error *error)
{
    return queue_tick(self, tick, model, error);
}

void hub_submit(hub *self, const hub_tick *ticks, size_t count)
{
    for (const hub_tick *tick = ticks; tick < ticks + count; tick++) {
        hub_model *model = NULL;
        filterd_error error;
        rpc_code code = queue_tick(self, tick, &model, &error);
        if (code)
            hub_refuse(self, tick, code, error.message);
    }
}

/* And out */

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
                         .sole = stream->watch_count == 1,
                         .frame = &self->frame};
    if (entry->confirm)
        tell_sender(entry, estimate, &update);
    pubsub_publish(self->life.pubsub, stream, &update, self->began);
    if (stream->silent || estimate->alarms_changed || estimate->alarms != stream->alarms)
        lifecycle_update_alarms(&self->life, stream, estimate, has_reading);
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
    hub_count_refusal(self, stream->named.name, stream->named.name_size, (rpc_code)estimate->status,
                      estimate->cause);
    hold(entry->sender, (rpc_code)estimate->status);
    tell_sender(entry, estimate, NULL);
    free_if_void(self, stream);
}

void hub_flush(hub *self)
{
    if (!self->queued)
        return;
    size_t count;
    const batch_entry *entries = batch_run(self->life.batch, &count);
    int64_t filtered = count > 1 ? clock_steady() : 0;
    for (size_t i = 0; i < count; i++) {
        if (i + FETCH_AHEAD < count)
            prefetch_whole(entries[i + FETCH_AHEAD].stream);
        if (i + FETCH_AHEAD / 2 < count && !entries[i + FETCH_AHEAD / 2].stream->sole)
            __builtin_prefetch(entries[i + FETCH_AHEAD / 2].stream->watches);
        deliver(self, &entries[i]);
    }
    self->queued = false;
    self->stats->batches++;
    int64_t ended = clock_steady();
    stats_add_latency(self->stats, ended - self->began, count);
    if (count > 1)
        batch_set_delivery_cost(self->life.batch, (ended - filtered) / (int64_t)count);
}

/* The hub itself */

hub *hub_new(const config *settings, stats *counters, workers *threads)
{
    hub *self = memory_new(1, sizeof *self);
    self->config = settings;
    self->ticks_in_time = FILTERD_MAX_BATCH;
    self->life.mirrors = settings->nats != NULL; /* until it is given a log's clock */
    self->stats = counters;
    self->life.pubsub = pubsub_new(counters);
    self->streams = stream_table_new(offsetof(hub_stream, named));
    self->life.batch = batch_new(threads);
    return self;
}

void hub_free(hub *self)
{
    hub_model *model = self->models;
    HASH_CLEAR(hh, self->models);
    for (hub_model *next; model; model = next) {
        next = model->hh.next;
        while (model->streams.first)
            free_stream(self, hub_first(model));
        batch_forget_model(self->life.batch, model);
        hub_model_free(model);
    }
    batch_free(self->life.batch);
    stream_table_free(self->streams);
    pubsub_free(self->life.pubsub);
    filterd_bytes_free(&self->frame);
    free(self->failure);
    free(self);
}

pubsub *hub_pubsub(hub *self)
{
    return self->life.pubsub;
}

recent_set *hub_recent(hub *self)
{
    return &self->recent;
}

void hub_set_journal(hub *self, const hub_journal *journal)
{
    self->life.journal = journal ? *journal : (hub_journal){0};
}

void hub_set_clock(hub *self, int64_t now)
{
    hub_clock_give(&self->life.clock, now);
    self->life.mirrors = false;
}

hub_clock *hub_clock_of(hub *self)
{
    return &self->life.clock;
}

int64_t hub_running(const hub *self)
{
    return hub_clock_running(&self->life.clock, clock_steady());
}

void hub_set_failure(hub *self, const char *cause)
{
    free(self->failure);
    self->failure = cause ? memory_strdup(cause) : NULL;
}

const char *hub_failure(const hub *self)
{
    return self->failure;
}
