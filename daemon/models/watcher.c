#include "daemon/models/watcher.h"

#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/base/log.h"
#include "daemon/models/scan.h"

typedef struct waiter {
    watcher_done *done;
    void *context;
    struct waiter *prev, *next;
} waiter;

struct watcher {
    server *host;
    uv_timer_t timer;
    waiter *waiting; /* for a scan that has yet to begin */
    bool scanning, stopping;
    filterd_error failure; /* what the server's models_failure points into */

    /* During a scan, only the worker thread may touch these. */
    uv_work_t work;
    scan_entry *entries;
    waiter *served;
    bool now, listed;
    filterd_error error;
};

/* Hands the entry's model to the back end. A NULL entry withdraws one whose file has gone. */
static void offer(watcher *self, const char *name, scan_entry *entry)
{
    backend *store = &self->host->backend;
    if (store->remote) /* the version in force changes later, if at all */
        hub_set_error(self->host->hub, name, NULL);
    store->offer(store, name, entry ? entry->model : NULL, entry ? &entry->source : NULL);
    if (entry)
        entry->model = NULL;
}

static void report(watcher *self, scan_entry *entry, const hub_model *before)
{
    if (!before || !before->error || strcmp(before->error, entry->error) != 0) {
        self->host->stats.reload_errors++;
        if (before && before->serving)
            log_error("model %s: %s; still serving %s", entry->name, entry->error,
                      before->info->hash);
        else
            log_error("model %s: %s", entry->name, entry->error);
        hub_set_error(self->host->hub, entry->name, entry->error);
    }
    free(entry->error);
    entry->error = NULL;
}

static void retire(watcher *self, const hub_model *model)
{
    if (model && (model->serving || model->error))
        offer(self, model->name, NULL);
}

static void apply(watcher *self)
{
    for (scan_entry *entry = self->entries, *next; entry; entry = next) {
        next = entry->hh.next;
        hub_model *model = hub_find_model(self->host->hub, entry->name, strlen(entry->name));
        if (entry->model) {
            offer(self, entry->name, entry);
        } else if (entry->error) {
            report(self, entry, model);
        } else if (entry->absent >= (self->now ? 1 : SCAN_SETTLE_ABSENT)) {
            retire(self, model);
            scan_forget(&self->entries, entry);
        }
    }
}

static void answer(waiter *list, const char *cause)
{
    for (waiter *next; list; list = next) {
        next = list->next;
        if (list->done)
            list->done(list->context, cause);
        free(list);
    }
}

static void free_watcher(void *state)
{
    watcher *self = state;
    while (self->entries)
        scan_forget(&self->entries, self->entries);
    free(self);
}

static void finish(watcher *self)
{
    answer(self->served, "the daemon is stopping");
    answer(self->waiting, "the daemon is stopping");
}

static void scan(uv_work_t *work)
{
    watcher *self = work->data;
    self->listed =
        scan_directory(self->host->config->models, self->now, &self->entries, &self->error);
}

static void begin_scan(watcher *self);

static void on_scanned(uv_work_t *work, int status)
{
    (void)status;
    watcher *self = work->data;
    self->scanning = false;
    if (self->stopping) {
        finish(self);
        return;
    }
    if (self->listed)
        apply(self);
    else if (!self->host->models_failure)
        log_error("%s; the models in force go on", self->error.message);
    self->failure = self->error;
    self->host->models_failure = self->listed ? NULL : self->failure.message;
    answer(self->served, self->listed ? NULL : self->error.message);
    self->served = NULL;
    if (self->waiting)
        begin_scan(self);
}

static void begin_scan(watcher *self)
{
    if (self->scanning)
        return;
    self->scanning = true;
    self->served = self->waiting;
    self->waiting = NULL;
    self->now = self->served != NULL;
    uv_timer_again(&self->timer);
    uv_queue_work(self->host->loop, &self->work, scan, on_scanned);
}

static void on_timer(uv_timer_t *timer)
{
    begin_scan(timer->data);
}

void watcher_reload(watcher *self, watcher_done *done, void *context)
{
    waiter *added = memory_new(1, sizeof *added);
    *added = (waiter){.done = done, .context = context};
    DL_APPEND(self->waiting, added);
    begin_scan(self);
}

/* The data directory may have brought back models whose files have gone since. */
static void retire_unlisted(watcher *self)
{
    for (hub_model *model = hub_models(self->host->hub); model; model = model->hh.next) {
        scan_entry *entry;
        HASH_FIND_STR(self->entries, model->name, entry);
        if (!entry)
            retire(self, model);
    }
}

static bool start(server *host, void **state, filterd_error *error)
{
    watcher *self = *state = memory_new(1, sizeof *self);
    self->host = host;
    if (!scan_directory(host->config->models, true, &self->entries, error))
        return false;
    if (!self->entries)
        log_warning("%s has no NAME.yaml yet; models are loaded as they appear",
                    host->config->models);
    apply(self);
    if (!host->backend.remote)
        retire_unlisted(self);

    uv_timer_init(host->loop, &self->timer);
    self->timer.data = self->work.data = self;
    uv_timer_start(&self->timer, on_timer, SCAN_MS, SCAN_MS);
    host->watcher = self;
    return true;
}

static void stop(void *state)
{
    watcher *self = state;
    self->stopping = true;
    self->host->watcher = NULL;
    self->host->models_failure = NULL;
    uv_timer_stop(&self->timer);
    if (!self->scanning)
        finish(self);
}

const server_service watcher_service = {.start = start, .stop = stop, .free = free_watcher};
