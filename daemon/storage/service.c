#include <unistd.h>

#include "daemon/base/clock.h"
#include "daemon/base/log.h"
#include "daemon/base/prometheus.h"
#include "daemon/local.h"
#include "daemon/services.h"
#include "daemon/storage/checkpoints.h"
#include "daemon/storage/indexer.h"
#include "daemon/storage/recovery.h"
#include "daemon/storage/replays.h"
#include "daemon/storage/spans.h"
#include "proto/rpc/pack.h"

#define UPKEEP_MS 50
/* In case somebody is about to move a directory into place. */
#define REBUILD_AFTER DURATION_SECOND
#define MAX_SEGMENT (64 << 20)

typedef struct {
    server *host;
    server_hooks hooks;
    uv_timer_t upkeep;
    int lock;
    int64_t rolled;  /* when the last segment began, by the steady clock */
    int64_t checked; /* when the files were last looked for, or the journal went */
    bool displaced, rebuilding;

    stored_models models;
    recovery_result recovered;
    recorder *journal;
    checkpointer *checkpoints;
    retention *retention;
    replay_set replays;
    span_set spans;
    indexer index;
    uint64_t indexes_dropped; /* as the indexer knows */
} storage;

static void sync_flushed(backend *store, backend_synced *done, void *context)
{
    hub_flush(server_of(store)->hub);
    const char *failure = hub_failure(server_of(store)->hub);
    if (failure)
        done(context, RPC_STORAGE, failure, 0);
    else
        recorder_sync(((storage *)store->context)->journal, done, context);
}

static uint64_t cursor(backend *store)
{
    return recorder_seal(((storage *)store->context)->journal);
}

static rpc_code replay(backend *store, pubsub_subscription *subscription, uint64_t from,
                       filterd_error *error)
{
    return replays_begin(&((storage *)store->context)->replays, subscription, from, error);
}

static void read_span(backend *store, backend_span *span)
{
    spans_begin(&((storage *)store->context)->spans, span);
}

static size_t segment_size(uint64_t limit)
{
    return limit / RETENTION_STEPS < MAX_SEGMENT ? limit / RETENTION_STEPS : MAX_SEGMENT;
}

/* Makes the directory's folders again, where they are missing. */
static bool claim_again(storage *self, filterd_error *error)
{
    if (self->lock >= 0)
        close(self->lock);
    self->lock = journal_directory_claim(self->models.dir, error);
    return self->lock >= 0;
}

static bool has_files(const char *dir, journal_series series)
{
    journal_listing files = {0};
    journal_list(dir, series, &files, NULL);
    free(files.items);
    return files.count > 0;
}

/* The streams in memory are all that is left of a deleted directory, so they are written anew. One
 * that holds other files may be a backup that somebody has restored, and is left alone. */
static void rebuild(storage *self, uint64_t limit)
{
    const char *dir = self->models.dir;
    filterd_error error;
    if (has_files(dir, JOURNAL_SEGMENTS) || has_files(dir, JOURNAL_CHECKPOINTS))
        return;
    if (!claim_again(self, &error) ||
        !recorder_restart(self->journal, segment_size(limit), &error)) {
        log_limited("storage: %s", error.message);
        return;
    }
    log_warning("storage: writing the streams to %s anew; the history before now is lost", dir);
    self->rebuilding = true;
    checkpointer_note_missing(self->checkpoints);
}

/* A restart also needs the last checkpoint and the models in force. */
static void replace_missing_files(storage *self, const checkpointer_status *saved)
{
    const char *dir = self->models.dir;
    journal_path path = journal_series_path(dir, JOURNAL_CHECKPOINTS, saved->begin);
    bool missing = saved->size && access(path.text, F_OK) != 0;
    for (const hub_model *at = hub_models(self->host->hub); at && !missing; at = at->hh.next) {
        if (at->model) {
            path = journal_model_path(dir, at->info->hash);
            missing = access(path.text, F_OK) != 0;
        }
    }
    if (!missing)
        return;
    filterd_error error;
    log_limited("storage: %s has gone, and is written again", path.text);
    if (!claim_again(self, &error))
        log_limited("storage: %s", error.message);
    recorder_store_models(self->journal);
    checkpointer_note_missing(self->checkpoints);
}

static void keep_index(storage *self, const writer_status *journal, const retention_status *kept)
{
    if (kept->indexes_dropped != self->indexes_dropped)
        indexer_review(&self->index);
    self->indexes_dropped = kept->indexes_dropped;
    if (!kept->working && !kept->crowded)
        indexer_consider(&self->index, kept->oldest, journal->segment, journal->synced);
}

static void on_upkeep(uv_timer_t *timer)
{
    storage *self = timer->data;
    const config *settings = self->host->config;
    int64_t now = clock_steady();
    writer_status journal = recorder_status(self->journal);
    checkpointer_status saved = checkpointer_status_of(self->checkpoints);
    retention_status kept = retention_status_of(self->retention);
    bool may_repair = now - self->checked >= REBUILD_AFTER && !saved.writing && !kept.working;
    if (recorder_is_displaced(self->journal)) {
        if (may_repair)
            rebuild(self, kept.limit);
        self->checked = may_repair || !self->displaced ? now : self->checked;
        self->displaced = true;
        return;
    }
    self->displaced = false;
    if (may_repair && !journal.failed && !journal.models && !saved.missing) {
        replace_missing_files(self, &saved);
        self->checked = now;
    }
    if (self->rebuilding && !saved.missing && !journal.models) {
        self->rebuilding = false;
        recorder_set_complete(self->journal);
    }
    if (now - self->rolled >= settings->retain_age / RETENTION_STEPS) {
        self->rolled = now;
        recorder_roll(self->journal);
    }
    /* Only a checkpoint lets journal be deleted, and it needs room itself. So on a small disk
     * senders wait for it, where they would otherwise fill the disk for good. */
    bool tight = kept.limit < settings->retain_size && !saved.failing && !journal.failed;
    recorder_set_bounds(self->journal, segment_size(kept.limit),
                        tight ? kept.checkpoint + kept.limit / 2 : UINT64_MAX);
    if (!journal.failed && !saved.failing)
        keep_index(self, &journal, &kept);
    checkpointer_consider(self->checkpoints, kept.limit / 4);
    retention_consider(self->retention, saved.begin, journal.failed || saved.failing);
}

static void pack_stats(void *context, filterd_bytes *out)
{
    storage *self = context;
    uint64_t end = recorder_seal(self->journal);
    writer_status journal = recorder_status(self->journal);
    checkpointer_status saved = checkpointer_status_of(self->checkpoints);
    retention_status kept = retention_status_of(self->retention);
    const struct {
        const char *key;
        uint64_t value;
    } counts[] = {
        {"position", end},
        {"synced", journal.synced},
        {"oldest", kept.oldest},
        {"indexed", self->index.indexed},
        {"queued_bytes", journal.queued},
        {"disk_bytes", kept.disk_bytes},
        {"syncs", journal.syncs},
        {"checkpoint", saved.begin},
        {"checkpoint_bytes", saved.size},
        {"checkpoints", saved.written},
        {"checkpoint_failures", saved.failures},
        {"damaged", kept.damaged + self->recovered.cut_short},
        {"replays", replays_count(&self->replays) + spans_count(&self->spans)},
    };
    pack_map(out, COUNT_OF(counts) + 1);
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        pack_key_uint(out, counts[i].key, counts[i].value);
    pack_key_real(out, "recovery_seconds", self->recovered.seconds);
}

static void write_metrics(void *context, filterd_bytes *out)
{
    storage *self = context;
    writer_status journal = recorder_status(self->journal);
    checkpointer_status saved = checkpointer_status_of(self->checkpoints);
    retention_status kept = retention_status_of(self->retention);
    prometheus_single(out, "journal_bytes_total", "Bytes of journal since its directory was made.",
                      (double)journal.end);
    prometheus_single(out, "journal_unsynced_bytes", "Bytes of journal that are not yet safe.",
                      (double)(journal.end - journal.synced));
    prometheus_single(out, "storage_disk_bytes", "Size of the journal, its index and checkpoints.",
                      (double)kept.disk_bytes);
    prometheus_single(out, "storage_damaged_total", "Damaged places found in the data directory.",
                      (double)(kept.damaged + self->recovered.cut_short));
    prometheus_single(out, "checkpoints_total", "Checkpoints written.", (double)saved.written);
    prometheus_single(out, "checkpoint_failures_total", "Checkpoints that could not be written.",
                      (double)saved.failures);
}

static bool start(server *host, void **state, filterd_error *error)
{
    const config *settings = host->config;
    if (!settings->data || settings->nats)
        return true;
    storage *self = *state = memory_new(1, sizeof *self);
    self->host = host;
    self->models.dir = settings->data;
    self->lock = journal_directory_claim(settings->data, error);
    if (self->lock < 0 || !recovery_run(host, &self->models, &self->recovered, error))
        return false;
    self->journal = recorder_start(host, &self->models, self->recovered.end,
                                   segment_size(settings->retain_size), error);
    if (!self->journal)
        return false;
    self->checkpoints =
        checkpointer_new(host, self->journal, &self->models, &self->recovered.checkpoint);
    self->retention =
        retention_start(host, &self->models, self->recovered.end, self->recovered.checkpoint.begin);
    self->replays =
        (replay_set){.host = host, .journal = self->journal, .retention = self->retention};
    spans_init(&self->spans, host, self->journal);
    self->index = (indexer){.host = host, .dir = settings->data};
    if (settings->recover) /* the next start then needs nothing of what was lost */
        checkpointer_request(self->checkpoints);

    host->backend.context = self;
    host->backend.sync = sync_flushed;
    host->backend.cursor = cursor;
    host->backend.replay = replay;
    host->backend.read_span = read_span;
    self->hooks = (server_hooks){
        .context = self, .stats_key = "storage", .stats = pack_stats, .metrics = write_metrics};
    server_attach(host, &self->hooks);
    self->rolled = self->checked = clock_steady();
    uv_timer_init(host->loop, &self->upkeep);
    self->upkeep.data = self;
    uv_timer_start(&self->upkeep, on_upkeep, 0, UPKEEP_MS);
    return true;
}

static void stop(void *state)
{
    storage *self = state;
    self->host->backend = local_backend;
    server_detach(self->host, &self->hooks);
    uv_timer_stop(&self->upkeep);
    replays_end_all(&self->replays);
    spans_end_all(&self->spans);
    retention_stop(self->retention);
    recorder_stop(self->journal);
    /* The loop runs on until this last checkpoint, which shortens the next start, is written. */
    checkpointer_stop(self->checkpoints);
}

static void free_storage(void *state)
{
    storage *self = state;
    if (self->journal)
        recorder_free(self->journal);
    indexer_release(&self->index);
    free(self->checkpoints);
    free(self->retention);
    filterd_bytes_free(&self->models.uses);
    if (self->lock >= 0)
        close(self->lock);
    free(self);
}

const server_service storage_service = {.start = start, .stop = stop, .free = free_storage};
