#include "daemon/cluster/status.h"

#include "daemon/base/prometheus.h"
#include "daemon/cluster/gateway/router.h"
#include "daemon/cluster/members.h"
#include "daemon/cluster/replays.h"
#include "proto/rpc/pack.h"

static void pack_member(const cluster *node, const member *daemon, filterd_bytes *out)
{
    uint64_t partitions = 0, streams = 0;
    for (size_t i = 0; i < node->store.partitions; i++) {
        const members_holding *held = members_holding_of(node->members, i);
        partitions += held->owner == daemon;
        streams += held->owner == daemon ? held->claim.streams : 0;
    }
    pack_map(out, 4);
    pack_key_text(out, "name", daemon->name);
    pack_key_uint(out, "partitions", partitions);
    pack_key_uint(out, "streams", streams);
    pack_key_uint(out, "rate", daemon->rate);
}

void cluster_stats(void *context, filterd_bytes *out)
{
    const cluster *node = context;
    pack_map(out, 10);
    pack_key_text(out, "node", node->name);
    pack_key_bool(out, "connected", nats_client_connection(node->client));
    pack_key_text(out, "trouble", node->host->backend.trouble);
    pack_key_uint(out, "pending", router_backlog_of(node->router).ticks);
    pack_key_uint(out, "checkpoints", node->checkpoints);
    pack_key_uint(out, "repeats", node->repeats);
    pack_key_uint(out, "replays", node->replays ? cluster_replays_count(node->replays) : 0);
    pack_text(out, "nodes");
    pack_array(out, members_count(node->members));
    for (const member *at = members_list(node->members); at; at = at->next)
        pack_member(node, at, out);
    pack_text(out, "partitions");
    pack_array(out, node->store.partitions);
    uint64_t streams = 0;
    for (size_t i = 0; i < node->store.partitions; i++) {
        const members_holding *held = members_holding_of(node->members, i);
        pack_map(out, 5);
        pack_key_uint(out, "partition", i);
        pack_key_text(out, "owner", held->owner ? held->owner->name : NULL);
        pack_key_uint(out, "position", held->claim.position);
        pack_key_uint(out, "lag", held->claim.lag);
        pack_key_uint(out, "streams", held->claim.streams);
        streams += held->claim.streams;
    }
    pack_key_uint(out, "streams", streams);
}

void cluster_metrics(void *context, filterd_bytes *out)
{
    static const char *const families[][2] = {
        {"partition_lag", "Batches that are stored but not yet filtered."},
        {"partition_position", "The last batch that was filtered."},
        {"partition_streams", "Streams in the partition."}};
    const cluster *node = context;
    size_t unowned = 0;
    for (size_t family = 0; family < COUNT_OF(families); family++) {
        prometheus_family(out, families[family][0], families[family][1]);
        for (size_t i = 0; i < node->store.partitions; i++) {
            const members_holding *held = members_holding_of(node->members, i);
            const uint64_t values[] = {held->claim.lag, held->claim.position, held->claim.streams};
            char number[24];
            snprintf(number, sizeof number, "%zu", i);
            if (held->owner)
                prometheus_sample(out, families[family][0], (double)values[family], "partition",
                                  number, "owner", held->owner->name, NULL);
            unowned += !family && !held->owner;
        }
    }
    prometheus_single(out, "cluster_connected", "1 while connected to NATS.",
                      nats_client_connection(node->client) != NULL);
    prometheus_single(out, "cluster_nodes", "Daemons heard within a lease.",
                      (double)members_count(node->members));
    prometheus_single(out, "cluster_unowned_partitions", "Partitions that no daemon filters.",
                      (double)unowned);
    prometheus_single(out, "cluster_pending_ticks", "Ticks taken here and not yet answered.",
                      (double)router_backlog_of(node->router).ticks);
    prometheus_single(out, "cluster_checkpoints_total", "Checkpoints stored by this daemon.",
                      (double)node->checkpoints);
    prometheus_single(out, "cluster_repeats_total", "Reports dropped as repeats.",
                      (double)node->repeats);
}
