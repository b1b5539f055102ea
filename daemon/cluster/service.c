#include "daemon/cluster/service.h"

#include <inttypes.h>
#include <malloc.h>
#include <unistd.h>

#include "core/base/memory.h"
#include "daemon/base/clock.h"
#include "daemon/base/log.h"
#include "daemon/cluster/bookmarks.h"
#include "daemon/cluster/catalog.h"
#include "daemon/cluster/couriers.h"
#include "daemon/cluster/delivery.h"
#include "daemon/cluster/intake.h"
#include "daemon/cluster/interest.h"
#include "daemon/cluster/partition.h"
#include "daemon/cluster/questions.h"
#include "daemon/cluster/reruns.h"
#include "daemon/local.h"
#include "proto/rpc/names.h"

#define CHORES_MS 50
#define KEPT_MEMORY (32 << 20) /* that the allocator holds on to */
#define MIN_LEASE_MS 250
#define TURN_TIME (DURATION_SECOND / 200) /* of filtering, before clients and beats get theirs */

/* A stopping daemon waits so long for its last ticks to be stored, and for their answers. */
#define FAREWELL_MS 5000
#define ANSWER_MS 500

typedef struct {
    cluster cluster; /* first, so that it can be cast back */
    server_hooks hooks;
    uv_timer_t chores, alarm;
    size_t next_partition;
} node;

static void on_alarm(uv_timer_t *timer)
{
    (void)timer; /* it only ends the loop's sleep */
}

/* A batch of each partition in turn. True if there is more to do. */
static bool work(node *self)
{
    cluster *all = &self->cluster;
    size_t count = all->shelf.partitions;
    int64_t deadline = clock_steady() + TURN_TIME;
    while (delivery_step(all->delivery))
        if (clock_steady() > deadline)
            return true;
    for (size_t idle = 0; idle < count; idle++) {
        partition *next = all->partitions[self->next_partition++ % count];
        if (!next || !partition_step(next))
            continue;
        if (clock_steady() > deadline)
            return true;
        idle = (size_t)-1;
    }
    return false;
}

static void on_turn(void *context)
{
    node *self = context;
    cluster *all = &self->cluster;
    bool busy = work(self);
    interest_turn(all->interest);
    intake_turn(all->intake);
    busy |= all->reruns && reruns_turn(all->reruns);
    couriers_turn(all->couriers);
    bus_flush(all->bus);
    uint64_t linger = intake_linger(all->intake);
    if (busy || linger)
        uv_timer_start(&self->alarm, on_alarm, busy ? 0 : linger, 0);
}

static void check_health(cluster *self)
{
    const char *trouble = NULL;
    if (members_are_cut_off(self->members))
        trouble = "NATS is unreachable";
    else if (intake_delay(self->intake) > CLUSTER_PATIENCE_MS / 2)
        trouble = "JetStream does not store ticks";
    if (trouble && trouble != self->host->backend.trouble)
        log_error("cluster: %s; ticks are kept, and senders paused when there are many", trouble);
    else if (!trouble && self->host->backend.trouble)
        log_info("cluster: ticks flow again");
    self->host->backend.trouble = trouble;
}

static void rebalance(cluster *self)
{
    size_t owned = 0;
    bool changed = false;
    for (size_t i = 0; i < self->shelf.partitions; i++) {
        bool mine = members_is_mine(self->members, i);
        owned += mine;
        if (mine == (self->partitions[i] != NULL))
            continue;
        if (!mine)
            partition_free(self->partitions[i]);
        self->partitions[i] = mine ? partition_new(self, i) : NULL;
        changed = true;
    }
    if (changed)
        log_info("cluster: owning %zu of %zu partitions", owned, self->shelf.partitions);
}

static void on_chores(uv_timer_t *timer)
{
    cluster *self = timer->data;
    bus_chores(self->bus);
    check_health(self);
    rebalance(self);
    catalog_chore(self->catalog);
    if (self->bookmarks)
        bookmarks_chore(self->bookmarks);
    intake_chore(self->intake);
    couriers_chore(self->couriers);
    for (size_t i = 0; i < self->shelf.partitions; i++)
        if (self->partitions[i])
            partition_chore(self->partitions[i]);
}

static void remote_ask(backend *store, const char *method, msgpack_object_array params,
                       backend_answered *done, void *done_context)
{
    questions_ask(((cluster *)store->context)->questions, method, params, done, done_context);
}

static void remote_settle(backend *store, const char *stream, size_t size, backend_synced *done,
                          void *done_context)
{
    cluster *self = store->context;
    intake_wait(self->intake,
                stream ? cluster_partition_of(self, wire_digest(stream, size)) : INTAKE_ALL, done,
                done_context);
}

static void remote_sync(backend *store, backend_synced *done, void *done_context)
{
    cluster *self = store->context;
    if (self->bookmarks)
        bookmarks_sync(self->bookmarks, done, done_context);
    else
        remote_settle(store, NULL, 0, done, done_context);
}

static rpc_code remote_replay(backend *store, pubsub_subscription *subscription, uint64_t position,
                              filterd_error *error)
{
    return reruns_begin(((cluster *)store->context)->reruns, subscription, position, error);
}

static void remote_watch(backend *store, const char *pattern, bool survey)
{
    (survey ? interest_survey : interest_want)(((cluster *)store->context)->interest, pattern);
}

static void remote_submit(backend *store, const hub_tick *ticks, size_t count)
{
    intake_submit(((cluster *)store->context)->intake, ticks, count);
}

static void remote_forget(backend *store, hub_sender *sender)
{
    intake_forget(((cluster *)store->context)->intake, sender);
}

static void remote_offer(backend *store, const char *name, const filterd_model *version,
                         filterd_source *source)
{
    catalog_offer(((cluster *)store->context)->catalog, name, version, source);
}

static void remote_spread(backend *store, backend_synced *done, void *done_context)
{
    catalog_spread(((cluster *)store->context)->catalog, done, done_context);
}

static bool check_settings(const config *settings, filterd_error *error)
{
    const char *prefix = settings->nats_prefix, *subject = settings->nats_publish;
    size_t length = strlen(prefix);
    if (!length || length > SHELF_MAX_PREFIX ||
        strspn(prefix, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_") < length)
        return filterd_fail(error, 0, "nats_prefix takes 1 to %d letters, digits, '-' and '_'",
                            SHELF_MAX_PREFIX);
    if (subject &&
        (strpbrk(subject, " *>$") || !names_check_pattern(subject, strlen(subject), NULL)))
        return filterd_fail(error, 0, "nats_publish must be a subject without wildcards or spaces");
    if (subject && !strncmp(subject, prefix, length) &&
        (!subject[length] || subject[length] == '.'))
        return filterd_fail(error, 0,
                            "nats_publish cannot lie under '%s', the cluster's own "
                            "subjects; try 'estimates'",
                            prefix);
    if (!settings->nats_cert != !settings->nats_key)
        return filterd_fail(error, 0, "nats_cert and nats_key go together");
    return settings->lease / 1000000 >= MIN_LEASE_MS ||
           filterd_fail(error, 0, "lease must be %d ms or more", MIN_LEASE_MS);
}

static void name_node(cluster *self, const char *given)
{
    char machine[HOST_NAME_MAX + 1] = "";
    gethostname(machine, HOST_NAME_MAX);
    if (given)
        snprintf(self->node, sizeof self->node, "%s", given);
    else
        snprintf(self->node, sizeof self->node, "%s-%d", machine, (int)getpid());
}

static void on_closed(uv_handle_t *handle)
{
    node *self = handle->data;
    if (handle == (uv_handle_t *)&self->chores)
        uv_close((uv_handle_t *)&self->alarm, on_closed);
    else
        free(self);
}

static void stop(void *state)
{
    node *self = state;
    cluster *all = &self->cluster;
    if (all->members)
        members_free(all->members);
    for (size_t i = 0; i < all->shelf.partitions; i++)
        if (all->partitions[i])
            partition_free(all->partitions[i]);
    if (all->reruns)
        reruns_free(all->reruns);
    couriers_free(all->couriers);
    delivery_free(all->delivery);
    interest_free(all->interest);
    catalog_free(all->catalog);
    intake_free(all->intake);
    if (all->bookmarks)
        bookmarks_free(all->bookmarks);
    questions_free(all->questions);
    free(all->partitions);
    bus_close(all->bus);
    all->host->backend = local_backend;
    uv_close((uv_handle_t *)&self->chores, on_closed);
}

static void tell_of_directory(const char *data)
{
    char journal[PATH_MAX];
    snprintf(journal, sizeof journal, "%s/journal", data);
    log_info("cluster: JetStream keeps the history for replays, in place of %s", data);
    if (!access(journal, F_OK))
        log_warning("cluster: the streams that a lone daemon kept in %s stay there, and are not "
                    "served",
                    data);
}

static void assemble(node *self, uint64_t last_report)
{
    cluster *all = &self->cluster;
    server *host = all->host;
    all->partitions = memory_new(all->shelf.partitions, sizeof(partition *));
    all->catalog = catalog_new(all);
    all->intake = intake_new(all);
    all->interest = interest_new(all);
    all->questions = questions_new(all);
    all->delivery = delivery_new(all, last_report);
    all->couriers = couriers_new(all);
    host->backend = (backend){.context = all,
                              .remote = true,
                              .submit = remote_submit,
                              .forget = remote_forget,
                              .settle = remote_settle,
                              .sync = remote_sync,
                              .ask = remote_ask,
                              .watch = remote_watch,
                              .offer = remote_offer,
                              .settle_models = remote_spread};
    if (host->config->data) {
        all->bookmarks = bookmarks_new(all);
        all->reruns = reruns_new(all);
        host->backend.replay = remote_replay;
        tell_of_directory(host->config->data);
    }
    uv_timer_init(host->loop, &self->chores);
    uv_timer_init(host->loop, &self->alarm);
    self->chores.data = self->alarm.data = self;
}

static bool start(server *host, void **state, filterd_error *error)
{
    const config *settings = host->config;
    if (!settings->nats)
        return !settings->nats_publish || filterd_fail(error, 0, "nats_publish needs --nats");
    if (!check_settings(settings, error))
        return false;
    /* Messages come and go all the time, and fresh pages for each would cost more than its ticks.
     */
    mallopt(M_MMAP_THRESHOLD, KEPT_MEMORY / 8);
    mallopt(M_TRIM_THRESHOLD, KEPT_MEMORY);
    mallopt(M_MXFAST, 0); /* or each large block would have the small ones sorted out */
    node *self = memory_new(1, sizeof *self);
    cluster *all = &self->cluster;
    *all = (cluster){
        .host = host, .session = wire_random(), .lease_ms = (uint64_t)settings->lease / 1000000};
    name_node(all, settings->node);
    uint64_t last_report;
    all->bus = bus_open(host->loop, settings, all->node, error);
    if (!all->bus || !shelf_open(&all->shelf, all->bus, settings, error) ||
        !shelf_last(&all->shelf, "reports", &last_report, error)) {
        if (all->bus)
            bus_close(all->bus);
        free(self);
        return false;
    }
    uv_update_time(host->loop);
    assemble(self, last_report);
    if (!catalog_load(all->catalog, error)) {
        stop(self);
        return false;
    }
    *state = self;
    return true;
}

static bool join(server *host, void **state, filterd_error *error)
{
    node *self = host->backend.remote ? host->backend.context : NULL;
    if (!self)
        return true;
    cluster *all = &self->cluster;
    if (!catalog_load(all->catalog, error))
        return false;
    catalog_started(all->catalog);
    uv_update_time(host->loop);
    all->members = members_new(all);
    self->hooks = (server_hooks){.context = self,
                                 .turn = on_turn,
                                 .stats_key = "cluster",
                                 .stats = cluster_stats,
                                 .metrics = cluster_metrics};
    server_attach(host, &self->hooks);
    uv_timer_start(&self->chores, on_chores, 0, CHORES_MS);
    log_info("cluster: joining %s as %s; it has %zu partitions and %zu replica%s",
             all->shelf.prefix, all->node, all->shelf.partitions, all->shelf.replicas,
             all->shelf.replicas == 1 ? "" : "s");
    *state = self;
    return true;
}

/* The loop is not running its course any more, so this drives the cluster by hand. */
static void leave(void *state)
{
    node *self = state;
    cluster *all = &self->cluster;
    interest_withdraw(all->interest);
    uint64_t deadline = bus_now(all->bus) + FAREWELL_MS;
    while (!intake_is_idle(all->intake) && bus_now(all->bus) < deadline &&
           !members_are_cut_off(all->members)) {
        bus_chores(all->bus);
        intake_chore(all->intake);
        on_turn(self);
        if (intake_is_stored(all->intake) && bus_now(all->bus) + FAREWELL_MS > deadline + ANSWER_MS)
            break;
        uv_sleep(1);
        uv_update_time(all->host->loop);
    }
    if (!intake_is_stored(all->intake) && intake_pending(all->intake))
        log_error("cluster: stopping with up to %" PRIu64 " ticks that JetStream has not "
                  "acknowledged",
                  intake_pending(all->intake));
    server_detach(all->host, &self->hooks);
    uv_timer_stop(&self->chores);
}

const server_service cluster_service = {.start = start, .stop = stop},
                     cluster_join_service = {.start = join, .stop = leave};
