/* The loop saves a slice of the streams, a worker puts it into the database, and so on in turn.
 * Each stream is saved with the journal's position at that moment, which tells a replay where to
 * take it up. */
#include "daemon/storage/checkpoints.h"

#include "daemon/base/clock.h"
#include "daemon/base/log.h"
#include "daemon/storage/retention.h"

#define SLICE_BYTES (512 << 10) /* under a millisecond of the loop's time */

/* A restart repeats the work done since the last checkpoint, so one is due after this much CPU
 * time. Large ones are spaced further, to keep their own cost near a tenth. */
#define MOST_WORK DURATION_SECOND
#define WORK_PER_BYTE 12 /* nanoseconds for each byte of the last checkpoint */

#define RETRY_AFTER (10 * DURATION_SECOND)

struct checkpointer {
    server *host;
    recorder *journal;
    stored_models *models;
    checkpointer_status status;
    int64_t tried, tried_cpu; /* the steady clock and the process's CPU time at the last start */
    bool writing, requested, stopping;
    hub_walk walk; /* streams that it leaves out are in the journal from their start */

    /* The worker's, while it runs. */
    uv_work_t work;
    filterd_bytes slice;
    journal_checkpoint *draft;
    journal_summary summary;
    bool ok;
    filterd_error error;
};

static void finish(checkpointer *self)
{
    if (self->ok) {
        self->status.begin = self->summary.begin;
        self->status.size = self->summary.file_size;
        self->status.written++;
        self->status.missing = false;
    } else {
        self->status.failures++;
        log_limited("storage: no checkpoint, so the next start takes longer: %s",
                    self->error.message);
    }
    self->status.failing = !self->ok;
    self->writing = false;
    stream_walk_end(&self->walk.streams);
    journal_checkpoint_discard(self->draft);
    self->draft = NULL;
    filterd_bytes_free(&self->slice);
    filterd_bytes_free(&self->summary.models);
    if (self->requested)
        checkpointer_request(self);
}

static void commit(uv_work_t *work)
{
    checkpointer *self = work->data;
    self->ok = journal_checkpoint_commit(self->draft, &self->summary, &self->error);
    self->draft = NULL;
}

static void after_commit(uv_work_t *work, int status)
{
    (void)status;
    finish(work->data);
}

/* A checkpoint ahead of the journal would hold ticks that no replay could repeat. */
static void on_synced(void *context, rpc_code code, const char *cause, uint64_t cursor)
{
    checkpointer *self = context;
    if (code) {
        self->ok = filterd_fail(&self->error, 0, "%s", cause);
        finish(self);
        return;
    }
    /* The walk missed streams that were removed before it came to them, up to its very end. */
    self->summary.end = cursor;
    filterd_bytes_append(&self->summary.models, self->models->uses.data, self->models->uses.size);
    uv_queue_work(self->host->loop, &self->work, commit, after_commit);
}

static void put_slice(uv_work_t *work)
{
    checkpointer *self = work->data;
    if (!self->draft)
        self->draft =
            journal_checkpoint_begin(self->models->dir, self->summary.begin, &self->error);
    self->ok = self->draft && journal_checkpoint_add(self->draft, &self->slice, &self->error);
    self->slice.size = 0;
    if (self->slice.capacity > 4 * SLICE_BYTES) /* freeing it would hold up the loop */
        filterd_bytes_free(&self->slice);
}

static void after_slice(uv_work_t *work, int status);

typedef struct {
    hub_task task;
    checkpointer *owner;
    uint64_t position;
    int64_t now;
} saving;

/* Only now, since a switch of the stream, or its queue, must be in the journal before it. */
static void begin_saving(hub_task *task, hub_stream *stream)
{
    saving *self = (saving *)task;
    self->position = recorder_seal(self->owner->journal);
    bool behind = filterd_stream_model(stream->named.state) != stream->model->current->model;
    const filterd_stream *states[] = {stream->named.undo ? stream->named.undo->state : NULL,
                                      behind ? stream->named.state : NULL};
    for (size_t i = 0; i < COUNT_OF(states); i++)
        if (states[i])
            stored_models_extend(self->owner->models,
                                 filterd_model_describe(filterd_stream_model(states[i]))->hash,
                                 self->position);
}

static bool save(hub_task *task, named_stream *stream, filterd_engine *engine)
{
    (void)engine;
    const saving *self = (saving *)task;
    journal_slice_add(&self->owner->slice, stream, self->position, self->now);
    return true;
}

static void save_slice(checkpointer *self);

static void end_saving(hub_task *task, hub_stream *stream, bool worked)
{
    (void)worked;
    if (stream->queue)
        save_slice(((saving *)task)->owner);
}

/* Adds to the slice. The hub is flushed. */
static void save_slice(checkpointer *self)
{
    int64_t now = hub_running(self->host->hub);
    self->walk.switches_none = self->stopping; /* the journal would lack it */
    hub_stream *stream;
    while (self->slice.size < SLICE_BYTES && (stream = hub_walk_next(&self->walk))) {
        saving one = {{sizeof one, begin_saving, save, .end = end_saving, .only_reads = true},
                      self,
                      .now = now};
        if (!hub_run_task(self->host->hub, stream, &one.task))
            return;
    }
    uv_queue_work(self->host->loop, &self->work, put_slice, after_slice);
}

static void after_slice(uv_work_t *work, int status)
{
    checkpointer *self = work->data;
    (void)status;
    hub_flush(self->host->hub);
    if (!self->ok)
        finish(self);
    else if (self->walk.model)
        save_slice(self);
    else
        recorder_sync(self->journal, on_synced, self);
}

void checkpointer_request(checkpointer *self)
{
    self->requested = self->writing;
    hub_flush(self->host->hub);
    uint64_t position = recorder_seal(self->journal);
    if (self->writing || (position == self->status.begin && !self->status.missing) ||
        recorder_status(self->journal).failed)
        return;
    self->writing = true;
    self->slice = (filterd_bytes){0};
    self->summary = (journal_summary){.begin = position};
    self->tried = clock_steady();
    self->tried_cpu = clock_read(CLOCK_PROCESS_CPUTIME_ID);
    hub_walk_begin(self->host->hub, &self->walk);
    save_slice(self);
}

void checkpointer_stop(checkpointer *self)
{
    self->stopping = true;
    checkpointer_request(self);
}

static bool is_due(const checkpointer *self, uint64_t most_distance)
{
    const config *settings = self->host->config;
    int64_t waited = clock_steady() - self->tried;
    if (waited >= settings->checkpoint_every || waited >= settings->retain_age / RETENTION_STEPS)
        return true;
    if (!self->ok && waited < RETRY_AFTER)
        return false;
    if (self->status.missing ||
        recorder_status(self->journal).end - self->status.begin >= most_distance)
        return true;
    int64_t work = clock_read(CLOCK_PROCESS_CPUTIME_ID) - self->tried_cpu;
    return work >= MOST_WORK && (uint64_t)work >= WORK_PER_BYTE * self->status.size;
}

void checkpointer_consider(checkpointer *self, uint64_t most_distance)
{
    if (!self->writing && is_due(self, most_distance))
        checkpointer_request(self);
}

void checkpointer_note_missing(checkpointer *self)
{
    self->status.missing = true;
}

checkpointer *checkpointer_new(server *host, recorder *journal, stored_models *models,
                               const journal_summary *last)
{
    checkpointer *self = memory_new(1, sizeof *self);
    *self = (checkpointer){.host = host,
                           .journal = journal,
                           .models = models,
                           .status = {.begin = last->begin, .size = last->file_size},
                           .tried = clock_steady(),
                           .work.data = self,
                           .ok = true};
    return self;
}

checkpointer_status checkpointer_status_of(const checkpointer *self)
{
    checkpointer_status status = self->status;
    status.writing = self->writing;
    return status;
}
