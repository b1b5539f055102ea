#include "proto/journal/replay.h"

#include <stdlib.h>
#include <xxhash.h>

#include "core/base/memory.h"
#include "core/engine/engine.h"

/* Senders choose the names, so the hash is seeded. */
#define HASH_FUNCTION(key, size, out)                                                              \
    ((out) = (unsigned)XXH3_64bits_withSeed(key, size, replay->seed))
#define HASH_NONFATAL_OOM 1
#include <uthash.h>

/* A model that some stream runs under. */
typedef struct runner {
    char hash[FILTERD_HASH_SIZE];
    const filterd_model *model; /* NULL if it is lost */
    const filterd_model_info *info;
    filterd_engine *engine; /* made when first needed */
    size_t streams;
    struct runner *next;
} runner;

typedef struct {
    journal_stream stream; /* its state is NULL once removed */
    runner *runner;
    uint64_t position;
    UT_hash_handle hh;
    char name[];
} entry;

struct journal_replay {
    journal_listener listener;
    journal_model_finder *find;
    void *find_context;
    uint64_t seed;
    entry *entries;
    runner *runners;

    journal_decoder decoder;
    filterd_bytes numbered; /* entry *, by number in this block; NULL if passed over */
    filterd_bytes removed;  /* entry *, kept until the block ends since `numbered` points at them */
    bool quiet;

    size_t pending; /* ticks of one runner that wait for the engine */
    entry *owners[FILTERD_MAX_BATCH];
    filterd_tick ticks[FILTERD_MAX_BATCH];
    double values[FILTERD_MAX_BATCH * FILTERD_MAX_FIELDS];
};

static bool out_of_memory(filterd_error *error)
{
    return filterd_fail(error, 0, "out of memory");
}

journal_replay *journal_replay_new(const journal_listener *listener, journal_model_finder *find,
                                   void *find_context)
{
    journal_replay *replay = memory_new(1, sizeof *replay);
    replay->listener = *listener;
    replay->find = find;
    replay->find_context = find_context;
    arc4random_buf(&replay->seed, sizeof replay->seed);
    return replay;
}

static runner *find_runner(journal_replay *replay, const char *hash, filterd_error *error)
{
    for (runner *known = replay->runners; known; known = known->next)
        if (!strcmp(known->hash, hash))
            return known;
    const filterd_model *model = NULL;
    if (!replay->find(replay->find_context, hash, &model, error))
        return NULL;
    runner *added = memory_new(1, sizeof *added);
    memcpy(added->hash, hash, sizeof added->hash);
    added->model = model;
    added->info = model ? filterd_model_describe(model) : NULL;
    added->next = replay->runners;
    return replay->runners = added;
}

/* A long journal passes through many models. */
static void drop_idle_runners(journal_replay *replay, bool lost_too)
{
    for (runner **link = &replay->runners; *link;) {
        runner *idle = *link;
        if (idle->streams || (!idle->model && !lost_too)) {
            link = &idle->next;
            continue;
        }
        *link = idle->next;
        if (idle->engine)
            filterd_engine_free(idle->engine);
        if (idle->model)
            filterd_model_release(idle->model);
        free(idle);
    }
}

static void set_state(entry *item, filterd_stream *state, runner *under)
{
    if (item->stream.state)
        filterd_stream_free(item->stream.state);
    if (item->runner)
        item->runner->streams--;
    item->stream.state = state;
    item->runner = under;
    if (under)
        under->streams++;
}

static void free_entry(entry *item)
{
    set_state(item, NULL, NULL);
    journal_ids_free(&item->stream.ids);
    free(item);
}

static entry *find_entry(journal_replay *replay, const char *name)
{
    entry *item;
    HASH_FIND_STR(replay->entries, name, item);
    return item;
}

static entry *add_entry(journal_replay *replay, const char *name)
{
    size_t length = strlen(name);
    entry *item = calloc(1, sizeof *item + length + 1);
    if (!item)
        return NULL;
    item->stream.name = memcpy(item->name, name, length + 1);
    HASH_ADD_KEYPTR(hh, replay->entries, item->name, length, item);
    if (item->hh.tbl)
        return item;
    free(item);
    return NULL;
}

static void free_removed(journal_replay *replay)
{
    entry **items = (entry **)replay->removed.data;
    for (size_t i = 0; i < replay->removed.size / sizeof *items; i++)
        free_entry(items[i]);
    replay->removed.size = 0;
}

void journal_replay_drain(journal_replay *replay, void (*take)(void *context, journal_stream *),
                          void *context)
{
    entry *item = replay->entries;
    HASH_CLEAR(hh, replay->entries);
    while (item) {
        entry *next = item->hh.next;
        if (take)
            take(context, &item->stream);
        free_entry(item);
        item = next;
    }
}

void journal_replay_free(journal_replay *replay)
{
    if (!replay)
        return;
    journal_replay_drain(replay, NULL, NULL);
    free_removed(replay);
    drop_idle_runners(replay, true);
    journal_decoder_free(&replay->decoder);
    filterd_bytes_free(&replay->numbered);
    filterd_bytes_free(&replay->removed);
    free(replay);
}

static bool is_wanted(const journal_replay *replay, const char *name)
{
    return !replay->listener.wants || replay->listener.wants(replay->listener.context, name);
}

void journal_stream_save(const journal_stream *stream, uint64_t position, filterd_bytes *out)
{
    const filterd_model_info *model = filterd_model_describe(filterd_stream_model(stream->state));
    filterd_bytes_append(out, model->hash, FILTERD_HASH_SIZE);
    filterd_bytes_u64(out, position);
    filterd_bytes_u64(out, (uint64_t)stream->heard);
    journal_ids_save(&stream->ids, out);
    filterd_stream_save(stream->state, out);
}

bool journal_replay_restore(journal_replay *replay, const char *name, const void *saved,
                            size_t size, filterd_error *error)
{
    if (!is_wanted(replay, name))
        return true;
    bytes_reader in = {saved, size, false};
    const char *hash = (const char *)bytes_take(&in, FILTERD_HASH_SIZE);
    if (!hash || !journal_is_hash(hash) || find_entry(replay, name))
        return filterd_fail(error, 0, "a saved stream is malformed");
    runner *under = find_runner(replay, hash, error);
    if (!under || !under->model)
        return under != NULL;
    entry *item = add_entry(replay, name);
    if (!item)
        return out_of_memory(error);
    item->position = bytes_read_u64(&in);
    item->stream.heard = (int64_t)bytes_read_u64(&in);
    if (!journal_ids_load(&item->stream.ids, &in))
        return filterd_fail(error, 0, "a saved stream is malformed");
    set_state(item, filterd_stream_load(under->model, in.data, in.size, error), under);
    return item->stream.state != NULL;
}

static bool run_pending(journal_replay *replay, filterd_error *error)
{
    size_t count = replay->pending;
    if (!count)
        return true;
    replay->pending = 0;
    runner *under = replay->owners[0]->runner;
    if (!under->engine)
        under->engine = filterd_engine_new(under->model);
    const filterd_estimate *estimates = filterd_engine_run(under->engine, replay->ticks, count);
    const journal_listener *listener = &replay->listener;
    for (size_t i = 0; i < count; i++) {
        if (estimates[i].status == FILTERD_REFUSED_MEMORY)
            return out_of_memory(error);
        /* Only accepted ticks are recorded, but one may be refused now if others were lost. */
        if (estimates[i].status == FILTERD_ACCEPTED && listener->estimate && !replay->quiet)
            listener->estimate(listener->context, replay->owners[i]->name, under->model,
                               &estimates[i]);
    }
    return true;
}

static bool remove_stream(journal_replay *replay, entry *item, filterd_error *error)
{
    filterd_bytes_append(&replay->removed, &item, sizeof item);
    if (replay->removed.failed)
        return out_of_memory(error);
    HASH_DELETE(hh, replay->entries, item);
    set_state(item, NULL, NULL);
    return true;
}

/* Creates the stream or switches its model, as needed. *out stays NULL if it is passed over. */
static bool meet_stream(journal_replay *replay, const journal_record *record, uint64_t position,
                        entry **out, filterd_error *error)
{
    entry *item = find_entry(replay, record->name);
    if (item ? position < item->position : !is_wanted(replay, record->name))
        return true;
    if (item && !strcmp(item->runner->hash, record->hash)) {
        *out = item;
        return true;
    }
    runner *under = find_runner(replay, record->hash, error);
    if (!under || (item && !run_pending(replay, error)))
        return false;
    if (!under->model)
        return !item || remove_stream(replay, item, error);
    if (!item && !(item = add_entry(replay, record->name)))
        return out_of_memory(error);
    const char *dot = strchr(item->name, '.'), *key = dot ? dot + 1 : NULL;
    filterd_stream *old = item->stream.state;
    set_state(item,
              old ? filterd_stream_migrate(old, under->model, key)
                  : filterd_stream_new(under->model, key),
              under);
    *out = item;
    return item->stream.state || out_of_memory(error);
}

static bool add_tick(journal_replay *replay, entry *item, const journal_record *record,
                     filterd_error *error)
{
    if (record->fields != item->runner->info->fields)
        return filterd_fail(error, 0, "a tick does not have its model's fields");
    bool fits = !replay->pending ||
                (replay->pending < FILTERD_MAX_BATCH && replay->owners[0]->runner == item->runner);
    if (!fits && !run_pending(replay, error))
        return false;
    if (record->has_id && !journal_ids_set(&item->stream.ids, &record->id))
        return filterd_fail(error, 0, "a tick's id cannot be kept");
    double *values = replay->values + replay->pending * record->fields;
    memcpy(values, record->values, record->fields * sizeof *values);
    replay->owners[replay->pending] = item;
    replay->ticks[replay->pending++] = (filterd_tick){item->stream.state, record->t, values};
    return true;
}

static bool apply_record(journal_replay *replay, const journal_block *block,
                         const journal_record *record, filterd_error *error)
{
    entry *item = NULL;
    if (record->kind == JOURNAL_STREAM) {
        if (!meet_stream(replay, record, block->position, &item, error))
            return false;
        filterd_bytes_append(&replay->numbered, &item, sizeof item);
        return !replay->numbered.failed || out_of_memory(error);
    }
    item = ((entry **)replay->numbered.data)[record->stream];
    if (!item)
        return true;
    if (!item->stream.state)
        return filterd_fail(error, 0, "a record is about a stream that was removed");
    if (record->kind == JOURNAL_TICK) {
        item->stream.heard = block->time;
        return add_tick(replay, item, record, error);
    }
    if (!run_pending(replay, error))
        return false;
    if (record->kind == JOURNAL_REMOVAL)
        return remove_stream(replay, item, error);
    filterd_stream_reset(item->stream.state);
    return true;
}

bool journal_replay_apply(journal_replay *replay, const journal_block *block, bool quiet,
                          filterd_error *error)
{
    replay->quiet = quiet;
    replay->numbered.size = 0;
    journal_decoder_begin(&replay->decoder, block->payload, block->size);
    for (journal_record record; journal_decode(&replay->decoder, &record);)
        if (!apply_record(replay, block, &record, error))
            return false;
    if (replay->decoder.in.failed)
        return filterd_fail(error, 0, "a record is malformed");
    if (!run_pending(replay, error))
        return false;
    free_removed(replay);
    drop_idle_runners(replay, false);
    return true;
}
