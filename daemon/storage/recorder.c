#include "daemon/storage/recorder.h"

#include <utlist.h>

#include "daemon/base/log.h"

/* A block is sealed at this size, which spreads the cost of a write and of naming its streams... */
#define BLOCK_BYTES (256 << 10)
/* ...or when its estimates hold this many numbers, since a replay keeps them all at once... */
#define BLOCK_WEIGHT (512 << 10)
/* ...or after this long, so that a killed process loses little that was not synced. */
#define PERIOD_MS 100
#define PERIODS_PER_SYNC 10

/* Senders are paused while this much waits for the disk: half a second at full speed. */
#define PAUSE_BYTES (32 << 20)
#define RESUME_BYTES (PAUSE_BYTES / 2)

typedef struct waiter {
    uint64_t position;
    backend_synced *done;
    void *context;
    struct waiter *prev, *next;
} waiter;

struct recorder {
    server *host;
    stored_models *models;
    uv_timer_t timer;
    uv_async_t news;
    uint64_t periods;

    writer *writer; /* NULL once stopped */
    writer_status status;
    journal_encoder encoder;
    size_t block_weight; /* numbers in the estimates of the open block's ticks */
    uint64_t end;        /* the position after the last sealed block */
    uint64_t bound;      /* from recorder_set_bounds */
    bool out_of_memory, paused, displaced, incomplete;
    filterd_error displacement;
    waiter *waiters;
};

static const char *failure_of(const recorder *self)
{
    if (self->out_of_memory)
        return "memory ran out for the journal; restart filterd";
    if (self->displaced)
        return self->displacement.message;
    return self->status.failed ? self->status.cause.message : NULL;
}

uint64_t recorder_seal(recorder *self)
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
        if (!self->paused &&
            (self->end > self->bound || writer_status_of(self->writer).queued > PAUSE_BYTES)) {
            self->paused = true;
            server_pause(self->host);
        }
    }
    journal_encoder_begin(&self->encoder);
    self->block_weight = 0;
    return self->end;
}

static void seal_if_full(recorder *self)
{
    if (self->encoder.bytes.size >= BLOCK_BYTES || self->block_weight >= BLOCK_WEIGHT)
        recorder_seal(self);
}

static void on_tick(void *context, hub_stream *stream, int64_t t, const double *values,
                    const stream_id *id)
{
    recorder *self = context;
    journal_subject subject = {&stream->mark, stream->named.name, stream->model->info};
    if (stream->model != stream->model->current) /* it is busy, and has yet to switch */
        stored_models_extend(self->models, subject.model->hash, self->end);
    journal_encode_tick(&self->encoder, &subject, t, values, id);
    self->block_weight += subject.model->layout.size;
    seal_if_full(self);
}

static void on_change(void *context, hub_stream *stream, const stream_record *record)
{
    recorder *self = context;
    /* A switch and its undo share a block, so that a crash leaves both or neither. */
    if (record->kind != STREAM_REVERT)
        seal_if_full(self);
    /* The stream may not have switched to the version in force yet. */
    journal_subject subject = {&stream->mark, stream->named.name,
                               named_stream_info(&stream->named)};
    if (subject.model != stream->model->current->info)
        stored_models_extend(self->models, subject.model->hash, self->end);
    journal_encode_change(&self->encoder, &subject, record);
}

static void store_versions(recorder *self)
{
    filterd_bytes list = {0};
    for (const hub_model *model = hub_models(self->host->hub); model; model = model->hh.next)
        if (model->model)
            journal_versions_add(&list, model->name, model->info->hash);
    writer_add_versions(self->writer, list);
}

static void on_model(void *context, hub_model *model)
{
    recorder *self = context;
    recorder_seal(self);
    writer_add_model(self->writer, &model->source, model->info->hash);
    store_versions(self);
    stored_models_add(self->models, model->info->hash, false);
    stored_models_refresh(self->models, self->host->hub, self->end);
}

static void check_place(recorder *self)
{
    bool displaced = self->writer ? !writer_is_in_place(self->writer) : self->displaced;
    if (displaced != self->displaced)
        uv_async_send(&self->news);
    self->displaced = displaced;
}

void recorder_sync(recorder *self, backend_synced *done, void *context)
{
    uint64_t position = recorder_seal(self);
    check_place(self);
    const char *failure = failure_of(self);
    if (failure || (position <= self->status.synced && !recorder_status(self).models)) {
        done(context, failure ? RPC_STORAGE : RPC_OK, failure, position);
        return;
    }
    waiter *added = memory_new(1, sizeof *added);
    *added = (waiter){.position = position, .done = done, .context = context};
    DL_APPEND(self->waiters, added);
    writer_sync(self->writer);
}

static void answer_waiters(recorder *self)
{
    while (self->waiters) {
        waiter due = *self->waiters, *first = self->waiters;
        bool safe = due.position <= self->status.synced && !self->status.models && !self->displaced;
        if (!safe && !failure_of(self))
            break;
        DL_DELETE(self->waiters, first);
        free(first);
        due.done(due.context, safe ? RPC_OK : RPC_STORAGE, safe ? NULL : failure_of(self),
                 due.position);
    }
}

static void on_news(uv_async_t *news)
{
    recorder *self = news->data;
    hub *served = self->host->hub;
    self->status = writer_status_of(self->writer);
    check_place(self);
    const char *failure = self->incomplete && !failure_of(self)
                              ? "the data directory is being written anew"
                              : failure_of(self);
    if (failure && !hub_failure(served)) {
        log_error("storage: %s; ticks are refused until the journal can be written", failure);
    } else if (!failure && hub_failure(served)) {
        log_warning("storage: the journal can be written again, and nothing is missing from it");
    }
    hub_set_failure(served, failure);
    /* After a failure senders are read again, so as to be told of it. */
    if (self->paused &&
        (failure || (self->status.queued < RESUME_BYTES && self->end <= self->bound))) {
        self->paused = false;
        server_resume(self->host);
    }
    answer_waiters(self);
}

static void on_timer(uv_timer_t *timer)
{
    recorder *self = timer->data;
    recorder_seal(self);
    check_place(self);
    if (++self->periods % PERIODS_PER_SYNC == 0 && self->status.synced < self->end)
        writer_sync(self->writer);
}

void recorder_set_bounds(recorder *self, size_t segment_size, uint64_t position)
{
    writer_set_segment_size(self->writer, segment_size);
    if (self->paused && position != self->bound)
        uv_async_send(&self->news);
    self->bound = position;
}

bool recorder_is_displaced(const recorder *self)
{
    return self->displaced;
}

void recorder_store_models(recorder *self)
{
    for (const hub_model *model = hub_models(self->host->hub); model; model = model->hh.next) {
        for (const hub_model *version = model; version; version = version->versions) {
            if (!version->source.parts[FILTERD_PART_YAML].data)
                continue;
            writer_add_model(self->writer, &version->source, version->info->hash);
            stored_models_extend(self->models, version->info->hash, self->end);
        }
    }
    store_versions(self);
}

bool recorder_restart(recorder *self, size_t segment_size, filterd_error *error)
{
    hub_flush(self->host->hub);
    writer *fresh =
        writer_start(self->models->dir, recorder_seal(self), segment_size, &self->news, error);
    if (!fresh)
        return false;
    writer_stop(self->writer);
    self->writer = fresh;
    self->status = writer_status_of(fresh);
    self->displaced = false;
    self->incomplete = true;
    recorder_store_models(self);
    return true;
}

void recorder_set_complete(recorder *self)
{
    self->incomplete = false;
    uv_async_send(&self->news);
}

void recorder_roll(recorder *self)
{
    writer_roll(self->writer);
}

writer_status recorder_status(const recorder *self)
{
    writer_status status = self->writer ? writer_status_of(self->writer) : self->status;
    status.failed |= self->out_of_memory || self->displaced;
    return status;
}

recorder *recorder_start(server *host, stored_models *models, uint64_t position,
                         size_t segment_size, filterd_error *error)
{
    recorder *self = memory_new(1, sizeof *self);
    *self = (recorder){.host = host,
                       .models = models,
                       .end = position,
                       .bound = UINT64_MAX,
                       .status.synced = position};
    /* The writer has no news before its first block. */
    self->writer = writer_start(models->dir, position, segment_size, &self->news, error);
    if (!self->writer) {
        free(self);
        return NULL;
    }
    filterd_error_set(&self->displacement, 0,
                      "the journal in %s was deleted or replaced under the daemon. Put it back, or "
                      "empty the directory to have the streams written anew",
                      models->dir);
    journal_encoder_begin(&self->encoder);
    uv_async_init(host->loop, &self->news, on_news);
    uv_timer_init(host->loop, &self->timer);
    self->news.data = self->timer.data = self;
    uv_timer_start(&self->timer, on_timer, PERIOD_MS, PERIOD_MS);
    hub_set_journal(host->hub, &(hub_journal){self, on_tick, on_change, on_model});
    return self;
}

void recorder_stop(recorder *self)
{
    hub_set_journal(self->host->hub, NULL);
    recorder_seal(self);
    check_place(self);
    self->status = writer_stop(self->writer);
    self->writer = NULL;
    if (failure_of(self))
        log_error("storage: %s; the ticks since the last sync are lost", failure_of(self));
    answer_waiters(self);
    uv_timer_stop(&self->timer);
    uv_close((uv_handle_t *)&self->news, NULL);
}

void recorder_free(recorder *self)
{
    filterd_bytes_free(&self->encoder.bytes);
    free(self);
}
