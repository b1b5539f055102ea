#include "daemon/cluster/partition/state.h"

#include <inttypes.h>
#include <msgpack.h>
#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/base/log.h"
#include "daemon/cluster/known_streams.h"
#include "daemon/query/query.h"
#include "proto/rpc/names.h"
#include "proto/rpc/pack.h"

#define BUSY_MS 50       /* between looks at a state that is to be freed */
#define MOST_UNTIMED 256 /* ticks between two looks at the clock */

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
                              .loop = node->host->loop,
                              .partition = partition,
                              .settings = *node->host->config,
                              .pattern = pattern};
    /* The daemon that took a tick has applied its limits; an owner's own must not matter. */
    self->settings.max_name = JOURNAL_MAX_NAME;
    self->settings.max_ahead = INT64_MAX;
    self->alone = pattern ? workers_new(1, NULL) : NULL;
    self->hub = hub_new(&self->settings, &self->stats, pattern ? self->alone : node->host->workers);
    hub_set_background(self->hub, pattern ? NULL : node->host->background);
    self->sessions = (sessions){self->hub, pattern ? NULL : node->reporter, node->members,
                                .partition = partition};
    return self;
}

static void free_state(uv_work_t *work)
{
    partition_state *self = work->data;
    sessions_free(&self->sessions);
    walks_free(&self->walks);
    hub_free(self->hub);
    if (self->alone)
        workers_free(self->alone);
    state_drop_versions(self);
    filterd_bytes_free(&self->outdated);
    free(self);
}

static void free_handle(uv_handle_t *timer)
{
    free(timer);
}

static void free_work(uv_work_t *work, int status)
{
    (void)status;
    free(work);
}

static void free_once_idle(uv_timer_t *timer)
{
    partition_state *self = timer->data;
    if (hub_is_busy(self->hub))
        return;
    hub_set_background(self->hub, NULL);
    uv_work_t *work = memory_new(1, sizeof *work);
    work->data = self;
    uv_queue_work(timer->loop, work, free_state, free_work);
    uv_close((uv_handle_t *)timer, free_handle);
}

void state_free(partition_state *self)
{
    walks_abandon(self->walks);
    pubsub_on_alarm(hub_pubsub(self->hub), NULL, NULL);
    hub_set_journal(self->hub, NULL);
    hub_forget_sender(self->hub, &self->sender);
    for (session *at = self->sessions.list; at; at = at->next)
        session_subscribe(at, (bytes_reader){0});
    uv_timer_t *timer = memory_new(1, sizeof *timer);
    uv_timer_init(self->loop, timer);
    timer->data = self;
    uv_timer_start(timer, free_once_idle, 0, BUSY_MS);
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

const filterd_model *state_version(const partition_state *self, const char *hash)
{
    const filterd_model **all = (void *)self->versions.data;
    for (size_t i = 0; i < self->versions.size / sizeof(void *); i++)
        if (!strcmp(filterd_model_describe(all[i])->hash, hash))
            return all[i];
    return NULL;
}

void state_keep_version(partition_state *self, const catalog_version *version)
{
    if (version && !state_version(self, filterd_model_describe(version->model)->hash))
        *(const void **)wire_add(&self->versions, sizeof(void *)) =
            filterd_model_retain(version->model);
}

void state_drop_versions(partition_state *self)
{
    for (size_t i = 0; i < self->versions.size / sizeof(void *); i++)
        filterd_model_release(((const void **)self->versions.data)[i]);
    filterd_bytes_free(&self->versions);
}

/* The streams follow one by one, where the log next names each. */
static void switch_model(partition_state *self, const wire_model *named)
{
    if (self->preserve)
        self->preserve(self->preserve_context, NULL);
    partition_model *known = find_model(self, named->name);
    if (!known) {
        known = memory_new(1, sizeof *known);
        LL_APPEND(self->sessions.models, known);
    } else if (!known->named.serving) {
        check_room(self);
    }
    const filterd_model *version = state_version(self, named->hash);
    known->named = *named;
    known->model =
        hub_install(self->hub, named->name, filterd_model_retain(version), &(filterd_source){0});
    if (!named->serving)
        hub_retire(self->hub, known->model);
}

static bool has_models(const partition_state *self, bytes_reader models)
{
    for (wire_model named; wire_read_model(&models, &named);)
        if (is_news(self, &named) && !state_version(self, named.hash))
            return false;
    return true;
}

bool state_fetch_models(partition_state *self, bytes_reader models)
{
    wire_model named;
    for (bytes_reader in = models; wire_read_model(&in, &named);)
        if (is_news(self, &named))
            state_keep_version(self, catalog_resolve(self->node->catalog, &named));
    return has_models(self, models);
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
    return !matches || self->unsure;
}

/* Finds a stream that a record is about, which switches it. */
static hub_stream *touch(partition_state *self, const char *name, size_t size)
{
    hub_stream *stream = hub_find(self->hub, name, size);
    if (stream && self->preserve)
        self->preserve(self->preserve_context, stream);
    return stream;
}

/* Ticks on their way to the hub, which looks several streams up side by side. */
typedef struct {
    size_t count;
    hub_tick ticks[HUB_MOST_TICKS];
    stream_id ids[HUB_MOST_TICKS];
    known_streams known;
} tick_group;

static void submit_group(partition_state *self, tick_group *group)
{
    known_streams_look_up(&group->known, self->hub, group->ticks, group->count);
    for (size_t i = 0; self->preserve && i < group->count; i++)
        touch(self, group->ticks[i].stream, group->ticks[i].stream_size);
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
                       .confirm = read->flags & TICK_CONFIRM,
                       .id = NULL,
                       .known = NULL};
    group->known.places[group->count] = self->batch.place;
    if (read->flags & TICK_HAS_ID) {
        group->ids[group->count] = (stream_id){read->source, read->source_size, read->id};
        tick->id = &group->ids[group->count];
    }
    if (is_outdated(self, read)) {
        submit_group(self, group);
        touch(self, tick->stream, tick->stream_size);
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

static void answer(partition_state *self, const wire_record *query, msgpack_object_array params)
{
    bool lists = !strcmp(query->text, "streams");
    if (!(query->number & QUERY_SLOW) || self->pattern ||
        (!lists && strcmp(query->text, "forecast") != 0 && strcmp(query->text, "smooth") != 0)) {
        answer_now(self, query, params);
        return;
    }
    void *answer = reporter_expect_answer(self->node->reporter, self->origin->id, self->partition,
                                          query->number);
    if (lists)
        walks_add_listing(&self->walks, &self->sessions, params, answer);
    else
        query_ask(self->node->host, self->hub, query->text, params, reporter_answer, answer);
}

/* False if finding its stream has made that busy. */
static bool take_query(partition_state *self, const wire_record *query)
{
    msgpack_unpacked value;
    msgpack_unpacked_init(&value);
    msgpack_object_array params = {0};
    if (msgpack_unpack_next(&value, (const char *)query->blob.data, query->blob.size, NULL) > 0 &&
        value.data.type == MSGPACK_OBJECT_ARRAY)
        params = value.data.via.array;
    msgpack_object_str name;
    if (unpack_str(unpack_param(params, 0), &name))
        touch(self, name.ptr, name.size);
    bool ready = !hub_is_busy(self->hub);
    if (ready && (!self->pattern || !strcmp(query->text, "reset")))
        answer(self, query, params);
    msgpack_unpacked_destroy(&value);
    return ready;
}

/* A stream, or with NULL all. */
static void sweep(partition_state *self, const char *name)
{
    if (self->preserve)
        self->preserve(self->preserve_context, NULL);
    if (name) {
        hub_sweep_stream(self->hub, hub_find(self->hub, name, strlen(name)));
        self->swept++;
        return;
    }
    hub_walk walk;
    hub_walk_begin(self->hub, &walk);
    for (hub_stream *stream; (stream = hub_walk_next(&walk));)
        hub_sweep_stream(self->hub, stream);
}

static void tell_of_gap(session *to)
{
    if (to->patterns.size)
        session_add_item(to, &(report_item){.kind = REPORT_GAP});
}

/* False if it has to wait for a busy stream. */
static bool take_other(partition_state *self, const wire_record *record)
{
    hub_flush(self->hub);
    if (hub_is_busy(self->hub))
        return false;
    session *gone =
        record->kind == RECORD_FORGET ? sessions_find(&self->sessions, record->number) : NULL;
    if (gone) {
        tell_of_gap(gone);
        session_subscribe(gone, (bytes_reader){0});
    } else if (record->kind == RECORD_QUERY) {
        return take_query(self, record);
    } else if (record->kind == RECORD_PATTERNS) {
        session_subscribe(self->origin, record->blob);
    } else if (record->kind == RECORD_SURVEY && !self->pattern) {
        walks_add_survey(&self->walks, &self->sessions, self->origin->id, record->text);
    } else if (record->kind == RECORD_SWEEP || record->kind == RECORD_DUE) {
        sweep(self, record->kind == RECORD_DUE ? record->text : NULL);
    }
    return true;
}

static void tell_of_stranger(const partition_state *self)
{
    log_limited("partition %zu: the message at %" PRIu64 " is no batch, and is skipped",
                self->partition, self->position);
}

/* A busy stream whose first tick is then refused takes room for a time, which must not decide
 * whether another may begin. */
static bool must_wait_for_room(partition_state *self, tick_group *group, const wire_tick *tick)
{
    if (self->stats.streams + HUB_MOST_TICKS < self->settings.max_streams ||
        hub_find(self->hub, tick->stream, tick->stream_size))
        return false;
    submit_group(self, group);
    hub_flush(self->hub);
    return hub_is_busy(self->hub);
}

/* Takes records until the deadline, or until one has to wait. True if there are no more. A
 * malformed one ends the batch, for every owner alike. */
static bool take_records(partition_state *self, tick_group *group, int64_t deadline)
{
    log_batch_reader *batch = &self->batch;
    size_t stride = hub_ticks_in_time(self->hub), untimed = 0;
    stride = stride < MOST_UNTIMED ? stride : MOST_UNTIMED;
    while (!self->unsure) {
        const bytes_reader rest = batch->records;
        const size_t names = batch->name_count;
        wire_record record;
        if (!log_batch_next(batch, &record))
            return true;
        bool is_tick = record.kind == RECORD_TICK;
        if (!is_tick) {
            submit_group(self, group);
            group->known.count = 0;
        }
        if (is_tick ? must_wait_for_room(self, group, &record.tick) : !take_other(self, &record)) {
            batch->records = rest;
            batch->name_count = names;
            break;
        }
        if (is_tick) {
            if (self->ticks + 1 == self->heard_from)
                hub_flush(self->hub);
            take_tick(self, group, &record.tick, self->ticks++);
            if (++untimed < stride)
                continue;
            submit_group(self, group);
        }
        untimed = 0;
        if (batch->records.size && clock_steady() > deadline)
            break;
    }
    return false;
}

bool state_work(partition_state *self, int64_t deadline)
{
    if (!self->origin)
        return true;
    tick_group group;
    group.count = group.known.count = 0;
    bool all = take_records(self, &group, deadline);
    submit_group(self, &group);
    hub_flush(self->hub);
    if (!all || hub_is_busy(self->hub))
        return false;
    if (self->batch.records.failed)
        tell_of_stranger(self);
    if (!self->pattern)
        sessions_report(&self->sessions, self->origin, self->position);
    self->origin = NULL;
    return true;
}

static void begin_batch(partition_state *self, const log_batch_reader *batch)
{
    self->ticks = 0;
    if (!sessions_find(&self->sessions, batch->head.session))
        hub_clock_of(self->hub)->latest = 0; /* the time before a daemon's start may be downtime */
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
    state_drop_versions(self);
    find_outdated(self, batch->models);
}

void state_note_loss(partition_state *self, uint64_t position)
{
    self->lost = position > self->lost ? position : self->lost;
    for (session *at = self->sessions.list; at; at = at->next)
        at->interrupted = true;
}

state_result state_begin(partition_state *self, bytes_reader message)
{
    log_batch_status status = log_batch_open(&self->batch, message);
    const log_batch_head *head = &self->batch.head;
    if (status == LOG_BATCH_LATER_FORMAT)
        return STATE_FAILED;
    const session *known = sessions_find(&self->sessions, head->session);
    bool fresh = status == LOG_BATCH_READABLE && (!known || head->number > known->batch);
    if (fresh && known && !known->interrupted && head->number > known->batch + 1 &&
        self->position >= self->holes)
        return STATE_HOLE;
    if (fresh && !has_models(self, self->batch.models))
        return STATE_WAITING;
    self->position++;
    if (fresh)
        begin_batch(self, &self->batch);
    if (status == LOG_BATCH_FILLER && head->number >= self->position)
        state_note_loss(self, head->number);
    if (status == LOG_BATCH_MALFORMED)
        tell_of_stranger(self);
    return STATE_DONE;
}

bool state_is_switching(const partition_state *self)
{
    const partition_model *at = self->sessions.models;
    while (at && !at->model->switching)
        at = at->next;
    return at != NULL;
}

bool state_needs_clock(const partition_state *self)
{
    for (const partition_model *at = self->sessions.models; at; at = at->next) {
        const filterd_spec *spec = at->model->info->spec;
        if (hub_first(at->model) && (spec->silent || spec->expire))
            return true;
    }
    return false;
}
