/* Records what the hub does, and answers `sync`. */
#include "daemon/storage/service.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>
#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/base/clock.h"
#include "daemon/base/log.h"
#include "daemon/base/prometheus.h"
#include "daemon/local.h"
#include "daemon/storage/internal.h"
#include "proto/rpc/pack.h"

/* A block is sealed at this size, which spreads the cost of a write and of naming its streams... */
#define BLOCK_BYTES (256 << 10)
/* ...or when its estimates hold this many numbers, since a replay keeps them all at once... */
#define BLOCK_WEIGHT (512 << 10)
/* ...or at the next beat, so that a killed process loses little that was not synced. */
#define BEAT_MS 100
#define BEATS_PER_SYNC 10

/* Senders are paused while this much waits for the disk: half a second at full speed. */
#define PAUSE_BYTES (32 << 20)
#define RESUME_BYTES (PAUSE_BYTES / 2)
#define MAX_SEGMENT (64 << 20)

typedef struct storage_waiter {
    uint64_t position;
    backend_synced *done;
    void *context;
    struct storage_waiter *prev, *next;
} storage_waiter;

static void free_storage(storage *self)
{
    if (self->lock >= 0)
        close(self->lock);
    filterd_bytes_free(&self->encoder.bytes);
    filterd_bytes_free(&self->models);
    free(self);
}

void storage_hold(storage *self)
{
    self->holds++;
}

void storage_release(storage *self)
{
    if (--self->holds == 0)
        free_storage(self);
}

static const char *failure_of(const storage *self)
{
    if (self->out_of_memory)
        return "memory ran out for the journal; restart filterd";
    return self->status.failed ? self->status.cause.message : NULL;
}

uint64_t storage_seal(storage *self)
{
    if (journal_encoder_is_empty(&self->encoder))
        return self->end;
    /* Once a block is lost, no later one may follow it as if nothing were missing. */
    self->out_of_memory |= self->encoder.bytes.failed;
    if (self->out_of_memory) {
        uv_async_send(&self->news);
    } else {
        self->end += self->encoder.bytes.size;
        writer_add_block(self->writer, &self->encoder.bytes);
        if (!self->paused && writer_status_of(self->writer).queued > PAUSE_BYTES) {
            self->paused = true;
            server_pause(self->host);
        }
    }
    journal_encoder_begin(&self->encoder);
    self->block_weight = 0;
    return self->end;
}

static void seal_if_full(storage *self)
{
    if (self->encoder.bytes.size >= BLOCK_BYTES || self->block_weight >= BLOCK_WEIGHT)
        storage_seal(self);
}

static journal_subject subject_of(hub_stream *stream)
{
    return (journal_subject){&stream->mark, stream->named.name, stream->model->info};
}

static void on_tick(void *context, hub_stream *stream, int64_t t, const double *values,
                    const stream_id *id)
{
    storage *self = context;
    journal_subject subject = subject_of(stream);
    journal_encode_tick(&self->encoder, &subject, t, values, id);
    self->block_weight += subject.model->layout.size;
    seal_if_full(self);
}

static void on_change(void *context, hub_stream *stream, stream_record_kind kind)
{
    storage *self = context;
    journal_subject subject = subject_of(stream);
    journal_encode_change(&self->encoder, &subject, kind);
    seal_if_full(self);
}

/* All streams switch in one block, however large, so that no crash leaves them divided. */
static void on_model(void *context, hub_model *model)
{
    storage *self = context;
    storage_seal(self);
    writer_add_model(self->writer, &model->source, model->info->hash);
    for (hub_stream *stream = hub_first(model); stream; stream = hub_next(stream)) {
        journal_subject subject = subject_of(stream);
        journal_encode_change(&self->encoder, &subject, STREAM_NAMED);
    }
    storage_seal(self);
    catalog_add(self, model->info->hash);
    catalog_refresh(self);
}

void storage_sync(void *context, backend_synced *done, void *done_context)
{
    storage *self = context;
    uint64_t position = storage_seal(self);
    const char *failure = failure_of(self);
    if (failure || position <= self->status.synced) {
        done(done_context, failure ? RPC_STORAGE : RPC_OK, failure, position);
        return;
    }
    storage_waiter *waiter = memory_new(1, sizeof *waiter);
    *waiter = (storage_waiter){.position = position, .done = done, .context = done_context};
    DL_APPEND(self->waiters, waiter);
    writer_sync(self->writer);
}

static void sync_flushed(backend *store, backend_synced *done, void *context)
{
    hub_flush(server_of(store)->hub);
    storage_sync(store->context, done, context);
}

static uint64_t cursor(backend *store)
{
    return storage_seal(store->context);
}

static void answer_waiters(storage *self)
{
    while (self->waiters) {
        storage_waiter waiter = *self->waiters, *first = self->waiters;
        bool safe = waiter.position <= self->status.synced;
        if (!safe && !failure_of(self))
            break;
        DL_DELETE(self->waiters, first);
        free(first);
        waiter.done(waiter.context, safe ? RPC_OK : RPC_STORAGE, safe ? NULL : failure_of(self),
                    waiter.position);
    }
}

static void on_news(uv_async_t *news)
{
    storage *self = news->data;
    hub *served = self->host->hub;
    self->status = writer_status_of(self->writer);
    const char *failure = failure_of(self);
    if (failure && !hub_failure(served)) {
        log_error("storage: %s; ticks are refused until the journal can be written", failure);
        hub_set_failure(served, failure);
    } else if (!failure && hub_failure(served)) {
        log_warning("storage: the journal can be written again, and nothing is missing from it");
        hub_set_failure(served, NULL);
    }
    /* After a failure senders are read again, so as to be told of it. */
    if (self->paused && (failure || self->status.queued < RESUME_BYTES)) {
        self->paused = false;
        server_resume(self->host);
    }
    answer_waiters(self);
    snapshot_consider(self);
    retention_consider(self);
}

static void on_beat(uv_timer_t *timer)
{
    storage *self = timer->data;
    storage_seal(self);
    if (++self->beats % BEATS_PER_SYNC == 0 && self->status.synced < self->end)
        writer_sync(self->writer);
    if (clock_steady() - self->rolled >= self->host->config->retain_age / STORAGE_STEPS) {
        self->rolled = clock_steady();
        writer_roll(self->writer);
    }
    snapshot_consider(self);
    retention_consider(self);
}

static void pack_stats(void *context, filterd_bytes *out)
{
    storage *self = context;
    const struct {
        const char *key;
        uint64_t value;
    } counts[] = {
        {"position", storage_seal(self)},
        {"synced", self->status.synced},
        {"oldest", self->oldest},
        {"queued_bytes", writer_status_of(self->writer).queued},
        {"disk_bytes", self->disk_bytes},
        {"syncs", self->status.syncs},
        {"checkpoint", self->checkpoint_begin},
        {"checkpoint_bytes", self->checkpoint_size},
        {"checkpoints", self->checkpoints},
        {"checkpoint_failures", self->checkpoint_failures},
        {"damaged", self->damaged},
        {"replays", replays_count(self)},
    };
    pack_map(out, COUNT_OF(counts) + 1);
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        pack_key_uint(out, counts[i].key, counts[i].value);
    }
    pack_key_real(out, "recovery_seconds", self->recovery_seconds);
}

static void write_metrics(void *context, filterd_bytes *out)
{
    const storage *self = context;
    prometheus_single(out, "journal_bytes_total", "Bytes of journal since its directory was made.",
                      (double)self->end);
    prometheus_single(out, "journal_unsynced_bytes", "Bytes of journal that are not yet safe.",
                      (double)(self->end - self->status.synced));
    prometheus_single(out, "storage_disk_bytes", "Size of the journal and checkpoints.",
                      (double)self->disk_bytes);
    prometheus_single(out, "storage_damaged_total", "Damaged places found in the data directory.",
                      (double)self->damaged);
    prometheus_single(out, "checkpoints_total", "Checkpoints written.", (double)self->checkpoints);
    prometheus_single(out, "checkpoint_failures_total", "Checkpoints that could not be written.",
                      (double)self->checkpoint_failures);
}

static void on_closed(uv_handle_t *handle)
{
    storage_release(handle->data);
}

static void attach(storage *self)
{
    server *host = self->host;
    hub_set_journal(host->hub, &(hub_journal){self, on_tick, on_change, on_model});
    host->backend.context = self;
    host->backend.sync = sync_flushed;
    host->backend.cursor = cursor;
    host->backend.replay = replays_begin;
    self->hooks = (server_hooks){
        .context = self, .stats_key = "storage", .stats = pack_stats, .metrics = write_metrics};
    server_attach(host, &self->hooks);

    self->rolled = self->checkpoint_tried = clock_steady();
    uv_timer_init(host->loop, &self->timer);
    self->timer.data = self;
    storage_hold(self);
    uv_timer_start(&self->timer, on_beat, BEAT_MS, BEAT_MS);
}

static bool start(server *host, void **state, filterd_error *error)
{
    if (!host->config->data || host->config->nats)
        return true;
    signal(SIGXFSZ, SIG_IGN); /* a limit on file size is one more way for a write to fail */
    storage *self = memory_new(1, sizeof *self);
    self->host = host;
    self->dir = host->config->data;
    self->lock = journal_directory_claim(self->dir, error);
    if (self->lock < 0 || !recovery_run(self, error)) {
        free_storage(self);
        return false;
    }
    journal_encoder_begin(&self->encoder);
    self->status.synced = self->end;
    uv_async_init(host->loop, &self->news, on_news);
    self->news.data = self;
    storage_hold(self);
    size_t step = host->config->retain_size / STORAGE_STEPS;
    self->writer = writer_start(self->dir, self->end, step < MAX_SEGMENT ? step : MAX_SEGMENT,
                                &self->news, error);
    if (!self->writer) {
        uv_close((uv_handle_t *)&self->news, on_closed);
        return false;
    }
    attach(self);
    retention_audit(self);
    snapshot_consider(self);
    *state = self;
    return true;
}

static void stop(void *state)
{
    storage *self = state;
    server *host = self->host;
    self->stopping = true;
    hub_set_journal(host->hub, NULL);
    host->backend = local_backend;
    server_detach(host, &self->hooks);
    replays_end_all(self);

    storage_seal(self);
    self->status = writer_stop(self->writer);
    self->writer = NULL;
    if (failure_of(self))
        log_error("storage: %s; the ticks since the last sync are lost", failure_of(self));
    answer_waiters(self);
    /* The loop runs on until this last checkpoint, which shortens the next start, is written. */
    self->checkpoint_now = true;
    snapshot_consider(self);
    uv_close((uv_handle_t *)&self->timer, on_closed);
    uv_close((uv_handle_t *)&self->news, on_closed);
}

const server_service storage_service = {.start = start, .stop = stop};
