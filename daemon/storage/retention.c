/* Keeps the data directory within retain_size and retain_age, and checks its older files. */
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/memory.h"
#include "daemon/base/clock.h"
#include "daemon/base/log.h"
#include "daemon/storage/internal.h"
#include "proto/journal/audit.h"

/* Besides after each checkpoint: files also grow old while nothing happens. */
#define TIDY_EVERY (10 * DURATION_SECOND)

typedef struct {
    storage *owner; /* the worker reads only what never changes */
    uv_work_t work;
    uint64_t until; /* of an audit */

    uint64_t oldest, disk_bytes, problems;
    bool ok;
    filterd_error error;
} chore;

typedef struct {
    uint64_t position, size;
    int64_t time; /* of its last change */
} stored_file;

typedef struct {
    journal_series series;
    stored_file *files;
    size_t count;
} shelf;

static bool read_shelf(chore *job, shelf *out)
{
    journal_listing listing = {0};
    if (!journal_list(job->owner->dir, out->series, &listing, &job->error))
        return false;
    out->files = memory_new(listing.count + 1, sizeof *out->files);
    for (size_t i = 0; i < listing.count; i++) {
        journal_path path = journal_series_path(job->owner->dir, out->series, listing.items[i]);
        struct stat status;
        if (stat(path.text, &status) != 0)
            continue;
        int64_t time = status.st_mtim.tv_sec * DURATION_SECOND + status.st_mtim.tv_nsec;
        out->files[out->count++] = (stored_file){listing.items[i], (uint64_t)status.st_size, time};
        job->disk_bytes += (uint64_t)status.st_size;
    }
    free(listing.items);
    return true;
}

static bool delete_file(chore *job, shelf *from, size_t index)
{
    stored_file *file = &from->files[index];
    journal_path path = journal_series_path(job->owner->dir, from->series, file->position);
    if (unlink(path.text) != 0)
        return journal_io_failed(&job->error, "delete", path.text);
    job->disk_bytes -= file->size;
    memmove(file, file + 1, (--from->count - index) * sizeof *file);
    /* In order on disk too, or a power cut could leave a hole among the segments. */
    return from->series != JOURNAL_SEGMENTS || journal_sync_parent(path.text, &job->error);
}

/* Older checkpoints only serve as places for a replay to start, and a few of those are enough. */
static bool thin_checkpoints(chore *job, shelf *checkpoints)
{
    const config *settings = job->owner->host->config;
    for (size_t i = 1; i + 2 < checkpoints->count;) {
        const stored_file *kept = &checkpoints->files[i - 1], *file = kept + 1;
        if (file->position - kept->position >= settings->retain_size / STORAGE_STEPS ||
            file->time - kept->time >= settings->retain_age / STORAGE_STEPS)
            i++;
        else if (!delete_file(job, checkpoints, i))
            return false;
    }
    return true;
}

/* For size, the journal is kept from the last checkpoint but one, which can stand in for a damaged
 * last. Age is a promise, so it spares only what the last needs. */
static bool oldest_may_go(const chore *job, const shelf *segments, const shelf *checkpoints)
{
    const config *settings = job->owner->host->config;
    if (segments->count < 2 || checkpoints->count == 0)
        return false;
    uint64_t end = segments->files[1].position;
    const stored_file *last = &checkpoints->files[checkpoints->count - 1];
    if (clock_wall() - segments->files[0].time > settings->retain_age)
        return end <= last->position;
    return job->disk_bytes > settings->retain_size && checkpoints->count > 1 &&
           end <= last[-1].position;
}

static bool drop_oldest(chore *job, shelf *segments, shelf *checkpoints)
{
    while (segments->count) {
        job->oldest = segments->files[0].position;
        bool stranded = checkpoints->count > 1 && checkpoints->files[0].position < job->oldest;
        if (!stranded && !oldest_may_go(job, segments, checkpoints))
            break;
        if (!delete_file(job, stranded ? checkpoints : segments, 0))
            return false;
    }
    return true;
}

static void prune(uv_work_t *work)
{
    chore *job = work->data;
    shelf segments = {.series = JOURNAL_SEGMENTS}, checkpoints = {.series = JOURNAL_CHECKPOINTS};
    job->ok = read_shelf(job, &checkpoints) && read_shelf(job, &segments) &&
              thin_checkpoints(job, &checkpoints) && drop_oldest(job, &segments, &checkpoints);
    free(segments.files);
    free(checkpoints.files);
}

static void log_problem(void *context, const char *message)
{
    (void)context;
    log_error("storage: %s", message);
}

static void audit(uv_work_t *work)
{
    chore *job = work->data;
    journal_audit check = {.dir = job->owner->dir,
                           .mode = JOURNAL_AUDIT_TIDY,
                           .until = job->until,
                           .cancel = &job->owner->stopping,
                           .report = log_problem};
    job->ok = journal_audit_run(&check, &job->error);
    job->problems = check.problems;
    if (check.problems)
        log_error("storage: streams are unharmed by that damage, but a replay stops where the "
                  "journal has any, until a start with --recover");
    if (job->ok && !job->owner->stopping)
        prune(work);
}

static void after_chore(uv_work_t *work, int status)
{
    chore *job = work->data;
    storage *self = job->owner;
    (void)status;
    self->damaged += job->problems;
    self->tidying = false;
    self->tidied = clock_steady();
    if (job->ok) {
        self->oldest = job->oldest;
        self->disk_bytes = job->disk_bytes;
        catalog_collect(self);
    } else {
        log_limited("storage: %s", job->error.message);
    }
    free(job);
    storage_release(self);
}

static void queue_chore(storage *self, uv_work_cb run)
{
    chore *job = memory_new(1, sizeof *job);
    job->owner = self;
    job->work.data = job;
    job->until = self->end;
    self->tidying = true;
    self->tidy_now = false;
    storage_hold(self);
    uv_queue_work(self->host->loop, &job->work, run, after_chore);
}

void retention_audit(storage *self)
{
    queue_chore(self, self->end ? audit : prune);
}

void retention_consider(storage *self)
{
    int64_t step = self->host->config->retain_age / STORAGE_STEPS;
    int64_t waited = clock_steady() - self->tidied;
    if (!self->tidying && (self->tidy_now || waited >= TIDY_EVERY || waited >= step))
        queue_chore(self, prune);
}
