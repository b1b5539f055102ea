#include "daemon/storage/retention.h"

#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "daemon/base/clock.h"
#include "daemon/base/log.h"
#include "proto/journal/audit.h"

/* Besides after each checkpoint: files also grow old while nothing happens. */
#define PRUNE_EVERY (10 * DURATION_SECOND)

#define PRUNE_WHILE_FAILING (DURATION_SECOND / 4)

/* However full the disk: below it, checkpoints would never pause. */
#define SMALLEST_LIMIT (1 << 20)

struct retention {
    server *host;
    stored_models *models;
    retention_status status;
    int64_t pruned;      /* by the steady clock */
    uint64_t checkpoint; /* the newest when the work in hand began */
    bool failing;        /* writes were, then */
    bool warned;         /* of a small disk */
    atomic_bool stopping;

    /* The worker's, while it runs. */
    uv_work_t work;
    uint64_t until; /* of the audit */
    uint64_t oldest, problems, indexes_dropped;
    uint64_t disk_bytes, room;   /* of all files, and the most that the disk allows */
    uint64_t index_bytes, limit; /* of the index among them, and the most for the others */
    bool ok;
    filterd_error error;
};

typedef struct {
    uint64_t position, size;
    int64_t time; /* of its last change */
} stored_file;

typedef struct {
    journal_series series;
    stored_file *files;
    size_t count;
} file_list;

/* Half of the room that the directory has or could have. The rest is for the journal that grows
 * until the next checkpoint, for that checkpoint, and for the disk's other users. */
static void find_limits(retention *self, uint64_t held)
{
    struct statvfs disk;
    uint64_t wanted = self->host->config->retain_size;
    self->room = UINT64_MAX;
    if (statvfs(self->models->dir, &disk) == 0 && disk.f_blocks)
        self->room = (held + (uint64_t)disk.f_bavail * disk.f_frsize) / 2;
    self->room = self->room > SMALLEST_LIMIT ? self->room : SMALLEST_LIMIT;
    self->limit = self->room < wanted ? self->room : wanted;
}

static bool list_files(retention *self, file_list *out)
{
    journal_listing listing = {0};
    if (!journal_list(self->models->dir, out->series, &listing, &self->error))
        return false;
    out->files = memory_new(listing.count + 1, sizeof *out->files);
    for (size_t i = 0; i < listing.count; i++) {
        journal_path path = journal_series_path(self->models->dir, out->series, listing.items[i]);
        struct stat status;
        if (stat(path.text, &status) != 0)
            continue;
        int64_t time = status.st_mtim.tv_sec * DURATION_SECOND + status.st_mtim.tv_nsec;
        out->files[out->count++] = (stored_file){listing.items[i], (uint64_t)status.st_size, time};
        self->disk_bytes += (uint64_t)status.st_size;
        self->index_bytes += out->series == JOURNAL_INDEXES ? (uint64_t)status.st_size : 0;
    }
    free(listing.items);
    return true;
}

static bool delete_file(retention *self, file_list *from, size_t index)
{
    stored_file *file = &from->files[index];
    journal_path path = journal_series_path(self->models->dir, from->series, file->position);
    if (unlink(path.text) != 0)
        return journal_io_failed(&self->error, "delete", path.text);
    self->disk_bytes -= file->size;
    self->index_bytes -= from->series == JOURNAL_INDEXES ? file->size : 0;
    memmove(file, file + 1, (--from->count - index) * sizeof *file);
    /* In order on disk too, or a power cut could leave a hole among the segments. */
    return from->series != JOURNAL_SEGMENTS || journal_sync_parent(path.text, &self->error);
}

/* Older checkpoints only serve as places for a replay to start, and a few of those are enough. */
static bool thin_checkpoints(retention *self, file_list *checkpoints)
{
    const config *settings = self->host->config;
    for (size_t i = 1; i + 2 < checkpoints->count;) {
        const stored_file *kept = &checkpoints->files[i - 1], *file = kept + 1;
        if (file->position - kept->position >= self->limit / RETENTION_STEPS ||
            file->time - kept->time >= settings->retain_age / RETENTION_STEPS)
            i++;
        else if (!delete_file(self, checkpoints, i))
            return false;
    }
    return true;
}

/* For size, the journal is kept from the last checkpoint but one, which can stand in for a damaged
 * last. Age is a promise, and a full disk stops everything, so these spare only what the last
 * needs. */
static bool oldest_may_go(const retention *self, const file_list *segments,
                          const file_list *checkpoints)
{
    const config *settings = self->host->config;
    if (segments->count < 2 || checkpoints->count == 0)
        return false;
    uint64_t end = segments->files[1].position;
    const stored_file *last = &checkpoints->files[checkpoints->count - 1];
    if (clock_wall() - segments->files[0].time > settings->retain_age)
        return end <= last->position;
    if (self->disk_bytes - self->index_bytes <= self->limit && self->disk_bytes <= self->room)
        return false;
    if (self->limit < settings->retain_size && self->failing)
        return end <= last->position;
    return checkpoints->count > 1 && end <= last[-1].position;
}

static bool drop_oldest(retention *self, file_list *segments, file_list *checkpoints,
                        file_list *indexes)
{
    while (segments->count) {
        self->oldest = segments->files[0].position;
        while (indexes->count && indexes->files[0].position < self->oldest)
            if (!delete_file(self, indexes, 0))
                return false;
        bool stranded = checkpoints->count > 1 && checkpoints->files[0].position < self->oldest;
        if (!stranded && !oldest_may_go(self, segments, checkpoints))
            break;
        if (!delete_file(self, stranded ? checkpoints : segments, 0))
            return false;
    }
    return true;
}

/* The index can be made again, so it gives way on a full disk, and to journal that must stay. */
static bool drop_indexes(retention *self, file_list *indexes, bool all)
{
    for (; indexes->count && (all || self->disk_bytes > self->room); self->indexes_dropped++)
        if (!delete_file(self, indexes, 0))
            return false;
    return true;
}

static void prune(uv_work_t *work)
{
    retention *self = work->data;
    file_list segments = {.series = JOURNAL_SEGMENTS},
              checkpoints = {.series = JOURNAL_CHECKPOINTS}, indexes = {.series = JOURNAL_INDEXES};
    self->disk_bytes = self->index_bytes = 0;
    self->ok = list_files(self, &checkpoints) && list_files(self, &segments);
    list_files(self, &indexes); /* the indexer reports what is wrong with that folder */
    find_limits(self, self->disk_bytes);
    self->ok = self->ok && thin_checkpoints(self, &checkpoints) &&
               (!self->failing || drop_indexes(self, &indexes, true)) &&
               drop_oldest(self, &segments, &checkpoints, &indexes) &&
               drop_indexes(self, &indexes, false);
    free(indexes.files);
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
    retention *self = work->data;
    journal_audit check = {.dir = self->models->dir,
                           .mode = JOURNAL_AUDIT_TIDY,
                           .until = self->until,
                           .cancel = &self->stopping,
                           .report = log_problem};
    self->ok = journal_audit_run(&check, &self->error);
    self->problems = check.problems;
    if (check.problems)
        log_error("storage: streams are unharmed by that damage, but a replay stops where the "
                  "journal has any, until a start with --recover");
    if (self->ok && !self->stopping)
        prune(work);
}

static void after_work(uv_work_t *work, int status)
{
    retention *self = work->data;
    (void)status;
    self->status.damaged = self->problems;
    self->status.indexes_dropped = self->indexes_dropped;
    self->status.working = false;
    self->pruned = clock_steady();
    self->status.checkpoint = self->checkpoint;
    if (self->ok) {
        self->status.oldest = self->oldest;
        self->status.disk_bytes = self->disk_bytes;
        if (self->limit < self->host->config->retain_size && !self->warned)
            log_warning("storage: the disk of %s has no room for retain_size, so about %.0f MB of "
                        "journal are kept",
                        self->models->dir, (double)self->limit / (1 << 20));
        self->warned |= self->limit < self->host->config->retain_size;
        self->status.limit = self->limit;
        self->status.crowded = self->disk_bytes > self->room;
        stored_models_collect(self->models, self->oldest);
    } else {
        log_limited("storage: %s", self->error.message);
    }
}

retention *retention_start(server *host, stored_models *models, uint64_t position,
                           uint64_t checkpoint)
{
    retention *self = memory_new(1, sizeof *self);
    self->host = host;
    self->models = models;
    self->until = position;
    self->status.checkpoint = self->checkpoint = checkpoint;
    find_limits(self, 0);
    self->status.limit = self->limit;
    self->work.data = self;
    self->status.working = true;
    uv_queue_work(host->loop, &self->work, position ? audit : prune, after_work);
    return self;
}

void retention_stop(retention *self)
{
    self->stopping = true;
}

void retention_consider(retention *self, uint64_t checkpoint, bool failing)
{
    int64_t waited = clock_steady() - self->pruned;
    if (self->status.working ||
        (checkpoint == self->checkpoint && waited < (failing ? PRUNE_WHILE_FAILING : PRUNE_EVERY) &&
         waited < self->host->config->retain_age / RETENTION_STEPS))
        return;
    self->checkpoint = checkpoint;
    self->failing = failing;
    self->status.working = true;
    uv_queue_work(self->host->loop, &self->work, prune, after_work);
}

retention_status retention_status_of(const retention *self)
{
    return self->status;
}
