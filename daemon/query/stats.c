/* stats. */
#include <stdlib.h>
#include <unistd.h>

#include "core/base/memory.h"
#include "daemon/base/clock.h"
#include "daemon/query/query.h"
#include "proto/rpc/pack.h"

#define OTHER_KEYS 11 /* those that query_stats packs itself */

typedef struct {
    const char *key;
    uint64_t value;
} counter;

static void pack_counters(filterd_bytes *out, const counter *counters, size_t count)
{
    for (size_t i = 0; i < count; i++)
        pack_key_uint(out, counters[i].key, counters[i].value);
}

static size_t active_alarms(const hub_model *model)
{
    size_t count = model->silent;
    for (size_t i = 0; i < model->info->alarms; i++)
        count += model->alarms[i];
    return count;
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
            alarms += active_alarms(model);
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
        {"background_ticks", totals->put_off},
        {"waiting_ticks", totals->waiting},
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

static int latest_first(const void *a, const void *b)
{
    int64_t first = ((const refusal_row *)a)->last, second = ((const refusal_row *)b)->last;
    return (first < second) - (first > second);
}

static void pack_recent_refusals(refusal_table *table, filterd_bytes *out)
{
    qsort(table->rows, table->count, sizeof *table->rows, latest_first);
    pack_text(out, "recent_refusals");
    pack_array(out, table->count);
    for (const refusal_row *row = table->rows; row < table->rows + table->count; row++) {
        pack_map(out, 6);
        pack_key_text(out, "name", *row->name ? row->name : NULL);
        pack_key_text(out, "code", rpc_code_name(row->code));
        pack_key_uint(out, "count", row->count);
        pack_key_int(out, "t", row->last);
        pack_key_real(out, "age", 1e-9 * (double)(clock_wall() - row->last));
        pack_key_text(out, "example", row->example.message);
    }
}

static bool is_removed(const hub_model *model)
{
    return !model->serving && model->streams.count;
}

static void pack_removed_models(hub *streams, filterd_bytes *out)
{
    size_t count = 0;
    for (const hub_model *model = hub_models(streams); model; model = model->hh.next)
        count += is_removed(model);
    pack_text(out, "removed_models");
    pack_array(out, count);
    for (const hub_model *model = hub_models(streams); model; model = model->hh.next) {
        if (!is_removed(model))
            continue;
        pack_map(out, 3);
        pack_key_text(out, "name", model->name);
        pack_key_uint(out, "streams", model->streams.count);
        pack_key_uint(out, "alarms", active_alarms(model));
    }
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
    pack_recent_refusals(&host->stats.refusals, out);
    pack_removed_models(host->hub, out);
    pack_key_text(out, "models_failure", host->models_failure);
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
