#include "daemon/storage/indexer.h"

#include "daemon/base/clock.h"
#include "daemon/base/log.h"

/* After each run it rests this many times as long as it worked. So it takes at most a twentieth of
 * a core, and under a flood it falls behind rather than slow the ticks. */
#define REST_RATIO 19
#define RETRY_AFTER (10 * DURATION_SECOND)
#define KEEP_SCRATCH (5 * DURATION_SECOND) /* with nothing to do */

static void work(uv_work_t *request)
{
    indexer *self = request->data;
    int64_t began = clock_read(CLOCK_THREAD_CPUTIME_ID);
    if (!self->scratch)
        self->scratch = journal_indexer_new();
    self->ok = journal_indexer_advance(self->scratch, self->dir, &self->position, self->limit,
                                       &self->error);
    self->cost = clock_read(CLOCK_THREAD_CPUTIME_ID) - began;
}

static void after_work(uv_work_t *request, int status)
{
    indexer *self = request->data;
    (void)status;
    self->working = false;
    self->indexed = self->position;
    self->rested = clock_steady() + (self->ok ? REST_RATIO * self->cost : RETRY_AFTER);
    if (!self->ok)
        log_limited("storage: no index for now, so `history` takes longer: %s",
                    self->error.message);
}

void indexer_consider(indexer *self, uint64_t oldest, uint64_t segment, uint64_t synced)
{
    if (self->working || clock_steady() < self->rested)
        return;
    self->indexed = self->stale || self->indexed < oldest ? oldest : self->indexed;
    self->stale = false;
    if (self->indexed < segment || self->indexed + JOURNAL_INDEX_RUN <= synced) {
        self->working = true;
        self->position = self->indexed;
        self->limit = synced;
        self->work.data = self;
        uv_queue_work(self->host->loop, &self->work, work, after_work);
    } else if (clock_steady() - self->rested > KEEP_SCRATCH) {
        indexer_release(self);
    }
}

void indexer_review(indexer *self)
{
    self->stale = true;
}

void indexer_release(indexer *self)
{
    journal_indexer_free(self->scratch);
    self->scratch = NULL;
}
