#include "daemon/cluster/catalog.h"

#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/base/clock.h"
#include "daemon/base/log.h"
#include "daemon/cluster/intake.h"

#define LOOK_MS 1000 /* between looks for other daemons' changes */
#define REFETCH_MS 1000
#define UNUSED_MS 60000 /* and a version leaves the cache; hubs hold references of their own */

typedef struct {
    wire_model latest, served;
    char local[FILTERD_HASH_SIZE]; /* of this directory's files */
    filterd_bytes history;         /* the hashes that it has had */
    UT_hash_handle hh;
} entry;

typedef struct {
    catalog_version loaded;
    char hash[FILTERD_HASH_SIZE];
    uint64_t used, failed;
    struct fetch *fetching;
    UT_hash_handle hh;
} cached;

typedef struct fetch {
    bus_errand errand;
    shelf shelf;
    wire_model wanted;
    const filterd_model *model;
} fetch;

typedef struct offer {
    wire_model change;
    filterd_bytes files; /* empty for a removal */
    struct offer *prev, *next;
} offer;

/* Records offers, then reads changes. */
typedef struct {
    bus_errand errand;
    shelf shelf;
    offer *offers; /* those not yet recorded */
    uint64_t after;
    filterd_bytes changes;
} look;

typedef struct waiter {
    backend_synced *done;
    void *context;
    uint64_t look; /* the first that began after it came */
    struct waiter *prev, *next;
} waiter;

struct catalog {
    cluster *owner;
    entry *entries;
    cached *cache;
    offer *offers;
    waiter *waiters;
    look *looking;
    uint64_t read, looks, next_look;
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
    found->used = bus_now(self->owner->bus);
    return found;
}

/* Takes over the reference. */
static void keep(cached *slot, const filterd_model *model)
{
    if (slot->loaded.model)
        filterd_model_release(model);
    else
        slot->loaded = (catalog_version){model, rpc_template_new(model)};
}

static void evict(catalog *self, cached *slot)
{
    HASH_DELETE(hh, self->cache, slot);
    if (slot->fetching)
        slot->fetching->errand.owner = NULL;
    if (slot->loaded.model) {
        rpc_template_free(slot->loaded.form);
        filterd_model_release(slot->loaded.model);
    }
    free(slot);
}

static bool run_fetch(bus_errand *errand)
{
    fetch *self = (fetch *)errand;
    char key[BUS_SUBJECT_SIZE], hash[FILTERD_HASH_SIZE], file[NAME_MAX + sizeof ".yaml"];
    snprintf(key, sizeof key, "model.%s", self->wanted.hash);
    snprintf(file, sizeof file, "%s.yaml", self->wanted.name);
    filterd_bytes files = {0};
    filterd_source source;
    if (!shelf_get(&self->shelf, key, &files, &errand->error)) {
        /* The error is set. */
    } else if (journal_decode_model(&(journal_block){.payload = files.data, .size = files.size},
                                    hash, &source)) {
        self->model = filterd_model_from_source(&source, file, NULL, &errand->error);
        filterd_source_free(&source);
    } else {
        filterd_error_set(&errand->error, 0, "its files in NATS are damaged");
    }
    filterd_bytes_free(&files);
    return self->model != NULL;
}

static void serve(catalog *self, entry *model);

static void on_fetched(bus_errand *errand)
{
    fetch *job = (fetch *)errand;
    catalog *self = errand->owner;
    if (self) {
        cached *slot = cached_of(self, job->wanted.hash);
        slot->fetching = NULL;
        if (job->model) {
            keep(slot, filterd_model_retain(job->model));
            serve(self, entry_of(self, job->wanted.name));
        } else {
            slot->failed = slot->used + 1;
            log_limited("model %s: cannot load the cluster's version %s: %s", job->wanted.name,
                        job->wanted.hash, errand->error.message);
        }
    }
    if (job->model)
        filterd_model_release(job->model);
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
    *job = (fetch){.errand = {.owner = self, .run = run_fetch, .done = on_fetched},
                   .shelf = self->owner->shelf,
                   .wanted = *wanted};
    if (self->started) {
        bus_start_errand(self->owner->bus, &job->errand);
    } else {
        run_fetch(&job->errand);
        on_fetched(&job->errand);
    }
    return NULL;
}

static void install(catalog *self, const entry *model, const filterd_model *version)
{
    server *host = self->owner->host;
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
    hub *front = self->owner->host->hub;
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
    intake_switch(self->owner->intake, &model->served);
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

const wire_model *catalog_in_force(catalog *self, const char *name)
{
    return &entry_of(self, name)->served;
}

static void drop_offer(offer **list)
{
    offer *first = *list;
    DL_DELETE(*list, first);
    filterd_bytes_free(&first->files);
    free(first);
}

static bool run_look(bus_errand *errand)
{
    look *self = (look *)errand;
    for (; self->offers; drop_offer(&self->offers)) {
        const offer *next = self->offers;
        char key[BUS_SUBJECT_SIZE];
        snprintf(key, sizeof key, "model.%s", next->change.hash);
        if ((next->files.size && !shelf_put(&self->shelf, key, &next->files, &errand->error)) ||
            !shelf_add_change(&self->shelf, &next->change, &errand->error))
            return false;
    }
    return shelf_read_changes(&self->shelf, self->after, &self->changes, &errand->error);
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

/* Passes on those for whom the last look was late enough, or fails all. */
static void release_waiters(catalog *self, const char *cause)
{
    while (self->waiters && (cause || self->waiters->look <= self->looks)) {
        waiter *first = self->waiters;
        DL_DELETE(self->waiters, first);
        if (cause)
            first->done(first->context, RPC_UNAVAILABLE, cause, 0);
        else
            intake_wait(self->owner->intake, INTAKE_ALL, first->done, first->context);
        free(first);
    }
}

static void take_changes(catalog *self, look *job)
{
    self->looking = NULL;
    DL_CONCAT(job->offers, self->offers);
    self->offers = job->offers;
    job->offers = NULL;
    for (size_t i = 0; i < job->changes.size / sizeof(wire_model); i++) {
        const wire_model *change = (const wire_model *)job->changes.data + i;
        filterd_bytes_append(&learn(self, change)->history, change->hash, sizeof change->hash);
        self->read = change->revision;
    }
    bool settled = serve_all(self);
    if (settled || !job->errand.ok)
        release_waiters(self, job->errand.ok ? NULL : job->errand.error.message);
    if (!job->errand.ok && self->offers && self->started)
        log_limited("%s; trying again", job->errand.error.message);
}

static void on_looked(bus_errand *errand)
{
    look *job = (look *)errand;
    if (errand->owner)
        take_changes(errand->owner, job);
    while (job->offers)
        drop_offer(&job->offers);
    filterd_bytes_free(&job->changes);
    free(job);
}

static bus_errand *new_look(catalog *self)
{
    look *job = self->looking = memory_new(1, sizeof *job);
    *job = (look){.errand = {.owner = self, .run = run_look, .done = on_looked},
                  .shelf = self->owner->shelf,
                  .offers = self->offers,
                  .after = self->read};
    self->offers = NULL;
    self->looks++;
    self->next_look = bus_now(self->owner->bus) + LOOK_MS;
    return &job->errand;
}

bool catalog_load(catalog *self, filterd_error *error)
{
    bus_errand *errand = new_look(self);
    bool ok = errand->ok = run_look(errand);
    *error = errand->error;
    on_looked(errand);
    return ok;
}

void catalog_started(catalog *self)
{
    self->started = true;
}

void catalog_chore(catalog *self)
{
    uint64_t now = bus_now(self->owner->bus);
    if (self->owner->host->backend.trouble)
        release_waiters(self, self->owner->host->backend.trouble);
    if (self->looking || !bus_is_connected(self->owner->bus) ||
        (now < self->next_look && !self->waiters))
        return;
    bus_start_errand(self->owner->bus, new_look(self));
    for (const entry *model = self->entries; model; model = model->hh.next)
        if (model->served.serving)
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
    offer made = {.change = model->latest};
    made.change.serving = version != NULL;
    bool news;
    if (version) {
        memcpy(model->local, filterd_model_describe(version)->hash, sizeof model->local);
        memcpy(made.change.hash, model->local, sizeof model->local);
        made.change.fields = wire_fields_digest(version);
        news = is_news(self, model);
        if (news)
            journal_encode_model(source, model->local, &made.files);
        wire_require(&made.files);
        keep(cached_of(self, model->local), version);
        filterd_source_free(source);
        *source = (filterd_source){0};
    } else {
        news = model->latest.serving && !strcmp(model->local, model->latest.hash);
        model->local[0] = '\0';
    }
    if (news) {
        offer *added = memory_new(1, sizeof *added);
        *added = made;
        DL_APPEND(self->offers, added);
        self->next_look = 0;
    }
}

void catalog_spread(catalog *self, backend_synced *done, void *context)
{
    waiter *added = memory_new(1, sizeof *added);
    *added = (waiter){.done = done, .context = context, .look = self->looks + 1};
    DL_APPEND(self->waiters, added);
}

catalog *catalog_new(cluster *owner)
{
    catalog *self = memory_new(1, sizeof *self);
    self->owner = owner;
    return self;
}

void catalog_free(catalog *self)
{
    release_waiters(self, "the daemon is stopping");
    if (self->looking)
        self->looking->errand.owner = NULL;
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
