#include "daemon/storage/writer.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utlist.h>

#include "core/base/duration.h"
#include "core/base/memory.h"

#define RETRY_AFTER (DURATION_SECOND / 4) /* between attempts at a failed write */
/* Buffers are reused, since fresh pages cost as much as encoding into them. A rare large one, from
 * a model switch, is not worth keeping. */
#define MAX_SPARES 8
#define MAX_SPARE_SIZE (1 << 20)

typedef struct job {
    filterd_bytes block; /* empty for a model, and for `versions` */
    int64_t time;
    filterd_source source;
    char hash[FILTERD_HASH_SIZE];
    filterd_bytes versions;
    struct job *prev, *next;
} job;

struct writer {
    const char *dir;
    _Atomic size_t segment_size;
    uv_async_t *news;
    uv_thread_t thread;

    /* The thread's own. */
    int fd;
    uint64_t segment, written;
    bool unsynced, beyond_hope;

    /* Shared, under the lock. */
    uv_mutex_t lock;
    uv_cond_t wake;
    job *jobs;
    filterd_bytes spares[MAX_SPARES];
    size_t spare_count;
    uint64_t sync_wanted; /* position */
    bool roll_wanted, stopping;
    struct stat open_file; /* the last segment that was made */
    writer_status status;
};

static bool segment_failed(const writer *self, const char *verb, filterd_error *error)
{
    journal_path path = journal_series_path(self->dir, JOURNAL_SEGMENTS, self->segment);
    return journal_io_failed(error, verb, path.text);
}

bool writer_is_in_place(writer *self)
{
    uv_mutex_lock(&self->lock);
    journal_path path = journal_series_path(self->dir, JOURNAL_SEGMENTS, self->status.segment);
    dev_t device = self->open_file.st_dev;
    ino_t inode = self->open_file.st_ino;
    uv_mutex_unlock(&self->lock);
    struct stat named;
    return stat(path.text, &named) == 0 && named.st_dev == device && named.st_ino == inode;
}

/* Nothing may be written by name into a directory that is somebody else's by now. */
static bool check_place(writer *self, filterd_error *error)
{
    return writer_is_in_place(self) ||
           filterd_fail(error, 0, "the journal is no longer in %s", self->dir);
}

static bool sync_segment(writer *self, filterd_error *error)
{
    if (!self->unsynced)
        return true;
    if (fdatasync(self->fd) != 0) {
        self->beyond_hope = true;
        return segment_failed(self, "sync", error);
    }
    self->unsynced = false;
    /* Recovery needs only a lower bound, so this may lag, or fail, without harm. */
    if (writer_is_in_place(self))
        journal_synced_write(self->dir, self->written, false, NULL);
    return true;
}

static bool open_segment(writer *self, filterd_error *error)
{
    self->segment = self->written;
    journal_path path = journal_series_path(self->dir, JOURNAL_SEGMENTS, self->segment);
    int fd = open(path.text, O_WRONLY | O_CREAT | O_CLOEXEC, 0640);
    if (fd < 0)
        return segment_failed(self, "create", error);
    if (!journal_sync_parent(path.text, error)) {
        close(fd);
        return false;
    }
    self->fd = fd;
    uv_mutex_lock(&self->lock);
    self->status.segment = self->segment;
    fstat(fd, &self->open_file);
    uv_mutex_unlock(&self->lock);
    return true;
}

/* A segment is synced before the next exists, so that only the last can have a torn tail. */
static bool roll(writer *self, filterd_error *error)
{
    if (self->fd >= 0 && self->written == self->segment)
        return true;
    if (!sync_segment(self, error) || !check_place(self, error))
        return false;
    if (self->fd >= 0)
        close(self->fd);
    self->fd = -1;
    return open_segment(self, error);
}

static bool write_block(writer *self, job *next, filterd_error *error)
{
    if ((self->fd < 0 || self->written - self->segment >= self->segment_size) && !roll(self, error))
        return false;
    journal_block block = {.kind = JOURNAL_BLOCK_RECORDS,
                           .position = self->written,
                           .time = next->time,
                           .size = next->block.size - JOURNAL_HEADER_SIZE,
                           .payload = next->block.data + JOURNAL_HEADER_SIZE};
    journal_block_write_header(&block, next->block.data);
    if (!journal_write_at(self->fd, next->block.data, next->block.size,
                          self->written - self->segment))
        return segment_failed(self, "write", error);
    self->written += next->block.size;
    self->unsynced = true;
    return true;
}

static bool write_file(writer *self, const job *next, filterd_error *error)
{
    return check_place(self, error) &&
           (*next->hash ? journal_model_write(self->dir, &next->source, next->hash, error)
                        : journal_versions_write(self->dir, &next->versions, error));
}

static void retire(writer *self, job *done)
{
    DL_DELETE(self->jobs, done);
    self->status.queued -= done->block.size;
    self->status.models -= !done->block.size;
    if (done->block.data && done->block.capacity <= MAX_SPARE_SIZE &&
        self->spare_count < MAX_SPARES)
        self->spares[self->spare_count++] = done->block;
    else
        filterd_bytes_free(&done->block);
    filterd_source_free(&done->source);
    filterd_bytes_free(&done->versions);
    free(done);
}

/* Does the most urgent thing, with the lock released meanwhile. False if there was none. */
static bool work(writer *self)
{
    job *next = self->jobs;
    /* After a failed write, what was written before it is synced all the same. */
    bool sync = self->status.synced < self->sync_wanted && self->status.synced < self->written &&
                (self->written >= self->sync_wanted || self->status.failed);
    bool rolling = !sync && !next && self->roll_wanted;
    if (self->beyond_hope || (!sync && !next && !rolling))
        return false;

    uv_mutex_unlock(&self->lock);
    filterd_error cause;
    bool ok = sync               ? sync_segment(self, &cause)
              : rolling          ? roll(self, &cause)
              : next->block.size ? write_block(self, next, &cause)
                                 : write_file(self, next, &cause);
    uv_mutex_lock(&self->lock);

    writer_status *status = &self->status;
    bool changed = !ok || (status->failed && !sync);
    if (!self->unsynced && status->synced < self->written) {
        status->synced = self->written;
        status->syncs++;
        changed = true;
    }
    if (!ok)
        status->cause = cause;
    if (!ok || !sync)
        status->failed = !ok;
    if (ok && rolling)
        self->roll_wanted = false;
    if (ok && !sync && !rolling) {
        changed |= !next->block.size; /* `sync` waits for these files too */
        retire(self, next);
    }
    /* A long queue has paused the senders, who wait to hear that it is shorter. */
    if (changed || self->jobs)
        uv_async_send(self->news);
    return ok;
}

static void run(void *context)
{
    writer *self = context;
    uv_mutex_lock(&self->lock);
    for (;;) {
        bool last_try = self->stopping;
        if (work(self) || (self->stopping && !last_try))
            continue;
        if (self->stopping)
            break;
        if (self->status.failed)
            uv_cond_timedwait(&self->wake, &self->lock, RETRY_AFTER);
        else
            uv_cond_wait(&self->wake, &self->lock);
    }
    uv_mutex_unlock(&self->lock);
}

static void free_writer(writer *self)
{
    while (self->jobs)
        retire(self, self->jobs);
    for (size_t i = 0; i < self->spare_count; i++)
        filterd_bytes_free(&self->spares[i]);
    if (self->fd >= 0)
        close(self->fd);
    uv_cond_destroy(&self->wake);
    uv_mutex_destroy(&self->lock);
    free(self);
}

writer *writer_start(const char *dir, uint64_t position, size_t segment_size, uv_async_t *news,
                     filterd_error *error)
{
    writer *self = memory_new(1, sizeof *self);
    self->dir = dir;
    self->segment_size = segment_size;
    self->news = news;
    self->fd = -1;
    self->written = self->status.end = self->status.synced = position;
    uv_mutex_init(&self->lock);
    uv_cond_init(&self->wake);
    if (open_segment(self, error)) {
        int code = uv_thread_create(&self->thread, run, self);
        if (code == 0)
            return self;
        filterd_error_set(error, 0, "cannot start the journal's thread: %s", uv_strerror(code));
    }
    free_writer(self);
    return NULL;
}

static void signal_and_unlock(writer *self)
{
    uv_mutex_unlock(&self->lock);
    uv_cond_signal(&self->wake);
}

writer_status writer_stop(writer *self)
{
    uv_mutex_lock(&self->lock);
    self->stopping = true;
    self->sync_wanted = self->status.end;
    signal_and_unlock(self);
    uv_thread_join(&self->thread);
    writer_status status = self->status;
    if (writer_is_in_place(self))
        journal_synced_write(self->dir, status.synced, true, NULL);
    free_writer(self);
    return status;
}

void writer_add_block(writer *self, filterd_bytes *bytes)
{
    job *added = memory_new(1, sizeof *added);
    added->block = *bytes;
    added->time = journal_clock();
    uv_mutex_lock(&self->lock);
    DL_APPEND(self->jobs, added);
    self->status.end += bytes->size;
    self->status.queued += bytes->size;
    *bytes = self->spare_count ? self->spares[--self->spare_count] : (filterd_bytes){0};
    signal_and_unlock(self);
}

static void add_file(writer *self, job *added)
{
    uv_mutex_lock(&self->lock);
    DL_APPEND(self->jobs, added);
    self->status.models++;
    signal_and_unlock(self);
}

void writer_add_model(writer *self, const filterd_source *source, const char *hash)
{
    job *added = memory_new(1, sizeof *added);
    memcpy(added->hash, hash, sizeof added->hash);
    for (size_t part = 0; part < FILTERD_PARTS; part++) {
        const filterd_bytes *file = &source->parts[part];
        if (!file->data)
            continue;
        uint8_t *copy = memcpy(memory_new(file->size + 1, 1), file->data, file->size);
        added->source.parts[part] = (filterd_bytes){copy, file->size, file->size + 1, false};
    }
    add_file(self, added);
}

void writer_add_versions(writer *self, filterd_bytes list)
{
    job *added = memory_new(1, sizeof *added);
    added->versions = list;
    add_file(self, added);
}

void writer_sync(writer *self)
{
    uv_mutex_lock(&self->lock);
    self->sync_wanted = self->status.end;
    signal_and_unlock(self);
}

void writer_set_segment_size(writer *self, size_t size)
{
    self->segment_size = size;
}

void writer_roll(writer *self)
{
    uv_mutex_lock(&self->lock);
    self->roll_wanted = true;
    signal_and_unlock(self);
}

writer_status writer_status_of(writer *self)
{
    uv_mutex_lock(&self->lock);
    writer_status status = self->status;
    uv_mutex_unlock(&self->lock);
    return status;
}
