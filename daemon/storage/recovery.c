#include "daemon/storage/recovery.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/base/clock.h"
#include "daemon/base/log.h"
#include "proto/journal/audit.h"
#include "proto/journal/history.h"

typedef struct {
    server *host;
    const char *dir;
    stored_models *models;
    recovery_result *result;
    filterd_bytes used;     /* hashes of the models that the replay loaded */
    filterd_bytes versions; /* in force */
    stream_replay *replay;
} recovery;

static void on_notice(void *context, const char *message)
{
    (void)context;
    log_error("storage: %s", message);
}

static void on_model(void *context, const char *hash)
{
    filterd_bytes_append(&((recovery *)context)->used, hash, FILTERD_HASH_SIZE);
}

/* A stored model that is damaged can be made anew if it is still in the model directory. */
static void store_present_models(const recovery *self)
{
    const char *models = self->host->config->models;
    DIR *folder = opendir(models);
    if (!folder)
        return;
    for (const struct dirent *file; (file = readdir(folder));) {
        const char *suffix = strrchr(file->d_name, '.');
        journal_path path = journal_path_of("%s/%s", models, file->d_name);
        filterd_source source;
        filterd_error error;
        if (!suffix || strcmp(suffix, filterd_part_suffix(FILTERD_PART_YAML)) != 0 ||
            !filterd_source_read(path.text, &source, &error))
            continue;
        char hash[FILTERD_HASH_SIZE];
        filterd_source_hash(&source, hash);
        if (!journal_model_write(self->dir, &source, hash, &error))
            log_error("storage: %s", error.message);
        filterd_source_free(&source);
    }
    closedir(folder);
}

static bool repair(recovery *self, filterd_error *error)
{
    journal_audit audit = {.dir = self->dir, .mode = JOURNAL_AUDIT_REPAIR, .report = on_notice};
    if (!journal_audit_run(&audit, error))
        return false;
    if (audit.problems == 0)
        log_info("storage: --recover found nothing damaged in %s", self->dir);
    store_present_models(self);
    return true;
}

/* Where the last segment's blocks end, if its file ends before `position` does. */
static uint64_t true_end(const journal_reader *ended)
{
    journal_reader reader = journal_reader_open(ended->dir, ended->segment, ended->synced);
    journal_block block;
    filterd_error error;
    journal_status status = JOURNAL_OK;
    while (status == JOURNAL_OK && reader.position < ended->position)
        status = journal_reader_next(&reader, &block, &error);
    uint64_t end = status == JOURNAL_END ? reader.position : ended->position;
    journal_reader_close(&reader);
    return end;
}

/* Cuts a torn tail, and syncs the rest, which a killed process may have left in memory only. */
static bool trim_segment(const journal_reader *reader, uint64_t *end, filterd_error *error)
{
    journal_path path = journal_series_path(reader->dir, JOURNAL_SEGMENTS, reader->segment);
    struct stat status;
    int fd = open(path.text, O_WRONLY | O_CLOEXEC);
    bool ok = fd >= 0 && fstat(fd, &status) == 0;
    if (ok) {
        uint64_t file_end = reader->segment + (uint64_t)status.st_size;
        if (file_end < *end)
            *end = true_end(reader);
        if (file_end > *end) {
            log_warning("storage: cut a torn tail of %" PRIu64 " bytes from %s", file_end - *end,
                        path.text);
            ok = ftruncate(fd, (off_t)(*end - reader->segment)) == 0;
        }
    }
    ok = (ok && fdatasync(fd) == 0) || journal_io_failed(error, "write", path.text);
    if (fd >= 0)
        close(fd);
    return ok;
}

/* Positions up to the synced one were given out as cursors, so they are never used again. */
static bool settle_tail(recovery *self, const journal_reader *reader, filterd_error *error)
{
    uint64_t end = reader->position;
    if (reader->fd >= 0 && !trim_segment(reader, &end, error))
        return false;
    self->result->end = reader->synced > reader->position ? reader->synced : reader->position;
    if (end < self->result->end) {
        self->result->cut_short = true;
        log_error("storage: %s/journal was cut short: it ends at position %" PRIu64
                  ", but was synced up to %" PRIu64 "; %s",
                  self->dir, end, self->result->end,
                  self->result->end <= self->result->checkpoint.begin
                      ? "a checkpoint has the effect of those ticks, so only replays miss them"
                      : "streams go on without those ticks");
        if (!journal_write_gap(self->dir, end, self->result->end, error))
            return false;
    }
    return journal_synced_write(self->dir, self->result->end, true, error);
}

/* A new reference. The stream may have yet to switch, so its own version is the last resort. */
static const filterd_model *version_in_force(const recovery *self, const char *name,
                                             const named_stream *stream)
{
    const char *hash = journal_versions_find(&self->versions, name);
    const filterd_model *model = NULL;
    filterd_error error;
    if (hash && !stream_replay_find_model(self->replay, hash, &model, &error))
        log_error("storage: %s", error.message);
    return model ? model : filterd_model_retain(filterd_stream_model(stream->state));
}

static hub_model *install_model(const recovery *self, const named_stream *stream,
                                filterd_error *error)
{
    char name[JOURNAL_MAX_NAME + 1];
    size_t size = strcspn(stream->name, ".");
    hub_model *known = hub_find_model(self->host->hub, stream->name, size);
    if (known)
        return known;
    *(char *)mempcpy(name, stream->name, size) = 0;
    const filterd_model *model = version_in_force(self, name, stream);
    filterd_source source;
    if (journal_model_read(self->dir, filterd_model_describe(model)->hash, &source, error) !=
        JOURNAL_OK) {
        filterd_model_release(model);
        return NULL;
    }
    return hub_install(self->host->hub, name, model, &source);
}

/* Moves a replayed stream's contents into the hub. */
static bool adopt(const recovery *self, named_stream *replayed, filterd_error *error)
{
    hub_model *model = install_model(self, replayed, error);
    if (!model)
        return false;
    hub_stream *stream = hub_add(self->host->hub, model, replayed->name, replayed->name_size);
    if (!stream)
        return filterd_fail(error, 0, "out of memory");
    named_stream_swap(&stream->named, replayed);
    /* Freed at once, so that the next stream gets its memory. */
    filterd_stream_free(replayed->state);
    replayed->state = NULL;
    hub_restored(stream, false);
    return true;
}

static void list_stored_model(void *models, const char *hash)
{
    stored_models_add(models, hash, true);
}

static void list_models(recovery *self, const journal_summary *checkpoint)
{
    filterd_bytes_append(&self->models->uses, checkpoint->models.data, checkpoint->models.size);
    for (size_t at = 0; at < self->used.size; at += FILTERD_HASH_SIZE)
        stored_models_add(self->models, (const char *)self->used.data + at, false);
    journal_each_model(self->dir, list_stored_model, self->models);
    stored_models_refresh(self->models, self->host->hub, self->result->end);
}

static bool replay(recovery *self, journal_history *history, filterd_error *error)
{
    self->replay = history->replay;
    journal_status status = journal_versions_read(self->dir, &self->versions, error);
    while (status == JOURNAL_OK)
        status = journal_history_step(history, error);
    self->result->checkpoint = history->checkpoint;
    self->result->checkpoint.models = (filterd_bytes){0};
    if (status != JOURNAL_END || !settle_tail(self, &history->reader, error))
        return false;
    for (named_stream *at = stream_replay_streams(history->replay); at; at = at->next)
        if (!adopt(self, at, error))
            return false;
    list_models(self, &history->checkpoint);
    return true;
}

static void ignore_problem(void *context, const char *message)
{
    (void)context;
    (void)message;
}

/* Says what to do, where --recover would help. */
static void advise(const recovery *self, filterd_error *error)
{
    journal_audit audit = {.dir = self->dir, .report = ignore_problem};
    filterd_error ignored;
    if (journal_audit_run(&audit, &ignored) && audit.problems)
        filterd_error_set(error, 0,
                          "%s. Restore the file from a backup, or start once with --recover to go "
                          "on without what it held",
                          error->message);
}

bool recovery_run(server *host, stored_models *models, recovery_result *out, filterd_error *error)
{
    int64_t began = clock_steady();
    recovery run = {.host = host, .dir = models->dir, .models = models, .result = out};
    bool recover = host->config->recover;
    if (recover && !repair(&run, error))
        return false;
    journal_history_options options = {.dir = run.dir,
                                       .from = JOURNAL_LATEST,
                                       .listener = {.context = &run},
                                       .notice = on_notice,
                                       .uses_model = on_model};
    journal_history *history = journal_history_open(&options, error);
    bool ok = history && replay(&run, history, error);
    journal_history_close(history);
    filterd_bytes_free(&run.used);
    filterd_bytes_free(&run.versions);
    if (!ok) {
        if (!recover)
            advise(&run, error);
        return false;
    }
    out->seconds = (double)(clock_steady() - began) / DURATION_SECOND;
    log_info("storage: %zu streams are back from %s in %.2f s, with %" PRIu64
             " bytes of journal replayed",
             host->stats.streams, run.dir, out->seconds, out->end - out->checkpoint.begin);
    return true;
}
