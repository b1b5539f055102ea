/* The file is text: a line "filterd webhook FORMAT CHECKSUM", a line with the position, a line of
 * JSON for each alarm and, after a stop, a line "silent STREAM" for each that has that alarm on.
 * The checksum is the XXH3 of all after the first line. */
#include "daemon/outputs/webhook/store.h"

#include <errno.h>
#include <inttypes.h>
#include <xxhash.h>

#include "daemon/base/log.h"
#include "proto/journal/history.h"
#include "proto/text/file.h"

#define FORMAT 1
#define MAGIC "filterd webhook "
#define SILENT "silent "
#define HEAD_SIZE 40
#define COMPLETE JOURNAL_LATEST /* as the position: the daemon stopped, and no alarm came later */

#define POSITION_MS 1000  /* between saves while only the position moves */
#define LEAST_GAP_MS 20   /* between saves while the queue changes, and then */
#define BYTES_PER_MS 4096 /* more for a long one */

struct webhook_store {
    server *host;
    webhook_queue *queue;
    journal_path path;
    uint64_t saved_changes, saved_ticks, saved_at;

    /* Only the worker thread may touch these while `working`. */
    bool working, written;
    uv_work_t work;
    filterd_bytes text;
    filterd_error error;
};

static size_t format_head(char head[HEAD_SIZE], const void *rest, size_t size)
{
    return (size_t)snprintf(head, HEAD_SIZE, MAGIC "%d %016" PRIx64 "\n", FORMAT,
                            XXH3_64bits(rest, size));
}

/* Leaves the checksum to write_file. */
static void copy_queue(webhook_store *self, uint64_t position)
{
    char head[HEAD_SIZE];
    self->text.size = 0;
    self->text.failed = false;
    filterd_bytes_append(&self->text, head, format_head(head, "", 0));
    filterd_bytes_printf(&self->text, "%" PRIu64 "\n", position);
    for (const waiting_alarm *at = self->queue->list; at; at = at->next) {
        filterd_bytes_append(&self->text, at->body, at->size);
        filterd_bytes_append(&self->text, "\n", 1);
    }
    self->saved_changes = self->queue->changes;
    self->saved_ticks = self->host->stats.ticks;
}

static bool write_file(webhook_store *self, filterd_error *error)
{
    char head[HEAD_SIZE];
    size_t size = format_head(head, "", 0);
    if (self->text.failed)
        return filterd_fail(error, 0, "out of memory");
    format_head(head, self->text.data + size, self->text.size - size);
    memcpy(self->text.data, head, size);
    return filterd_file_write(self->path.text, self->text.data, self->text.size, error);
}

static void work(uv_work_t *request)
{
    webhook_store *self = request->data;
    self->written = write_file(self, &self->error);
}

static void after_work(uv_work_t *request, int status)
{
    (void)status;
    webhook_store *self = request->data;
    self->working = false;
    self->saved_at = uv_now(self->host->loop);
    if (!self->written) {
        log_limited("webhook: %s; trying again", self->error.message);
        self->saved_ticks = UINT64_MAX;
    }
}

/* The hub is flushed, so the queue has had every alarm up to the position, and no other. */
void webhook_store_turn(webhook_store *self)
{
    server *host = self->host;
    bool changed = self->queue->changes != self->saved_changes;
    if (self->working || (!changed && host->stats.ticks == self->saved_ticks) ||
        uv_now(host->loop) - self->saved_at <
            (changed ? LEAST_GAP_MS : POSITION_MS) + self->queue->bytes / BYTES_PER_MS)
        return;
    copy_queue(self, host->backend.cursor(&host->backend));
    self->working = true;
    self->work.data = self;
    uv_queue_work(host->loop, &self->work, work, after_work);
}

/* A checkpoint does not keep `silent`, which would be raised and posted again at each start. */
static void take_line(webhook_store *self, const char *line, size_t size)
{
    if (strncmp(line, SILENT, strlen(SILENT)) != 0) {
        webhook_queue_add(self->queue, line, size);
        return;
    }
    hub_stream *stream = hub_find(self->host->hub, line + strlen(SILENT), size - strlen(SILENT));
    if (stream && stream->model->info->spec->silent)
        hub_restored(stream, true);
}

static bool parse(webhook_store *self, const filterd_bytes *text, uint64_t *position,
                  filterd_error *error)
{
    const char *start = (const char *)text->data, *path = self->path.text;
    char head[HEAD_SIZE], *at;
    size_t size = format_head(head, "", 0);
    if (!strncmp(start, MAGIC, strlen(MAGIC)) && strtol(start + strlen(MAGIC), NULL, 10) > FORMAT)
        return filterd_fail(error, 0, "%s is in a later release's format", path);
    if (text->size > size)
        format_head(head, start + size, text->size - size);
    if (text->size <= size || memcmp(start, head, size) != 0) {
        /* Only waiting alarms are lost, so the daemon still starts. */
        log_error("webhook: %s is damaged; the alarms that waited there are lost", path);
        return true;
    }
    *position = strtoull(start + size, &at, 10);
    for (char *end; *at && (end = strchr(at + 1, '\n')); at = end)
        take_line(self, at + 1, (size_t)(end - at - 1));
    return true;
}

static void on_replayed(void *context, const char *name, const filterd_model *model,
                        const filterd_estimate *estimate)
{
    alarm_notice notice = {.stream = name,
                           .t = estimate->t,
                           .seq = estimate->seq,
                           .info = filterd_model_describe(model),
                           .estimate = estimate};
    for (uint64_t left = estimate->alarms_changed; left; left &= left - 1) {
        int alarm = __builtin_ctzll(left);
        notice.alarm = notice.info->spec->alarms.items[alarm].name.text;
        notice.on = estimate->alarms >> alarm & 1;
        webhook_queue_add_notice(context, &notice);
    }
}

static void replay(webhook_store *self, uint64_t position)
{
    filterd_error error;
    journal_history_options options = {
        .dir = self->host->config->data,
        .from = position,
        .listener = {.estimate = on_replayed, .context = self->queue}};
    journal_history *history = journal_history_open(&options, &error);
    journal_status status = history ? JOURNAL_OK : JOURNAL_FAILED;
    while (status == JOURNAL_OK)
        status = journal_history_step(history, &error);
    journal_history_close(history);
    if (status != JOURNAL_END)
        log_error("webhook: alarms from just before the last run ended may be lost: %s",
                  error.message);
}

static bool load(webhook_store *self, filterd_error *error)
{
    backend *journal = &self->host->backend;
    filterd_bytes text = {0};
    uint64_t position = COMPLETE;
    bool ok = filterd_file_read(self->path.text, SIZE_MAX / 2, &text, error)
                  ? parse(self, &text, &position, error)
                  : errno == ENOENT;
    filterd_bytes_free(&text);
    if (!ok)
        return false;
    if (position < journal->cursor(journal))
        replay(self, position);
    if (self->queue->list)
        log_info("webhook: %zu alarms from the last run wait", self->queue->shared.waiting);
    copy_queue(self, journal->cursor(journal));
    self->written = write_file(self, &self->error);
    after_work(&(uv_work_t){.data = self}, 0);
    return true;
}

webhook_store *webhook_store_open(server *host, webhook_queue *queue, filterd_error *error)
{
    webhook_store *self = memory_new(1, sizeof *self);
    *self = (webhook_store){
        .host = host, .queue = queue, .path = journal_path_of("%s/webhook", host->config->data)};
    if (load(self, error))
        return self;
    free(self);
    return NULL;
}

void webhook_store_close(webhook_store *self)
{
    copy_queue(self, COMPLETE);
    for (const hub_model *model = hub_models(self->host->hub); model; model = model->hh.next)
        for (const hub_stream *at = model->silent ? hub_first(model) : NULL; at; at = hub_next(at))
            if (at->silent)
                filterd_bytes_printf(&self->text, SILENT "%s\n", at->named.name);
    if (!write_file(self, &self->error))
        log_error("webhook: %s", self->error.message);
    filterd_bytes_free(&self->text);
    free(self);
}
