#include "daemon/hub/hub.h"

#include <math.h>
#include <stdio.h>

#include "daemon/base/clock.h"
#include "daemon/base/log.h"
#include "daemon/hub/admission.h"
#include "proto/rpc/names.h"

#define FETCH_AHEAD 8 /* ticks: the engines have pushed their streams out of the cache */

struct hub {
    const config *config;
    stats *stats;
    pubsub *pubsub;
    recent_set recent;
    hub_journal journal;
    int64_t clock; /* from hub_set_clock; or 0 */
    char *failure;

    hub_model *models;
    stream_table *streams;

    batch *batch;
    bool queued;         /* the batch has ticks */
    int64_t now, began;  /* the wall and steady clocks at its first */
    filterd_bytes frame; /* for hub_update */
};

static int64_t wall_clock(const hub *self)
{
    return self->clock ? self->clock : clock_wall();
}

/* Streams */

hub_stream *hub_find(hub *self, const char *name, size_t size)
{
    return hub_stream_of(stream_table_find(self->streams, name, size));
}

hub_stream *hub_add(hub *self, hub_model *model, const char *name, size_t size)
{
    hub_stream *stream = hub_find(self, name, size);
    if (stream)
        return stream;
    stream =
        hub_stream_of(stream_table_add(self->streams, &model->streams, name, size, model->model));
    if (stream) {
        stream->model = model;
        stream->health.nis = stream->health.w2 = NAN;
        self->stats->streams++;
    }
    return stream;
}

static void free_stream(hub *self, hub_stream *stream)
{
    pubsub_forget(self->pubsub, stream);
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

static void record(hub *self, hub_stream *stream, stream_record_kind kind)
{
    if (self->journal.change)
        self->journal.change(self->journal.context, stream, kind);
}

static void announce(hub *self, hub_stream *stream, pubsub_event event)
{
    event.t = wall_clock(self);
    event.seq = filterd_stream_seq(stream->named.state);
    pubsub_announce(self->pubsub, stream, event);
}

void hub_remove(hub *self, hub_stream *stream)
{
    hub_flush(self);
    record(self, stream, STREAM_REMOVAL);
    free_stream(self, stream);
}

void hub_reset(hub *self, hub_stream *stream)
{
    hub_flush(self);
    filterd_stream_reset(stream->named.state);
    stream->health.nis = stream->health.w2 = NAN;
    record(self, stream, STREAM_RESET);
    announce(self, stream, (pubsub_event){.kind = PUBSUB_RESET});
}

/* Returns how long nothing more can happen to the stream. */
static int64_t sweep_stream(hub *self, hub_stream *stream, int64_t now)
{
    const filterd_spec *spec = stream->model->info->spec;
    int64_t silent = stream->silent || !stream->model->serving
                         ? INT64_MAX
                         : named_stream_time_left(&stream->named, spec->silent, now);
    if (!silent) {
        hub_set_alarms(stream, stream->alarms, true);
        announce(self, stream, (pubsub_event){.kind = PUBSUB_ALARM, .alarm = "silent", .on = true});
        silent = INT64_MAX;
    }
    int64_t expiry = named_stream_time_left(&stream->named, spec->expire, now);
    if (expiry)
        return expiry < silent ? expiry : silent;
    announce(self, stream, (pubsub_event){.kind = PUBSUB_EXPIRED});
    hub_remove(self, stream);
    return INT64_MAX;
}

/* Ticks only put deadlines off, so a model is left alone until the earliest that it has now. */
static void sweep_model(hub *self, hub_model *model, int64_t now)
{
    const filterd_spec *spec = model->info->spec;
    int64_t wait = 60 * DURATION_SECOND; /* at the most, should the clock be stepped */
    if (spec->silent && spec->silent < wait)
        wait = spec->silent;
    if (spec->expire && spec->expire < wait)
        wait = spec->expire;
    for (hub_stream *stream = hub_first(model), *next; stream; stream = next) {
        next = hub_next(stream);
        int64_t own = sweep_stream(self, stream, now);
        wait = own < wait ? own : wait;
    }
    model->next_sweep = clock_steady() + wait;
}

void hub_sweep(hub *self)
{
    hub_flush(self);
    for (hub_model *model = self->models; model; model = model->hh.next)
        if (model->model && (model->info->spec->silent || model->info->spec->expire) &&
            (self->clock || clock_steady() >= model->next_sweep))
            sweep_model(self, model, wall_clock(self));
}

void hub_walk_begin(hub *self, hub_walk *walk)
{
    *walk = (hub_walk){.model = self->models};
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
    return hub_stream_of(next);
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

hub_model *hub_model_of(hub *self, const char *stream, size_t size, filterd_error *error)
{
    hub_model *model = model_named_in(self, stream, size);
    if (model && model->serving)
        return model;
    admission_no_model(model, stream, size, error);
    return NULL;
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
    free(model->error);
    model->error = error ? memory_strdup(error) : NULL;
    pubsub_announce(self->pubsub, NULL,
                    (pubsub_event){.kind = PUBSUB_MODEL, .t = clock_wall(), .model = model});
}

static void switch_version(hub *self, hub_model *model, const filterd_model *version,
                           const filterd_source *source)
{
    for (hub_stream *stream = hub_first(model), *next; stream; stream = next) {
        next = hub_next(stream);
        if (named_stream_switch(&stream->named, version)) {
            hub_restore_alarms(stream,
                               stream->silent && filterd_model_describe(version)->spec->silent);
        } else {
            log_limited("%s: out of memory in a reload; the stream is forgotten",
                        stream->named.name);
            hub_remove(self, stream);
        }
    }
    batch_forget_model(self->batch, model);
    hub_model_set_version(model, version, source);
    if (self->journal.model)
        self->journal.model(self->journal.context, model);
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
        switch_version(self, model, version, source);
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
    /* Submitting may free a stream that has yet to accept a tick, or a dormant one. */
    for (hub_tick *tick = ticks; tick < ticks + count; tick++) {
        const hub_stream *guess = tick->known;
        if (guess && (guess->named.name_size != tick->stream_size ||
                      !names_equal(guess->named.name, tick->stream, tick->stream_size) ||
                      !guess->named.seen || !guess->model->serving))
            tick->known = NULL;
    }
}

void hub_refuse(hub *self, const hub_tick *tick, rpc_code code, const char *cause)
{
    self->stats->refused[code]++;
    if (code != RPC_DUPLICATE || tick->confirm)
        hub_flush(self);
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
static inline rpc_code check(hub *self, const hub_stream *stream, const hub_tick *tick,
                             hub_model **model, filterd_error *error)
{
    if (stream && stream->model->serving) {
        *model = stream->model;
    } else {
        hub_model *named = model_named_in(self, tick->stream, tick->stream_size);
        rpc_code code = admission_check_name(self->config, tick, error);
        if (code)
            return code;
        if (!named || !named->serving)
            return admission_no_model(named, tick->stream, tick->stream_size, error);
        *model = named;
    }
    if (self->failure)
        return rpc_fail(error, RPC_STORAGE, "%s", self->failure);
    return admission_check_tick(self->config, *model, tick, self->now, error);
}

static void refuse_for(hub *self, hub_model *model, const hub_tick *tick, rpc_code code,
                       const filterd_error *error)
{
    if (model && code != RPC_DUPLICATE)
        model->refused++;
    hub_refuse(self, tick, code, error->message);
}

hub_model *hub_admit(hub *self, const hub_tick *tick)
{
    if (tick->t > self->now)
        self->now = wall_clock(self);
    hub_model *model = NULL;
    filterd_error error;
    rpc_code code = check(self, tick->known, tick, &model, &error);
    if (code)
        refuse_for(self, model, tick, code, &error);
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
    self->now = wall_clock(self);
    self->began = clock_steady();
}

static inline rpc_code queue_tick(hub *self, const hub_tick *tick, hub_model **model,
                                  filterd_error *error)
{
    hub_stream *stream =
        tick->known ? tick->known : hub_find(self, tick->stream, tick->stream_size);
    int64_t t = tick->t != RPC_NOW ? tick->t : tick->arrived ? tick->arrived : wall_clock(self);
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
        code = admission_check_id(stream, tick->id, error);
    if (code || !stream)
        return code;

    if (tick->t == RPC_NOW && t < filterd_stream_time(stream->named.state))
        t = filterd_stream_time(stream->named.state);
    batch_status status = batch_add(self->batch, stream, tick, t);
    if (status == BATCH_NO_MEMORY) {
        free_if_void(self, stream);
        return rpc_fail(error, RPC_MEMORY, "out of memory");
    }
    self->queued = true;
    if (status == BATCH_FULL)
        hub_flush(self);
    return RPC_OK;
}

void hub_submit(hub *self, const hub_tick *ticks, size_t count)
{
    for (const hub_tick *tick = ticks; tick < ticks + count; tick++) {
        hub_model *model = NULL;
        filterd_error error;
        rpc_code code = queue_tick(self, tick, &model, &error);
        if (code)
            refuse_for(self, model, tick, code, &error);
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

static void announce_alarms(hub *self, hub_stream *stream, const filterd_estimate *estimate)
{
    pubsub_event event = {
        .kind = PUBSUB_ALARM, .t = estimate->t, .seq = estimate->seq, .alarm = "silent"};
    if (stream->silent)
        pubsub_announce(self->pubsub, stream, event);
    hub_set_alarms(stream, estimate->alarms, false);
    for (uint64_t left = estimate->alarms_changed; left; left &= left - 1) {
        int alarm = __builtin_ctzll(left);
        event.alarm = stream->model->info->spec->alarms.items[alarm].name.text;
        event.on = estimate->alarms >> alarm & 1;
        pubsub_announce(self->pubsub, stream, event);
    }
}

static void accept_tick(hub *self, const batch_entry *entry, const filterd_estimate *estimate)
{
    hub_stream *stream = entry->stream;
    hub_model *model = stream->model;
    const stream_id *id = entry->id.source ? &entry->id : NULL;
    if (id && !stream_ids_set(&stream->named.ids, id))
        log_limited("%s: out of memory; a tick's id is not remembered", stream->named.name);
    if (self->journal.tick) {
        const filterd_tick *tick = &entry->shard->ticks[entry->place];
        self->journal.tick(self->journal.context, stream, tick->t, tick->values, id);
    }
    self->stats->ticks++;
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
    pubsub_publish(self->pubsub, stream, &update, self->began);
    if (stream->silent || estimate->alarms_changed || estimate->alarms != stream->alarms)
        announce_alarms(self, stream, estimate);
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
    self->stats->refused[estimate->status]++;
    stream->model->refused++;
    tell_sender(entry, estimate, NULL);
    free_if_void(self, stream);
}

void hub_flush(hub *self)
{
    if (!self->queued)
        return;
    size_t count;
    const batch_entry *entries = batch_run(self->batch, &count);
    for (size_t i = 0; i < count; i++) {
        if (i + FETCH_AHEAD < count)
            prefetch_whole(entries[i + FETCH_AHEAD].stream);
        if (i + FETCH_AHEAD / 2 < count && !entries[i + FETCH_AHEAD / 2].stream->sole)
            __builtin_prefetch(entries[i + FETCH_AHEAD / 2].stream->watches);
        deliver(self, &entries[i]);
    }
    self->queued = false;
    self->stats->batches++;
    stats_add_latency(self->stats, clock_steady() - self->began, count);
}

/* The hub itself */

hub *hub_new(const config *settings, stats *counters, workers *threads)
{
    hub *self = memory_new(1, sizeof *self);
    self->config = settings;
    self->stats = counters;
    self->pubsub = pubsub_new(counters);
    self->streams = stream_table_new(offsetof(hub_stream, named));
    self->batch = batch_new(threads);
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
        batch_forget_model(self->batch, model);
        hub_model_free(model);
    }
    batch_free(self->batch);
    stream_table_free(self->streams);
    pubsub_free(self->pubsub);
    filterd_bytes_free(&self->frame);
    free(self->failure);
    free(self);
}

pubsub *hub_pubsub(hub *self)
{
    return self->pubsub;
}

recent_set *hub_recent(hub *self)
{
    return &self->recent;
}

void hub_set_journal(hub *self, const hub_journal *journal)
{
    self->journal = journal ? *journal : (hub_journal){0};
}

void hub_set_clock(hub *self, int64_t now)
{
    self->clock = now;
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
