#include <inttypes.h>
#include <unistd.h>

#include "core/base/memory.h"
#include "daemon/base/clock.h"
#include "daemon/base/log.h"
#include "daemon/cluster/election.h"
#include "daemon/cluster/gateway/alarm_consumer.h"
#include "daemon/cluster/gateway/catalog.h"
#include "daemon/cluster/gateway/cursors.h"
#include "daemon/cluster/gateway/delivery.h"
#include "daemon/cluster/gateway/patterns.h"
#include "daemon/cluster/gateway/queries.h"
#include "daemon/cluster/gateway/router.h"
#include "daemon/cluster/members.h"
#include "daemon/cluster/nats/schema.h"
#include "daemon/cluster/partition/alarm_log.h"
#include "daemon/cluster/partition/owner.h"
#include "daemon/cluster/partition/reporter.h"
#include "daemon/cluster/recovery.h"
#include "daemon/cluster/replays.h"
#include "daemon/cluster/status.h"
#include "daemon/local.h"
#include "daemon/services.h"
#include "proto/rpc/names.h"

#define POLL_MS 50
#define MIN_LEASE_MS 250

/* A stopping daemon waits so long for its last ticks to be stored, and for their answers. */
#define FAREWELL_MS 5000
#define ANSWER_MS 500

typedef struct {
    cluster cluster; /* first, so that it can be cast back */
    server_hooks hooks;
    uv_timer_t poll, wakeup;
    size_t next_partition;
    bool used_slice;
} service;

static void on_wakeup(uv_timer_t *timer)
{
    (void)timer; /* it only ends the loop's sleep */
}

/* Reports, and then a slice of each partition in turn. True if there is more to do. */
static bool work(service *self)
{
    cluster *node = &self->cluster;
    size_t count = node->store.partitions;
    int64_t deadline = clock_steady() + SERVER_SLICE;
    while (delivery_step(node->delivery, deadline))
        if (clock_steady() > deadline)
            return true;
    for (size_t idle = 0; idle < count; idle++) {
        partition *next = node->partitions[self->next_partition++ % count];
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
    service *self = context;
    cluster *node = &self->cluster;
    recovery_turn(node->recovery);
    /* There are two turns between polls, and clients get theirs after one full slice. */
    bool busy = self->used_slice || work(self);
    self->used_slice = busy && !self->used_slice;
    busy |= patterns_turn(node->patterns, clock_steady() + SERVER_SLICE / 4);
    uint64_t linger = router_turn(node->router);
    busy |= node->replays && cluster_replays_turn(node->replays);
    reporter_turn(node->reporter);
    alarm_log_turn(node->alarm_log);
    if (busy || linger)
        uv_timer_start(&self->wakeup, on_wakeup, busy ? 0 : linger, 0);
}

static void check_health(cluster *self)
{
    const char *trouble = NULL;
    if (members_are_cut_off(self->members))
        trouble = "NATS is unreachable";
    else if (router_backlog_of(self->router).delay_ms > CLUSTER_PATIENCE_MS / 2)
        trouble = "ticks are not being stored or filtered";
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
    for (size_t i = 0; i < self->store.partitions; i++) {
        bool mine = members_should_own(self->members, i);
        owned += mine;
        if (mine == (self->partitions[i] != NULL))
            continue;
        if (!mine)
            partition_free(self->partitions[i]);
        self->partitions[i] = mine ? partition_new(self, i) : NULL;
        changed = true;
    }
    if (changed)
        log_info("cluster: owning %zu of %zu partitions", owned, self->store.partitions);
}

static void on_poll(uv_timer_t *timer)
{
    cluster *self = timer->data;
    nats_client_poll(self->client);
    recovery_turn(self->recovery);
    check_health(self);
    rebalance(self);
    catalog_poll(self->catalog);
    if (self->cursors)
        cursors_poll(self->cursors);
    router_poll(self->router);
    for (size_t i = 0; i < self->store.partitions; i++)
        if (self->partitions[i])
            partition_poll(self->partitions[i]);
}

/* The back end. */

static cluster *node_of(const backend *self)
{
    return self->context;
}

static void submit(backend *self, const hub_tick *ticks, size_t count)
{
    router_submit(node_of(self)->router, ticks, count);
}

static void forget(backend *self, hub_sender *sender)
{
    router_forget(node_of(self)->router, sender);
}

static void settle(backend *self, const char *stream, size_t size, backend_synced *done,
                   void *context)
{
    cluster *node = node_of(self);
    router_wait(node->router, stream ? cluster_partition_of(node, stream, size) : ROUTER_ALL, done,
                context);
}

static void sync_all(backend *self, backend_synced *done, void *context)
{
    if (node_of(self)->cursors)
        cursors_sync(node_of(self)->cursors, done, context);
    else
        settle(self, NULL, 0, done, context);
}

static rpc_code replay(backend *self, pubsub_subscription *subscription, uint64_t cursor,
                       filterd_error *error)
{
    (void)error;
    cluster_replays_begin(node_of(self)->replays, subscription, cursor);
    return RPC_OK;
}

static void read_span(backend *self, backend_span *span)
{
    cluster_replays_read(node_of(self)->replays, span);
}

static void ask(backend *self, const char *method, msgpack_object_array params,
                backend_answered *done, void *context)
{
    queries_ask(node_of(self)->queries, method, params, done, context);
}

static void watch(backend *self, const char *pattern, bool survey)
{
    patterns_watch(node_of(self)->patterns, pattern, survey);
}

static void offer(backend *self, const char *name, const filterd_model *version,
                  filterd_source *source)
{
    catalog_offer(node_of(self)->catalog, name, version, source);
}

static void settle_models(backend *self, backend_synced *done, void *context)
{
    catalog_settle(node_of(self)->catalog, done, context);
}

static bool leads(backend *self)
{
    return election_is_won(node_of(self)->election);
}

static bool check_settings(const config *settings, filterd_error *error)
{
    const char *prefix = settings->nats_prefix, *subject = settings->nats_publish;
    size_t length = strlen(prefix);
    if (!length || length > JETSTREAM_MAX_PREFIX ||
        strspn(prefix, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_") < length)
        return filterd_fail(error, 0, "nats_prefix takes 1 to %d letters, digits, '-' and '_'",
                            JETSTREAM_MAX_PREFIX);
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
        snprintf(self->name, sizeof self->name, "%s", given);
    else
        snprintf(self->name, sizeof self->name, "%s-%d", machine, (int)getpid());
}

static void on_closed(uv_handle_t *handle)
{
    service *self = handle->data;
    if (handle == (uv_handle_t *)&self->poll)
        uv_close((uv_handle_t *)&self->wakeup, on_closed);
    else
        free(self);
}

static void stop(void *state)
{
    service *self = state;
    cluster *node = &self->cluster;
    for (size_t i = 0; i < node->store.partitions; i++)
        if (node->partitions[i])
            partition_free(node->partitions[i]);
    if (node->replays)
        cluster_replays_free(node->replays);
    recovery_free(node->recovery);
    election_free(node->election);
    alarm_consumer_free(node->host->backend.alarms);
    alarm_log_free(node->alarm_log);
    reporter_free(node->reporter);
    delivery_free(node->delivery);
    patterns_free(node->patterns);
    catalog_free(node->catalog);
    router_free(node->router);
    if (node->cursors)
        cursors_free(node->cursors);
    free(node->queries);
    members_free(node->members);
    free(node->partitions);
    nats_client_close(node->client);
    node->host->backend = local_backend;
    uv_close((uv_handle_t *)&self->poll, on_closed);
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

static void assemble(service *self)
{
    cluster *node = &self->cluster;
    server *host = node->host;
    node->partitions = memory_new(node->store.partitions, sizeof(partition *));
    node->members = members_new(node);
    node->router = router_new(node);
    node->catalog = catalog_new(node);
    node->patterns = patterns_new(node);
    node->queries = queries_new(node);
    node->delivery = delivery_new(node);
    node->recovery = recovery_new(node);
    node->reporter = reporter_new(node);
    node->alarm_log = alarm_log_new(node);
    node->election = host->config->mqtt ? election_new(node) : NULL;
    host->backend = (backend){.context = node,
                              .remote = true,
                              .alarms = host->config->webhook ? alarm_consumer_new(node) : NULL,
                              .leads = leads,
                              .submit = submit,
                              .forget = forget,
                              .settle = settle,
                              .sync = sync_all,
                              .ask = ask,
                              .watch = watch,
                              .offer = offer,
                              .settle_models = settle_models};
    if (node->store.retention.size) {
        node->cursors = cursors_new(node);
        node->replays = cluster_replays_new(node);
        host->backend.replay = replay;
        host->backend.read_span = read_span;
    }
    if (host->config->data)
        tell_of_directory(host->config->data);
    uv_timer_init(host->loop, &self->poll);
    uv_timer_init(host->loop, &self->wakeup);
    self->poll.data = self->wakeup.data = self;
}

static bool start(server *host, void **state, filterd_error *error)
{
    const config *settings = host->config;
    if (!settings->nats)
        return !settings->nats_publish || filterd_fail(error, 0, "nats_publish needs --nats");
    if (!check_settings(settings, error))
        return false;
    service *self = memory_new(1, sizeof *self);
    cluster *node = &self->cluster;
    *node = (cluster){.host = host,
                      .session = nats_client_random(),
                      .lease_ms = (uint64_t)settings->lease / 1000000};
    name_node(node, settings->node);
    node->client = nats_client_open(host->loop, settings, node->name, error);
    if (!node->client || !schema_open(&node->store, node->client, settings, error)) {
        if (node->client)
            nats_client_close(node->client);
        free(self);
        return false;
    }
    uv_update_time(host->loop);
    assemble(self);
    if (!catalog_load(node->catalog, error)) {
        stop(self);
        return false;
    }
    *state = self;
    return true;
}

static bool join(server *host, void **state, filterd_error *error)
{
    if (!host->backend.remote)
        return true;
    service *self = host->backend.context;
    cluster *node = &self->cluster;
    if (!catalog_load(node->catalog, error))
        return false;
    catalog_started(node->catalog);
    uv_update_time(host->loop);
    members_join(node->members);
    self->hooks = (server_hooks){.context = self,
                                 .turn = on_turn,
                                 .stats_key = "cluster",
                                 .stats = cluster_stats,
                                 .metrics = cluster_metrics};
    server_attach(host, &self->hooks);
    uv_timer_start(&self->poll, on_poll, 0, POLL_MS);
    log_info("cluster: joining %s as %s; it has %zu partitions and %zu replica%s",
             node->store.prefix, node->name, node->store.partitions, node->store.replicas,
             node->store.replicas == 1 ? "" : "s");
    *state = self;
    return true;
}

/* The loop is not running its course any more, so this drives the cluster by hand. */
static void leave(void *state)
{
    service *self = state;
    cluster *node = &self->cluster;
    patterns_withdraw(node->patterns);
    /* No audit can end a hold now, and a batch has a better chance in the log than here. */
    for (size_t i = 0; i < node->store.partitions; i++)
        router_release(node->router, i, router_held_since(node->router, i));
    uint64_t began = cluster_now(node);
    router_backlog left = router_backlog_of(node->router);
    while (left.unanswered && !members_are_cut_off(node->members) &&
           cluster_now(node) < began + (left.unstored ? FAREWELL_MS : ANSWER_MS)) {
        uv_sleep(1);
        uv_update_time(node->host->loop);
        nats_client_poll(node->client);
        router_poll(node->router);
        on_turn(self);
        left = router_backlog_of(node->router);
    }
    if (left.unstored && left.ticks)
        log_error("cluster: stopping with up to %" PRIu64 " ticks that JetStream has not "
                  "acknowledged",
                  left.ticks);
    server_detach(node->host, &self->hooks);
    uv_timer_stop(&self->poll);
}

const server_service cluster_service = {.start = start, .stop = stop},
                     cluster_join_service = {.start = join, .stop = leave};
