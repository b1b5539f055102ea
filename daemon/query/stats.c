/* stats. */
#include <unistd.h>

#include "core/base/memory.h"
#include "daemon/base/clock.h"
#include "daemon/query/query.h"
#include "proto/rpc/pack.h"

#define OTHER_KEYS 8 /* those that query_stats packs itself */

typedef struct {
    const char *key;
    uint64_t value;
} counter;

static void pack_counters(filterd_bytes *out, const counter *counters, size_t count)
{
    for (size_t i = 0; i < count; i++)
        pack_key_uint(out, counters[i].key, counters[i].value);
}

/* The map's header, with room for `more` keys, and the plain counts. */
static void pack_totals(server *host, size_t more, filterd_bytes *out)
{
    const stats *totals = &host->stats;
    size_t models = 0, alarms = 0, streams = 0, memory = 0;
    for (const hub_model *model = hub_models(host->hub); model; model = model->hh.next) {
        if (model->serving) {
            models++;
            streams += model->streams.count;
            alarms += model->silent;
            for (size_t i = 0; i < model->info->alarms; i++)
                alarms += model->alarms[i];
        }
    }
    uint64_t refused = 0;
    for (rpc_code code = RPC_OK + 1; code < RPC_TICK_CODES; code++)
        refused += code == RPC_DUPLICATE ? 0 : totals->refused[code];
    uv_resident_set_memory(&memory);

    const counter counters[] = {
        {"pid", (uint64_t)getpid()},
        {"threads", host->config->threads},
        {"memory_bytes", memory},
        {"ticks", totals->ticks},
        {"duplicates", totals->refused[RPC_DUPLICATE]},
        {"refused", refused},
        {"out_of_range", totals->out_of_range},
        {"batches", totals->batches},
        {"sent", totals->sent},
        {"dropped", totals->dropped},
        {"models", models},
        {"streams", streams},
        {"subscriptions", totals->subscriptions},
        {"connections", totals->connections},
        {"alarms", alarms},
        {"queued_bytes", totals->queued_bytes},
        {"reloads", totals->reloads},
        {"reload_errors", totals->reload_errors},
        {"connections_total", totals->connections_total},
        {"connections_refused", totals->connections_refused},
        {"malformed", totals->malformed},
        {"auth_failures", totals->auth_failures},
        {"bytes_in", totals->bytes_in},
        {"bytes_out", totals->bytes_out},
    };
    pack_map(out, COUNT_OF(counters) + more);
    pack_counters(out, counters, COUNT_OF(counters));
}

static void pack_refusals(const stats *totals, filterd_bytes *out)
{
    pack_text(out, "refusals");
    pack_map(out, RPC_TICK_CODES - 2);
    for (rpc_code code = RPC_OK + 1; code < RPC_TICK_CODES; code++)
        if (code != RPC_DUPLICATE)
            pack_key_uint(out, rpc_code_name(code), totals->refused[code]);
}

static void pack_limits(const config *settings, filterd_bytes *out)
{
    const counter limits[] = {
        {"max_frame", settings->max_frame},
        {"max_queue", settings->max_queue},
        {"max_streams", settings->max_streams},
        {"max_connections", settings->max_connections},
        {"max_subscriptions", settings->max_subscriptions},
        {"max_name", settings->max_name},
    };
    pack_text(out, "limits");
    pack_map(out, COUNT_OF(limits));
    pack_counters(out, limits, COUNT_OF(limits));
}

void query_stats(server *host, filterd_bytes *out)
{
    hub_flush(host->hub);
    size_t more = OTHER_KEYS;
    for (const server_hooks *hooks = host->hooks; hooks; hooks = hooks->next)
        more += hooks->stats != NULL;
    pack_totals(host, more, out);

    pack_key_text(out, "version", FILTERD_VERSION);
    pack_key_real(out, "uptime", 1e-9 * (double)(clock_wall() - host->stats.started));
    pack_key_real(out, "cpu_seconds", 1e-9 * (double)clock_read(CLOCK_PROCESS_CPUTIME_ID));
    pack_refusals(&host->stats, out);
    pack_text(out, "latency");
    pack_map(out, 2);
    pack_key_real(out, "p50", stats_latency_quantile(&host->stats, 0.5));
    pack_key_real(out, "p99", stats_latency_quantile(&host->stats, 0.99));
    pack_limits(host->config, out);
    pack_key_text(out, "failure", hub_failure(host->hub));
    pack_text(out, "cursor");
    if (host->backend.cursor)
        pack_uint(out, host->backend.cursor(&host->backend));
    else
        pack_nil(out);

    for (const server_hooks *hooks = host->hooks; hooks; hooks = hooks->next) {
        if (hooks->stats) {
            pack_text(out, hooks->stats_key);
            hooks->stats(hooks->context, out);
        }
    }
}
