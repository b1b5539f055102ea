#include "daemon/cluster/gateway/catalog.h"

#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/base/log.h"
#include "daemon/cluster/gateway/model_log.h"
#include "daemon/cluster/gateway/router.h"

#define UPDATE_MS 1000 /* between updates */
#define REFETCH_MS 1000
#define UNUSED_MS 60000 /* after which a version leaves the cache; a hub that uses it keeps it */

/* What is known of one name. */
typedef struct {
    wire_model latest, served;     /* the latter, by the daemon's own hub */
    char local[FILTERD_HASH_SIZE]; /* of this directory's files */
    filterd_bytes history;         /* the hashes that it has had */
    uint64_t missing;              /* a revision that the log has to be checked for; or 0 */
    UT_hash_handle hh;
} entry;

/* One version, loaded or being fetched. */
typedef struct {
    catalog_version loaded;
    filterd_bytes files; /* should JetStream lose them */
    char hash[FILTERD_HASH_SIZE];
    uint64_t used, failed; /* when it last was; the latter is 0 if no fetch has */
    struct fetch *fetching;
    UT_hash_handle hh;
} cached;

typedef struct fetch {
    jetstream_task task;
    wire_model wanted;
    filterd_bytes files;
    const filterd_model *model;
} fetch;

typedef struct offer {
    wire_model change;
    bool is_change;      /* or else only the files are stored */
    filterd_bytes files; /* empty if this daemon lacks them */
    struct offer *prev, *next;
} offer;

/* An update: a task that records the offers, and then reads all daemons' changes. */
typedef struct {
    jetstream_task task;
    offer *offers; /* those not yet recorded */
    uint64_t after;
    filterd_bytes changes;
} update;

typedef struct waiter {
    backend_synced *done;
    void *context;
    uint64_t update; /* the first that began after it came */
    struct waiter *prev, *next;
} waiter;

struct catalog {
    cluster *node;
    entry *entries;
    cached *cache;
    offer *offers;
    waiter *waiters;
    update *updating;
    uint64_t read, updates, next_update;
    uint64_t losses; /* the node's, when they were last dealt with */
    bool started;
};

static entry *entry_of(catalog *self, const char *name)
{
    entry *found;
    HASH_FIND_STR(self->entries, name, found);
    if (!found) {
        found = memory_new(1, sizeof *found);
        snprintf(found->latest.name, sizeof found->latest.name, "%s", name);
        HASH_ADD_STR(self->entries, latest.name, found);
    }
    return found;
}

static cached *cached_of(catalog *self, const char *hash)
{
    cached *found;
    HASH_FIND_STR(self->cache, hash, found);
    if (!found) {
        found = memory_new(1, sizeof *found);
        memcpy(found->hash, hash, sizeof found->hash);
        HASH_ADD_STR(self->cache, hash, found);
    }
    found->used = cluster_now(self->node);
    return found;
}

/* Takes over the reference and the files. */
static void keep(cached *slot, const filterd_model *model, filterd_bytes files)
{
    if (slot->loaded.model) {
        filterd_model_release(model);
        filterd_bytes_free(&files);
    } else {
        slot->loaded = (catalog_version){model, rpc_template_new(model)};
        slot->files = files;
    }
}

static void evict(catalog *self, cached *slot)
{
    HASH_DELETE(hh, self->cache, slot);
    if (slot->fetching)
        slot->fetching->task.owner = NULL;
    if (slot->loaded.model) {
        rpc_template_free(slot->loaded.form);
        filterd_model_release(slot->loaded.model);
    }
    filterd_bytes_free(&slot->files);
    free(slot);
}

static bool run_fetch(jetstream_task *task)
{
    fetch *self = (fetch *)task;
    self->model = model_log_fetch(&task->store, &self->wanted, &self->files, &task->error);
    return self->model != NULL;
}

static void serve(catalog *self, entry *model);

static void on_fetched(jetstream_task *task)
{
    fetch *job = (fetch *)task;
    catalog *self = task->owner;
    if (self) {
        cached *slot = cached_of(self, job->wanted.hash);
        slot->fetching = NULL;
        if (job->model) {
            keep(slot, filterd_model_retain(job->model), job->files);
            job->files = (filterd_bytes){0};
            serve(self, entry_of(self, job->wanted.name));
        } else {
            slot->failed = slot->used + 1;
            log_limited("model %s: cannot load the cluster's version %s: %s", job->wanted.name,
                        job->wanted.hash, task->error.message);
        }
    }
    if (job->model)
        filterd_model_release(job->model);
    filterd_bytes_free(&job->files);
    free(job);
}

static const catalog_version *version_of(catalog *self, const wire_model *wanted)
{
    cached *slot = cached_of(self, wanted->hash);
    if (slot->loaded.model)
        return &slot->loaded;
    if (slot->fetching || (slot->failed && slot->used < slot->failed + REFETCH_MS))
        return NULL;
    fetch *job = slot->fetching = memory_new(1, sizeof *job);
    *job =
        (fetch){.task = {.owner = self, .run = run_fetch, .done = on_fetched}, .wanted = *wanted};
    if (self->started) {
        jetstream_start_task(&self->node->store, self->node->client, &job->task);
    } else {
        jetstream_run_task(&self->node->store, self->node->client, &job->task);
        on_fetched(&job->task);
    }
    return NULL;
}

static void install(catalog *self, const entry *model, const filterd_model *version)
{
    server *host = self->node->host;
    const wire_model *now = &model->latest;
    if (model->served.serving && !strcmp(model->served.hash, now->hash))
        return;
    hub_install(host->hub, now->name, filterd_model_retain(version), &(filterd_source){0});
    host->stats.reloads += self->started;
    log_info("model %s: serving %s", now->name, now->hash);
    if (filterd_model_describe(version)->warning)
        log_warning("model %s: %s", now->name, filterd_model_describe(version)->warning);
    if (*model->local && strcmp(model->local, now->hash) != 0)
        log_info("model %s: that is another daemon's; the files here are %s", now->name,
                 model->local);
}

/* Brings the server's hub and every partition up to the latest change, once its files are here. */
static void serve(catalog *self, entry *model)
{
    if (model->served.revision == model->latest.revision)
        return;
    hub *front = self->node->host->hub;
    if (model->latest.serving) {
        const catalog_version *version = version_of(self, &model->latest);
        if (!version)
            return;
        install(self, model, version->model);
    } else if (model->served.serving) {
        log_info("model %s: its file is gone, so it is no longer served", model->latest.name);
        hub_retire(front, hub_find_model(front, model->latest.name, strlen(model->latest.name)));
    }
    model->served = model->latest;
    router_switch(self->node->router, &model->served);
}

static entry *learn(catalog *self, const wire_model *change)
{
    entry *model = entry_of(self, change->name);
    if (change->revision > model->latest.revision)
        model->latest = *change;
    return model;
}

const catalog_version *catalog_resolve(catalog *self, const wire_model *named)
{
    serve(self, learn(self, named));
    return version_of(self, named);
}

const catalog_version *catalog_find(catalog *self, const wire_model *named, bool *coming)
{
    const catalog_version *version = version_of(self, named);
    *coming |= !version && !cached_of(self, named->hash)->failed;
    return version;
}

bool catalog_has_served(catalog *self, const wire_model *named)
{
    return entry_of(self, named->name)->served.revision >= named->revision;
}

static void add_offer(catalog *self, const wire_model *change, bool is_change)
{
    offer *added = memory_new(1, sizeof *added);
    *added = (offer){.change = *change, .is_change = is_change};
    const filterd_bytes *files = &cached_of(self, change->hash)->files;
    filterd_bytes_append(&added->files, files->data, files->size);
    wire_require(&added->files);
    DL_APPEND(self->offers, added);
    self->next_update = 0;
}

static void drop_offer(offer **list)
{
    offer *first = *list;
    DL_DELETE(*list, first);
    filterd_bytes_free(&first->files);
    free(first);
}

static bool run_update(jetstream_task *task)
{
    update *self = (update *)task;
    for (; self->offers; drop_offer(&self->offers)) {
        const offer *next = self->offers;
        if ((next->files.size &&
             !model_log_put_files(&task->store, next->change.hash, &next->files, &task->error)) ||
            (next->is_change && !model_log_add(&task->store, &next->change, &task->error)))
            return false;
    }
    return model_log_read(&task->store, self->after, &self->changes, &task->error);
}

/* Whether none is still being fetched. */
static bool serve_all(catalog *self)
{
    bool settled = true;
    for (entry *model = self->entries; model; model = model->hh.next) {
        serve(self, model);
        settled &= model->served.revision == model->latest.revision ||
                   cached_of(self, model->latest.hash)->failed;
    }
    return settled;
}

/* Passes on those for whom the last update was late enough, or fails all. */
static void release_waiters(catalog *self, const char *cause)
{
    while (self->waiters && (cause || self->waiters->update <= self->updates)) {
        waiter *first = self->waiters;
        DL_DELETE(self->waiters, first);
        if (cause)
            first->done(first->context, RPC_UNAVAILABLE, cause, 0);
        else
            router_wait(self->node->router, ROUTER_ALL, first->done, first->context);
        free(first);
    }
}

/* After a loss the files are stored again, and the log is read anew. A change that it turns out to
 * lack is then recorded again, unless a later one has come meanwhile. */
static void begin_restoring(catalog *self)
{
    self->losses = self->node->losses;
    self->read = 0;
    for (entry *model = self->entries; model; model = model->hh.next) {
        model->missing = model->latest.revision;
        model->history.size = 0;
        if (model->missing)
            add_offer(self, &model->latest, false);
    }
}

static void finish_restoring(catalog *self)
{
    for (entry *model = self->entries; model; model = model->hh.next) {
        bool replaced = model->missing != model->latest.revision;
        for (const offer *at = self->offers; at && model->missing; at = at->next)
            replaced |= !strcmp(at->change.name, model->latest.name);
        if (model->missing && !replaced)
            add_offer(self, &model->latest, true);
        model->missing = 0;
    }
}

static void take_changes(catalog *self, update *job)
{
    self->updating = NULL;
    DL_CONCAT(job->offers, self->offers);
    self->offers = job->offers;
    job->offers = NULL;
    for (size_t i = 0; i < job->changes.size / sizeof(wire_model); i++) {
        const wire_model *change = (const wire_model *)job->changes.data + i;
        entry *model = learn(self, change);
        filterd_bytes_append(&model->history, change->hash, sizeof change->hash);
        model->missing = change->revision < model->missing ? model->missing : 0;
        self->read = change->revision;
    }
    if (job->task.ok)
        finish_restoring(self);
    bool settled = serve_all(self);
    if (settled || !job->task.ok)
        release_waiters(self, job->task.ok ? NULL : job->task.error.message);
    if (!job->task.ok && self->offers && self->started)
        log_limited("%s; trying again", job->task.error.message);
}

static void on_updated(jetstream_task *task)
{
    update *job = (update *)task;
    if (task->owner)
        take_changes(task->owner, job);
    while (job->offers)
        drop_offer(&job->offers);
    filterd_bytes_free(&job->changes);
    free(job);
}

static jetstream_task *new_update(catalog *self)
{
    update *job = self->updating = memory_new(1, sizeof *job);
    *job = (update){.task = {.owner = self, .run = run_update, .done = on_updated},
                    .offers = self->offers,
                    .after = self->read};
    self->offers = NULL;
    self->updates++;
    self->next_update = cluster_now(self->node) + UPDATE_MS;
    return &job->task;
}

bool catalog_load(catalog *self, filterd_error *error)
{
    jetstream_task *task = new_update(self);
    bool ok = jetstream_run_task(&self->node->store, self->node->client, task);
    *error = task->error;
    on_updated(task);
    return ok;
}

void catalog_started(catalog *self)
{
    self->started = true;
}

void catalog_poll(catalog *self)
{
    uint64_t now = cluster_now(self->node);
    if (self->node->host->backend.trouble)
        release_waiters(self, self->node->host->backend.trouble);
    if (!self->updating && self->losses != self->node->losses)
        begin_restoring(self);
    if (self->updating || !nats_client_connection(self->node->client) ||
        (now < self->next_update && !self->waiters))
        return;
    jetstream_start_task(&self->node->store, self->node->client, new_update(self));
    for (const entry *model = self->entries; model; model = model->hh.next)
        if (model->served.revision)
            cached_of(self, model->served.hash);
    for (cached *slot = self->cache, *next; slot; slot = next) {
        next = slot->hh.next;
        if (now > slot->used + UNUSED_MS)
            evict(self, slot);
    }
}

/* A daemon that starts with files which the cluster has had before is behind, not ahead. */
static bool is_news(const catalog *self, const entry *model)
{
    if (self->started || !model->latest.serving)
        return true;
    if (!memmem(model->history.data, model->history.size, model->local, sizeof model->local))
        return true;
    if (strcmp(model->local, model->latest.hash) != 0)
        log_warning("model %s: the files here are %s, which the cluster has replaced with %s; "
                    "change them to have them served",
                    model->latest.name, model->local, model->latest.hash);
    return false;
}

void catalog_offer(catalog *self, const char *name, const filterd_model *version,
                   filterd_source *source)
{
    entry *model = entry_of(self, name);
    wire_model change = model->latest;
    change.serving = version != NULL;
    bool news;
    if (version) {
        memcpy(model->local, filterd_model_describe(version)->hash, sizeof model->local);
        memcpy(change.hash, model->local, sizeof model->local);
        change.fields = wire_fields_digest(version);
        news = is_news(self, model);
        filterd_bytes files = {0};
        journal_encode_model(source, model->local, &files);
        wire_require(&files);
        keep(cached_of(self, model->local), version, files);
        filterd_source_free(source);
        *source = (filterd_source){0};
    } else {
        news = model->latest.serving && !strcmp(model->local, model->latest.hash);
        model->local[0] = '\0';
    }
    /* Files that JetStream lost while no daemon ran come back with any directory that has them. */
    if (news || version)
        add_offer(self, &change, news);
}

void catalog_settle(catalog *self, backend_synced *done, void *context)
{
    waiter *added = memory_new(1, sizeof *added);
    *added = (waiter){.done = done, .context = context, .update = self->updates + 1};
    DL_APPEND(self->waiters, added);
}

catalog *catalog_new(cluster *node)
{
    catalog *self = memory_new(1, sizeof *self);
    self->node = node;
    return self;
}

void catalog_free(catalog *self)
{
    release_waiters(self, "the daemon is stopping");
    if (self->updating)
        self->updating->task.owner = NULL;
    while (self->offers)
        drop_offer(&self->offers);
    while (self->cache)
        evict(self, self->cache); // NOLINT(clang-analyzer-unix.Malloc): it is unlinked first
    entry *model = self->entries;
    HASH_CLEAR(hh, self->entries);
    for (entry *next; model; model = next) {
        next = model->hh.next;
        filterd_bytes_free(&model->history);
        free(model);
    }
    free(self);
}
