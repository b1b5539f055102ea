/* The cluster in `stats` and /metrics, as this daemon has last heard of it. */
#include "core/base/memory.h"
#include "daemon/base/prometheus.h"
#include "daemon/cluster/intake.h"
#include "daemon/cluster/members.h"
#include "daemon/cluster/reruns.h"
#include "proto/rpc/pack.h"

typedef struct {
    const member *owner; /* or NULL */
    members_claim claim;
} holding;

/* One for each partition; the caller frees them. Of two claims the one heard last counts. */
static holding *survey(const cluster *self, size_t *nodes)
{
    holding *all = memory_new(self->shelf.partitions, sizeof *all);
    *nodes = 0;
    for (const member *at = members_list(self->members); at; at = at->next, ++*nodes) {
        for (size_t i = 0; i < at->claims.size / sizeof(members_claim); i++) {
            members_claim claim = ((const members_claim *)at->claims.data)[i];
            if (claim.partition >= self->shelf.partitions)
                continue;
            holding *held = &all[claim.partition];
            if (!held->owner || at->missed < held->owner->missed)
                *held = (holding){at, claim};
        }
    }
    return all;
}

static void pack_nodes(const cluster *self, const holding *all, size_t count, filterd_bytes *out)
{
    pack_array(out, count);
    for (const member *at = members_list(self->members); at; at = at->next) {
        uint64_t partitions = 0, streams = 0;
        for (size_t i = 0; i < self->shelf.partitions; i++) {
            partitions += all[i].owner == at;
            streams += all[i].owner == at ? all[i].claim.streams : 0;
        }
        pack_map(out, 4);
        pack_key_text(out, "name", at->name);
        pack_key_uint(out, "partitions", partitions);
        pack_key_uint(out, "streams", streams);
        pack_key_uint(out, "rate", at->rate);
    }
}

void cluster_stats(void *context, filterd_bytes *out)
{
    const cluster *self = context;
    size_t nodes;
    holding *all = survey(self, &nodes);
    uint64_t streams = 0;
    pack_map(out, 10);
    pack_key_text(out, "node", self->node);
    pack_key_bool(out, "connected", bus_is_connected(self->bus));
    pack_key_text(out, "trouble", self->host->backend.trouble);
    pack_key_uint(out, "pending", intake_pending(self->intake));
    pack_key_uint(out, "checkpoints", self->checkpoints);
    pack_key_uint(out, "repeats", self->repeats);
    pack_key_uint(out, "replays", self->reruns ? reruns_count(self->reruns) : 0);
    pack_text(out, "nodes");
    pack_nodes(self, all, nodes, out);
    pack_text(out, "partitions");
    pack_array(out, self->shelf.partitions);
    for (size_t i = 0; i < self->shelf.partitions; i++) {
        pack_map(out, 5);
        pack_key_uint(out, "partition", i);
        pack_key_text(out, "owner", all[i].owner ? all[i].owner->name : NULL);
        pack_key_uint(out, "position", all[i].claim.position);
        pack_key_uint(out, "lag", all[i].claim.lag);
        pack_key_uint(out, "streams", all[i].claim.streams);
        streams += all[i].claim.streams;
    }
    pack_key_uint(out, "streams", streams);
    free(all);
}

void cluster_metrics(void *context, filterd_bytes *out)
{
    static const char *const families[][2] = {
        {"partition_lag", "Batches that are stored but not yet filtered."},
        {"partition_position", "The last batch that was filtered."},
        {"partition_streams", "Streams in the partition."}};
    const cluster *self = context;
    size_t nodes, unowned = 0;
    holding *all = survey(self, &nodes);
    for (size_t family = 0; family < COUNT_OF(families); family++) {
        prometheus_family(out, families[family][0], families[family][1]);
        for (size_t i = 0; i < self->shelf.partitions; i++) {
            const uint64_t values[] = {all[i].claim.lag, all[i].claim.position,
                                       all[i].claim.streams};
            char number[24];
            snprintf(number, sizeof number, "%zu", i);
            if (all[i].owner)
                prometheus_sample(out, families[family][0], (double)values[family], "partition",
                                  number, "owner", all[i].owner->name, NULL);
            unowned += !family && !all[i].owner;
        }
    }
    free(all);
    prometheus_single(out, "cluster_connected", "1 while connected to NATS.",
                      bus_is_connected(self->bus));
    prometheus_single(out, "cluster_nodes", "Daemons heard within a lease.", (double)nodes);
    prometheus_single(out, "cluster_unowned_partitions", "Partitions that no daemon filters.",
                      (double)unowned);
    prometheus_single(out, "cluster_pending_ticks", "Ticks taken here and not yet answered.",
                      (double)intake_pending(self->intake));
    prometheus_single(out, "cluster_checkpoints_total", "Checkpoints stored by this daemon.",
                      (double)self->checkpoints);
    prometheus_single(out, "cluster_repeats_total", "Reports dropped as repeats.",
                      (double)self->repeats);
}
