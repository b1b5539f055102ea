/* Writes a checkpoint while ticks go on. The loop saves a slice of the streams, a worker puts it
 * into the database, and so on in turn. Each stream is saved with the journal's position at that
 * moment, which tells a replay where to take it up. */
#include <stdlib.h>

#include "core/base/memory.h"
#include "daemon/base/clock.h"
#include "daemon/base/log.h"
#include "daemon/storage/internal.h"

#define SLICE_BYTES (512 << 10) /* under a millisecond of the loop's time */

/* A restart repeats the work done since the last checkpoint, so one is due after this much CPU
 * time. Large ones are spaced further, to keep their own cost near a tenth. */
#define MOST_WORK DURATION_SECOND
#define WORK_PER_BYTE 12 /* nanoseconds for each byte of the last checkpoint */

#define RETRY_AFTER (10 * DURATION_SECOND)

typedef struct storage_snapshot {
    storage *owner;
    uv_work_t work;
    hub_walk walk; /* streams that it leaves out are in the journal from their start */

    /* The worker's, while it runs. */
    filterd_bytes slice;
    journal_checkpoint *draft;
    journal_summary summary;
    bool ok;
    filterd_error error;
} storage_snapshot;

static void finish(storage_snapshot *run)
{
    storage *self = run->owner;
    if (run->ok) {
        self->checkpoint_begin = run->summary.begin;
        self->checkpoint_size = run->summary.file_size;
        self->checkpoints++;
        self->tidy_now = true;
    } else {
        self->checkpoint_failures++;
        log_limited("storage: no checkpoint, so the next start takes longer: %s",
                    run->error.message);
    }
    self->checkpoint_failed = !run->ok;
    self->snapshot = NULL;
    stream_walk_end(&run->walk.streams);
    journal_checkpoint_discard(run->draft);
    filterd_bytes_free(&run->slice);
    filterd_bytes_free(&run->summary.models);
    free(run);
    if (self->stopping)
        snapshot_consider(self);
    storage_release(self);
}

static void commit(uv_work_t *work)
{
    storage_snapshot *run = work->data;
    run->ok = journal_checkpoint_commit(run->draft, &run->summary, &run->error);
    run->draft = NULL;
}

static void after_commit(uv_work_t *work, int status)
{
    (void)status;
    finish(work->data);
}

/* A checkpoint ahead of the journal would hold ticks that no replay could repeat. */
static void on_synced(void *context, rpc_code code, const char *cause, uint64_t cursor)
{
    storage_snapshot *run = context;
    storage *self = run->owner;
    (void)cursor;
    if (code != RPC_OK) {
        run->ok = filterd_fail(&run->error, 0, "%s", cause);
        finish(run);
        return;
    }
    filterd_bytes_append(&run->summary.models, self->models.data, self->models.size);
    uv_queue_work(self->host->loop, &run->work, commit, after_commit);
}

static void put_slice(uv_work_t *work)
{
    storage_snapshot *run = work->data;
    if (!run->draft)
        run->draft = journal_checkpoint_begin(run->owner->dir, run->summary.begin, &run->error);
    run->ok = run->draft && journal_checkpoint_add(run->draft, &run->slice, &run->error);
}

static void after_slice(uv_work_t *work, int status);

/* The hub is flushed. */
static void save_slice(storage_snapshot *run)
{
    run->summary.end = storage_seal(run->owner);
    const hub_stream *stream;
    for (run->slice.size = 0;
         run->slice.size < SLICE_BYTES && (stream = hub_walk_next(&run->walk));)
        journal_slice_add(&run->slice, &stream->named, run->summary.end);
    uv_queue_work(run->owner->host->loop, &run->work, put_slice, after_slice);
}

static void after_slice(uv_work_t *work, int status)
{
    storage_snapshot *run = work->data;
    (void)status;
    hub_flush(run->owner->host->hub);
    if (!run->ok) {
        finish(run);
    } else if (run->walk.model) {
        save_slice(run);
    } else {
        /* The walk missed streams that were removed before it came, up to this very moment. */
        run->summary.end = storage_seal(run->owner);
        storage_sync(run->owner, on_synced, run);
    }
}

static bool is_due(const storage *self)
{
    const config *settings = self->host->config;
    uint64_t distance = self->end - self->checkpoint_begin;
    int64_t waited = clock_steady() - self->checkpoint_tried;
    if (self->snapshot || self->status.failed || self->out_of_memory || distance == 0)
        return false;
    if (self->checkpoint_now || self->stopping)
        return self->checkpoint_now;
    if (waited >= settings->checkpoint_every || waited >= settings->retain_age / STORAGE_STEPS)
        return true;
    if (self->checkpoint_failed && waited < RETRY_AFTER)
        return false;
    /* Retention can delete no journal past the last checkpoint but one. */
    if (distance >= settings->retain_size / 4)
        return true;
    int64_t work = clock_read(CLOCK_PROCESS_CPUTIME_ID) - self->checkpoint_cpu;
    return work >= MOST_WORK && (uint64_t)work >= WORK_PER_BYTE * self->checkpoint_size;
}

void snapshot_consider(storage *self)
{
    if (!is_due(self))
        return;
    hub_flush(self->host->hub);
    storage_snapshot *run = memory_new(1, sizeof *run);
    run->owner = self;
    run->work.data = run;
    run->summary.begin = storage_seal(self);
    self->snapshot = run;
    self->checkpoint_now = false;
    self->checkpoint_tried = clock_steady();
    self->checkpoint_cpu = clock_read(CLOCK_PROCESS_CPUTIME_ID);
    storage_hold(self);
    hub_walk_begin(self->host->hub, &run->walk);
    save_slice(run);
}
