#include "daemon/storage/spans.h"

#include <utlist.h>

#include "daemon/base/clock.h"
#include "proto/journal/span.h"

/* The rest wait, since one for the alarms of an old journal has its own copy of the streams. */
#define MOST_RUNNING 3
#define LOOK_MS 2                     /* between looks at whether the writer has caught up */
#define SLICE (DURATION_SECOND / 100) /* then others get the pool's thread */

typedef struct span_job {
    span_set *owner;
    backend_span *span;
    uint64_t end;
    bool working;
    struct span_job *prev, *next;

    /* The worker's, while `working`. */
    uv_work_t work;
    journal_span *reading;
    journal_status status;
    filterd_error error;
} span_job;

static void work(uv_work_t *request)
{
    span_job *self = request->data;
    int64_t deadline = clock_steady() + SLICE;
    while (self->status == JOURNAL_OK && !self->span->cancelled && clock_steady() < deadline)
        self->status = journal_span_step(self->reading, &self->error);
    if (self->status != JOURNAL_OK || self->span->cancelled) {
        journal_span_free(self->reading); /* which takes long for many streams */
        self->reading = NULL;
    }
}

static void finish(span_job *self)
{
    DL_DELETE(self->owner->first, self);
    const char *cause = self->status == JOURNAL_END  ? NULL
                        : self->status != JOURNAL_OK ? self->error.message
                        : self->owner->stopping      ? "the daemon is stopping"
                                                     : "the reading was cancelled";
    journal_span_free(self->reading);
    self->span->done(self->span->listener.context, cause ? RPC_STORAGE : RPC_OK, cause);
    free(self);
}

static void proceed(span_set *all);

static void after_work(uv_work_t *request, int status)
{
    span_job *self = request->data;
    span_set *all = self->owner;
    (void)status;
    self->working = false;
    if (!self->reading)
        finish(self);
    proceed(all);
}

static void on_timer(uv_timer_t *timer)
{
    proceed(timer->data);
}

static void proceed(span_set *all)
{
    /* What a failing writer has not written is reported as missing. */
    writer_status journal = recorder_status(all->journal);
    uint64_t written = journal.failed ? UINT64_MAX : journal.end - journal.queued;
    size_t place = 0;
    for (span_job *at = all->first, *next; at; at = next) {
        next = at->next;
        bool may_run = place++ < MOST_RUNNING && at->end <= written;
        if (at->working)
            continue;
        if (all->stopping || (at->span->cancelled && !may_run)) {
            finish(at);
        } else if (may_run) {
            at->working = true;
            uv_queue_work(all->host->loop, &at->work, work, after_work);
        } else {
            uv_timer_start(&all->timer, on_timer, LOOK_MS, 0);
        }
    }
}

void spans_init(span_set *all, server *host, recorder *journal)
{
    *all = (span_set){.host = host, .journal = journal, .timer.data = all};
    uv_timer_init(host->loop, &all->timer);
}

void spans_begin(span_set *all, backend_span *span)
{
    hub_flush(all->host->hub);
    const hub_stream *live = hub_find(all->host->hub, span->pattern, strlen(span->pattern));
    span->seen = live ? live->named.seen : 0;
    span_job *self = memory_new(1, sizeof *self);
    *self = (span_job){all, span, recorder_seal(all->journal), .work.data = self};
    self->reading = journal_span_new(&(journal_span_options){all->host->config->data, span->pattern,
                                                             span->from, span->to, self->end,
                                                             span->listener, span->missing});
    DL_APPEND(all->first, self);
    proceed(all);
}

void spans_end_all(span_set *all)
{
    all->stopping = true;
    uv_timer_stop(&all->timer);
    proceed(all);
}

size_t spans_count(const span_set *all)
{
    size_t count;
    const span_job *at;
    DL_COUNT(all->first, at, count);
    return count;
}
