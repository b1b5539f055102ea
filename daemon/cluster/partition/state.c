#include "daemon/cluster/partition/state.h"

#include <inttypes.h>
#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/base/log.h"
#include "daemon/query/query.h"
#include "proto/cluster/log_batch.h"
#include "proto/rpc/names.h"

static void on_outcome(hub_sender *sender, const hub_outcome *outcome)
{
    partition_state *self = (partition_state *)sender;
    if (!self->pattern)
        session_add_outcome(self->origin, outcome);
}

partition_state *state_new(cluster *node, size_t partition, const char *pattern)
{
    partition_state *self = memory_new(1, sizeof *self);
    *self = (partition_state){.sender.done = on_outcome,
                              .node = node,
                              .partition = partition,
                              .settings = *node->host->config,
                              .pattern = pattern};
    /* The daemon that took a tick has applied its limits; an owner's own must not matter. */
    self->settings.max_name = JOURNAL_MAX_NAME;
    self->settings.max_ahead = INT64_MAX;
    self->hub = hub_new(&self->settings, &self->stats, node->host->workers);
    self->sessions = (sessions){.hub = self->hub, .reporter = pattern ? NULL : node->reporter};
    return self;
}

void state_free(partition_state *self)
{
    sessions_free(&self->sessions);
    hub_free(self->hub);
    filterd_bytes_free(&self->outdated);
    free(self);
}

consumer *state_read_log(const partition_state *self)
{
    char stream[NATS_SUBJECT_SIZE], subject[NATS_SUBJECT_SIZE];
    jetstream_stream(&self->node->store, stream, "log_%zu", self->partition);
    jetstream_subject(&self->node->store, subject, "log.%zu", self->partition);
    return consumer_new(self->node->client, stream, subject, self->position);
}

/* Called before a stream may begin, or a dormant one wake. */
static void check_room(partition_state *self)
{
    self->unsure |=
        self->skipped && self->stats.streams + self->skipped >= self->settings.max_streams;
}

static partition_model *find_model(const partition_state *self, const char *name)
{
    partition_model *at = self->sessions.models;
    while (at && strcmp(at->named.name, name) != 0)
        at = at->next;
    return at;
}

static bool is_news(const partition_state *self, const wire_model *named)
{
    const partition_model *known = find_model(self, named->name);
    return !known || named->revision > known->named.revision;
}

static void switch_model(partition_state *self, const wire_model *named)
{
    partition_model *known = find_model(self, named->name);
    if (!known) {
        known = memory_new(1, sizeof *known);
        LL_APPEND(self->sessions.models, known);
    } else if (!known->named.serving) {
        check_room(self);
    }
    const filterd_model *version = catalog_resolve(self->node->catalog, named)->model;
    known->named = *named;
    known->model =
        hub_install(self->hub, named->name, filterd_model_retain(version), &(filterd_source){0});
    if (!named->serving)
        hub_retire(self->hub, known->model);
}

bool state_has_models(partition_state *self, bytes_reader models)
{
    bool all = true;
    for (wire_model named; wire_read_model(&models, &named);)
        all &= !is_news(self, &named) || catalog_resolve(self->node->catalog, &named);
    return all;
}

void state_take_models(partition_state *self, bytes_reader models)
{
    for (wire_model named; wire_read_model(&models, &named);)
        if (is_news(self, &named))
            switch_model(self, &named);
}

/* A daemon that has yet to hear of a change may have checked its ticks against other fields. */
static void find_outdated(partition_state *self, bytes_reader models)
{
    self->outdated.size = 0;
    for (wire_model named; wire_read_model(&models, &named);) {
        bytes_reader later = models;
        bool replaced = false;
        for (wire_model other; !replaced && wire_read_model(&later, &other);)
            replaced = !strcmp(other.name, named.name);
        if (!replaced && named.fields != find_model(self, named.name)->named.fields)
            filterd_bytes_printf(&self->outdated, "%s.", named.name);
    }
    wire_require(&self->outdated);
}

static bool is_outdated(const partition_state *self, const wire_tick *tick)
{
    for (size_t at = 0, length; at < self->outdated.size; at += length) {
        const char *name = (const char *)self->outdated.data + at;
        length = (size_t)((const char *)rawmemchr(name, '.') - name) + 1;
        if (tick->stream_size > length && !memcmp(tick->stream, name, length))
            return true;
    }
    return false;
}

static bool is_left_out(partition_state *self, const wire_tick *tick)
{
    if (!self->pattern || hub_find(self->hub, tick->stream, tick->stream_size))
        return false;
    char name[JOURNAL_MAX_NAME + 1];
    size_t size = tick->stream_size < JOURNAL_MAX_NAME ? tick->stream_size : JOURNAL_MAX_NAME;
    *(char *)mempcpy(name, tick->stream, size) = '\0';
    bool matches = names_match(self->pattern, name);
    if (matches)
        check_room(self);
    self->skipped += !matches;
    return !matches;
}

/* Ticks on their way to the hub, which looks several streams up side by side. */
typedef struct {
    size_t count;
    hub_tick ticks[HUB_MOST_TICKS];
    stream_id ids[HUB_MOST_TICKS];
} tick_group;

static void submit_group(partition_state *self, tick_group *group)
{
    hub_look_up(self->hub, group->ticks, group->count);
    hub_submit(self->hub, group->ticks, group->count);
    group->count = 0;
}

static void take_tick(partition_state *self, tick_group *group, const wire_tick *read,
                      uint32_t place)
{
    if (is_left_out(self, read))
        return;
    hub_tick *tick = &group->ticks[group->count];
    *tick = (hub_tick){.stream = read->stream,
                       .stream_size = read->stream_size,
                       .t = read->flags & TICK_NOW ? RPC_NOW : read->t,
                       .arrived = read->t,
                       .values = read->values,
                       .value_count = read->value_count,
                       .sender = &self->sender,
                       .tag = place,
                       .confirm = read->flags & TICK_CONFIRM};
    if (read->flags & TICK_HAS_ID) {
        group->ids[group->count] = (stream_id){read->source, read->source_size, read->id};
        tick->id = &group->ids[group->count];
    }
    if (is_outdated(self, read)) {
        submit_group(self, group);
        hub_refuse(self->hub, tick, RPC_BAD_VALUES,
                   "the model's fields changed while the tick was on its way");
    } else if (++group->count == HUB_MOST_TICKS || self->pattern) {
        submit_group(self, group); /* a replay needs the count of streams at each tick */
    }
}

static void answer_now(partition_state *self, const wire_record *query, msgpack_object_array params)
{
    /* A second reset's event is like the first's, but is no repeat. */
    for (session *at = self->sessions.reporting; at; at = at->next_reporting)
        at->last_event.stream = NULL;
    filterd_bytes result = {0};
    filterd_error error;
    rpc_code code = query_run(self->hub, query->text, params, &result, &error);
    report_item answer = reporter_answer_item(query->number, code, error.message, &result);
    if (!self->pattern)
        session_add_item(self->origin, &answer);
    filterd_bytes_free(&result);
}

static void take_query(partition_state *self, const wire_record *query)
{
    if (self->pattern && strcmp(query->text, "reset") != 0)
        return;
    msgpack_unpacked value;
    msgpack_unpacked_init(&value);
    msgpack_object_array params = {0};
    if (msgpack_unpack_next(&value, (const char *)query->blob.data, query->blob.size, NULL) > 0 &&
        value.data.type == MSGPACK_OBJECT_ARRAY)
        params = value.data.via.array;
    if (query->number & QUERY_SLOW &&
        (!strcmp(query->text, "forecast") || !strcmp(query->text, "smooth")))
        query_ask(self->node->host, self->hub, query->text, params, reporter_answer,
                  reporter_expect_answer(self->node->reporter, self->origin->id, query->number));
    else
        answer_now(self, query, params);
    msgpack_unpacked_destroy(&value);
}

static void tell_of_gap(session *to)
{
    if (to->patterns.size)
        session_add_item(to, &(report_item){.kind = REPORT_GAP});
}

static void take_other(partition_state *self, const wire_record *record)
{
    hub_flush(self->hub);
    session *gone =
        record->kind == RECORD_FORGET ? sessions_find(&self->sessions, record->number) : NULL;
    if (gone) {
        tell_of_gap(gone);
        session_subscribe(gone, (bytes_reader){0});
    } else if (record->kind == RECORD_QUERY) {
        take_query(self, record);
    } else if (record->kind == RECORD_PATTERNS) {
        session_subscribe(self->origin, record->blob);
    } else if (record->kind == RECORD_SURVEY && !self->pattern) {
        session_add_statuses(self->origin, record->text);
    } else if (record->kind == RECORD_SWEEP) {
        hub_sweep(self->hub);
        self->swept = hub_running(self->hub);
    }
}

/* A malformed record ends the batch, for every owner alike. */
static void take_records(partition_state *self, log_batch_reader *batch)
{
    tick_group group;
    group.count = 0;
    uint32_t ticks = 0;
    for (wire_record record; log_batch_next(batch, &record);) {
        if (record.kind == RECORD_TICK) {
            take_tick(self, &group, &record.tick, ticks++);
        } else {
            submit_group(self, &group);
            take_other(self, &record);
        }
    }
    submit_group(self, &group);
    hub_flush(self->hub);
}

static void take_batch(partition_state *self, log_batch_reader *batch)
{
    self->origin = sessions_hear(&self->sessions, batch->head.session);
    self->origin->batch = batch->head.number;
    self->origin->interrupted = false;
    self->settings.max_streams = batch->head.max_streams;
    hub_set_clock(self->hub, batch->head.time);
    if (self->warn_at && self->position >= self->warn_at) {
        self->warn_at = 0;
        for (session *at = self->sessions.list; at; at = at->next)
            tell_of_gap(at);
    }
    state_take_models(self, batch->models);
    find_outdated(self, batch->models);
    take_records(self, batch);
    if (!self->pattern)
        sessions_report(&self->sessions, self->origin, self->partition, self->position);
}

void state_note_loss(partition_state *self, uint64_t position)
{
    self->lost = position > self->lost ? position : self->lost;
    for (session *at = self->sessions.list; at; at = at->next)
        at->interrupted = true;
}

state_result state_apply(partition_state *self, bytes_reader message)
{
    log_batch_reader batch;
    log_batch_status status = log_batch_open(&batch, message);
    if (status == LOG_BATCH_LATER_FORMAT)
        return STATE_FAILED;
    const session *known = sessions_find(&self->sessions, batch.head.session);
    bool fresh = status == LOG_BATCH_READABLE && (!known || batch.head.number > known->batch);
    if (fresh && known && !known->interrupted && batch.head.number > known->batch + 1 &&
        self->position >= self->holes)
        return STATE_HOLE;
    if (fresh && !state_has_models(self, batch.models))
        return STATE_WAITING;
    self->position++;
    if (fresh)
        take_batch(self, &batch);
    if (status == LOG_BATCH_FILLER && batch.head.number >= self->position)
        state_note_loss(self, batch.head.number);
    if (status == LOG_BATCH_MALFORMED || batch.records.failed)
        log_limited("partition %zu: the message at %" PRIu64 " is no batch, and is skipped",
                    self->partition, self->position);
    return STATE_DONE;
}

bool state_needs_sweeps(const partition_state *self)
{
    if (self->stats.streams && hub_running(self->hub) - self->swept > STREAM_UNDO_TIME / 5)
        return true;
    for (const partition_model *at = self->sessions.models; at; at = at->next) {
        const filterd_spec *spec = at->model->info->spec;
        if (hub_first(at->model) && (spec->silent || spec->expire))
            return true;
    }
    return false;
}
