#include "core/streams/replay.h"

#include <stdlib.h>
#include <utlist.h>

#include "core/base/memory.h"
#include "core/engine/tap.h"
#include "core/model/lookup.h"

/* A version of a model that some stream runs under. */
typedef struct version {
    char hash[FILTERD_HASH_SIZE];
    const filterd_model *model; /* NULL if it is lost */
    const filterd_model_info *info;
    filterd_engine *engine; /* made when first needed */
    size_t streams;
    struct version *next;
} version;

typedef struct {
    version *version;
    uint64_t position; /* as in saved_stream */
    size_t number;     /* in the last block that named it */
    named_stream named;
} entry;

struct stream_replay {
    stream_listener listener;
    stream_model_finder *find;
    void *find_context;
    stream_table *table;
    stream_list streams;
    version *versions;

    /* The block in hand. */
    uint64_t position;
    int64_t time;
    bool quiet, has_alarms;
    filterd_bytes numbered; /* entry *, by number; NULL for one that is passed over or gone */

    size_t pending; /* ticks of one version that wait for its engine */
    entry *owners[FILTERD_MAX_BATCH];
    filterd_tick ticks[FILTERD_MAX_BATCH];
    double values[FILTERD_MAX_BATCH * FILTERD_MAX_FIELDS];
};

static bool out_of_memory(filterd_error *error)
{
    return filterd_fail(error, 0, "out of memory");
}

static entry *entry_of(named_stream *stream)
{
    return stream ? (entry *)((char *)stream - offsetof(entry, named)) : NULL;
}

stream_replay *stream_replay_new(const stream_listener *listener, stream_model_finder *find,
                                 void *find_context)
{
    stream_replay *self = memory_new(1, sizeof *self);
    self->listener = *listener;
    self->find = find;
    self->find_context = find_context;
    self->table = stream_table_new(offsetof(entry, named));
    return self;
}

static version *find_version(stream_replay *self, const char *hash, filterd_error *error)
{
    for (version *known = self->versions; known; known = known->next)
        if (!strcmp(known->hash, hash))
            return known;
    const filterd_model *model = NULL;
    if (!self->find(self->find_context, hash, &model, error))
        return NULL;
    version *added = memory_new(1, sizeof *added);
    memcpy(added->hash, hash, sizeof added->hash);
    added->model = model;
    added->info = model ? filterd_model_describe(model) : NULL;
    LL_PREPEND(self->versions, added);
    return added;
}

/* Takes it out of its list. */
static void free_version(version **link)
{
    version *idle = *link;
    *link = idle->next;
    filterd_engine_free(idle->engine);
    if (idle->model)
        filterd_model_release(idle->model);
    free(idle);
}

void stream_replay_free(stream_replay *self)
{
    while (self->streams.first)
        stream_table_remove(self->table, &self->streams, self->streams.first);
    while (self->versions)
        free_version(&self->versions);
    stream_table_free(self->table);
    filterd_bytes_free(&self->numbered);
    free(self);
}

named_stream *stream_replay_streams(stream_replay *self)
{
    return self->streams.first;
}

static bool is_wanted(const stream_replay *self, const char *name)
{
    return !self->listener.wants || self->listener.wants(self->listener.context, name);
}

static entry *add_entry(stream_replay *self, const char *name, version *under)
{
    entry *item = entry_of(
        stream_table_add(self->table, &self->streams, name, strlen(name), under->model, 0));
    if (item) {
        item->version = under;
        under->streams++;
    }
    return item;
}

static void drop_number(stream_replay *self, const entry *item)
{
    entry **numbered = (entry **)self->numbered.data;
    if (item->number < self->numbered.size / sizeof(entry *) && numbered[item->number] == item)
        numbered[item->number] = NULL;
}

static void remove_entry(stream_replay *self, entry *item)
{
    drop_number(self, item);
    item->version->streams--;
    stream_table_remove(self->table, &self->streams, &item->named);
}

bool stream_replay_find_model(void *context, const char *hash, const filterd_model **out,
                              filterd_error *error)
{
    const version *found = find_version(context, hash, error);
    *out = found && found->model ? filterd_model_retain(found->model) : NULL;
    return found != NULL;
}

static filterd_engine *engine_of(version *under)
{
    if (!under->engine)
        under->engine = filterd_engine_new(under->model);
    return under->engine;
}

bool stream_replay_restore(stream_replay *self, const saved_stream *saved, filterd_error *error)
{
    if (!is_wanted(self, saved->name))
        return true;
    if (stream_table_find(self->table, saved->name, strlen(saved->name)))
        return filterd_fail(error, 0, "a stream was saved twice");
    version *under = find_version(self, saved->hash, error);
    if (!under || !under->model)
        return under != NULL;
    entry *item = add_entry(self, saved->name, under);
    if (!item)
        return out_of_memory(error);
    item->position = saved->position;
    item->named.seen = saved->seen;
    return named_stream_load(&item->named, saved->contents, 0, stream_replay_find_model, self,
                             error);
}

static bool is_told_changes(const stream_replay *self)
{
    return self->listener.change && !self->quiet;
}

static void tell(const stream_replay *self, const entry *item, stream_record record)
{
    if (record.kind != STREAM_ALARM)
        record.seq = filterd_stream_seq(item->named.state);
    if (is_told_changes(self))
        self->listener.change(self->listener.context, item->named.name, &record);
}

static uint64_t alarms_of(const entry *item)
{
    return filterd_stream_alarms(item->named.state);
}

/* Stands in for the records that an older block lacks. `turn` has the time and seq. */
static void tell_turns(const stream_replay *self, const entry *item, uint64_t changed, uint64_t on,
                       stream_record turn)
{
    turn.kind = STREAM_ALARM;
    for (uint64_t left = self->has_alarms ? 0 : changed; left; left &= left - 1) {
        turn.alarm = alarm_name(item->version->info, (size_t)__builtin_ctzll(left));
        turn.on = on >> __builtin_ctzll(left) & 1;
        tell(self, item, turn);
    }
}

void stream_replay_tell_alarms(stream_replay *self)
{
    self->quiet = self->has_alarms = false;
    for (named_stream *at = self->streams.first; at; at = at->next) {
        stream_record turn = {STREAM_ALARM, .at = STREAM_LONG_AGO, .alarm = "silent", .on = true};
        const entry *item = entry_of(at);
        tell_turns(self, item, alarms_of(item), UINT64_MAX, turn);
        if (!named_stream_time_left(at, item->version->info->spec->silent, 0))
            tell(self, item, turn);
    }
}

static stream_record turn_between_ticks(const entry *item, int64_t at)
{
    return (stream_record){.at = at, .seq = filterd_stream_seq(item->named.state)};
}

static bool run_pending(stream_replay *self, filterd_error *error)
{
    size_t count = self->pending;
    if (!count)
        return true;
    self->pending = 0;
    version *under = self->owners[0]->version;
    const filterd_estimate *estimates = filterd_engine_rerun(engine_of(under), self->ticks, count);
    for (size_t i = 0; i < count; i++) {
        if (estimates[i].status == FILTERD_REFUSED_MEMORY)
            return out_of_memory(error);
        /* Only accepted ticks are recorded, but one may be refused now if others were lost. */
        if (estimates[i].status != FILTERD_ACCEPTED)
            continue;
        if (stream_tick_has_reading(under->info, self->ticks[i].values, &estimates[i]))
            self->owners[i]->named.heard = 0;
        if (estimates[i].flags & FILTERD_FLAG_LATE)
            tell(self, self->owners[i],
                 (stream_record){.kind = STREAM_TICK, .t = self->ticks[i].t});
        if (self->listener.estimate && !self->quiet)
            self->listener.estimate(self->listener.context, self->owners[i]->named.name,
                                    under->model, &estimates[i]);
        if (estimates[i].alarms_changed)
            tell_turns(
                self, self->owners[i], estimates[i].alarms_changed, estimates[i].alarms,
                (stream_record){.at = estimates[i].t, .by_tick = true, .seq = estimates[i].seq});
    }
    return true;
}

static bool switch_model(stream_replay *self, entry *item, version *under,
                         const stream_record *record)
{
    uint64_t removed = 0;
    for (size_t i = 0; i < item->version->info->alarms; i++)
        if (!pairs_have(&under->info->spec->alarms, alarm_name(item->version->info, i)))
            removed |= UINT64_C(1) << i;
    tell_turns(self, item, alarms_of(item) & removed, 0, turn_between_ticks(item, record->at));
    tell(self, item, *record);
    item->version->streams--;
    item->version = under;
    under->streams++;
    return named_stream_switch(&item->named, under->model, 0);
}

/* Begins the stream or switches its model, as needed. *out stays NULL if it is passed over. */
static bool meet_stream(stream_replay *self, const stream_record *record, entry **out,
                        filterd_error *error)
{
    entry *item = entry_of(stream_table_find(self->table, record->name, strlen(record->name)));
    if (item ? self->position < item->position : !is_wanted(self, record->name))
        return true;
    if (item && !strcmp(item->version->hash, record->hash)) {
        *out = item;
        return true;
    }
    version *under = find_version(self, record->hash, error);
    if (!under || (item && !run_pending(self, error)))
        return false;
    if (!under->model) {
        if (item)
            remove_entry(self, item);
        return true;
    }
    *out = item ? item : add_entry(self, record->name, under);
    if (!item)
        return *out || out_of_memory(error);
    return switch_model(self, item, under, record) || out_of_memory(error);
}

static bool number_stream(stream_replay *self, const stream_record *record, filterd_error *error)
{
    entry *item = NULL;
    if (!meet_stream(self, record, &item, error))
        return false;
    if (item) {
        drop_number(self, item);
        item->number = record->stream;
    }
    filterd_bytes_append(&self->numbered, &item, sizeof(entry *));
    return !self->numbered.failed || out_of_memory(error);
}

static bool add_tick(stream_replay *self, entry *item, const stream_record *record,
                     filterd_error *error)
{
    if (record->fields != item->version->info->fields)
        return filterd_fail(error, 0, "a tick does not have its model's fields");
    bool fits = !self->pending ||
                (self->pending < FILTERD_MAX_BATCH && self->owners[0]->version == item->version);
    if (!fits && !run_pending(self, error))
        return false;
    item->named.seen = self->time;
    double *values = self->values + self->pending * record->fields;
    memcpy(values, record->values, record->fields * sizeof *values);
    if (!named_stream_remember(&item->named, item->version->info, record->t, values,
                               record->has_id ? &record->id : NULL, self->streams.count))
        return filterd_fail(error, 0, "a tick's id cannot be kept");
    self->owners[self->pending] = item;
    self->ticks[self->pending++] = (filterd_tick){item->named.state, record->t, values};
    return true;
}

static bool revert(stream_replay *self, entry *item, const stream_record *record)
{
    uint64_t before = alarms_of(item);
    if (!named_stream_revert(&item->named, engine_of(item->version), record->t))
        return false;
    uint64_t after = alarms_of(item);
    tell_turns(self, item, before ^ after, after, turn_between_ticks(item, record->at));
    return true;
}

/* `silent` is no part of the state: it shows in how long the stream has been quiet. */
static void turn_alarm(entry *item, const stream_record *record)
{
    const filterd_model_info *info = item->version->info;
    size_t index = pairs_find(&info->spec->alarms, record->alarm);
    if (index < info->alarms)
        filterd_stream_turn_alarm(item->named.state, index, record->on);
    else if (record->on && item->named.heard > -info->spec->silent)
        item->named.heard = -info->spec->silent;
}

void stream_replay_begin_block(stream_replay *self, uint64_t position, int64_t time, bool quiet,
                               bool has_alarms)
{
    self->has_alarms = has_alarms;
    self->position = position;
    self->time = time;
    self->quiet = quiet;
    self->numbered.size = 0;
}

bool stream_replay_apply(stream_replay *self, const stream_record *record, filterd_error *error)
{
    if (record->kind == STREAM_NAMED)
        return number_stream(self, record, error);
    entry *item = ((entry **)self->numbered.data)[record->stream];
    if (!item)
        return true;
    if (record->kind == STREAM_TICK)
        return add_tick(self, item, record, error);
    /* The tick makes such a turn again, so it need not end the batch. */
    bool repeats = record->kind == STREAM_ALARM && record->by_tick;
    if (repeats && !is_told_changes(self))
        return true;
    if (!run_pending(self, error))
        return false;
    tell(self, item, *record);
    if (record->kind == STREAM_KEEP)
        return named_stream_keep(&item->named, 0) || out_of_memory(error);
    if (record->kind == STREAM_REVERT)
        return revert(self, item, record) || out_of_memory(error);
    if (record->kind == STREAM_REMOVAL)
        remove_entry(self, item);
    else if (record->kind == STREAM_RESET)
        named_stream_reset(&item->named);
    else if (record->kind == STREAM_DROP_UNDO)
        named_stream_drop_undo(&item->named);
    else if (!repeats)
        turn_alarm(item, record);
    return true;
}

bool stream_replay_end_block(stream_replay *self, filterd_error *error)
{
    if (!run_pending(self, error))
        return false;
    /* A long journal passes through many versions. A lost one stays, to be reported only once. */
    for (version **link = &self->versions; *link;) {
        if (!(*link)->streams && (*link)->model)
            free_version(link);
        else
            link = &(*link)->next;
    }
    return true;
}
