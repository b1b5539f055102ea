/* GET /metrics. docs/http.md lists the series. */
#include <math.h>

#include "core/base/memory.h"
#include "daemon/base/clock.h"
#include "daemon/base/prometheus.h"
#include "daemon/web/routes.h"

static void write_totals(filterd_bytes *out, const server *host)
{
    const stats *n = &host->stats;
    const struct {
        const char *name;
        uint64_t value;
        const char *help;
    } totals[] = {
        {"healthy", !server_failure(host), "1 unless a failure stops ticks."},
        {"paused", server_paused(host), "1 while senders wait for the store."},
        {"ticks_total", n->ticks, "Ticks accepted."},
        {"out_of_range_total", n->out_of_range, "Ticks with a value outside its range."},
        {"batches_total", n->batches, "Batches in which ticks were filtered."},
        {"background_ticks_total", n->put_off, "Ticks that were too dear to filter on the loop."},
        {"waiting_ticks", n->waiting, "Ticks that wait for busy streams."},
        {"sent_total", n->sent, "Estimates and events sent, once for each subscriber."},
        {"dropped_total", n->dropped, "Estimates and events that slow subscribers lost."},
        {"reloads_total", n->reloads, "Model versions that took over."},
        {"reload_errors_total", n->reload_errors, "Model versions that failed to load."},
        {"streams", n->streams, "Streams held."},
        {"subscriptions", n->subscriptions, "Subscriptions open."},
        {"queued_bytes", n->queued_bytes, "Bytes waiting for subscribers."},
        {"connections", n->connections, "Connections open."},
        {"connections_accepted_total", n->connections_total, "Connections accepted."},
        {"connections_refused_total", n->connections_refused, "Connections past a limit."},
        {"malformed_total", n->malformed, "Connections closed for speaking another protocol."},
        {"auth_failures_total", n->auth_failures, "Requests without the token that they need."},
        {"received_bytes_total", n->bytes_in, "Bytes received."},
        {"sent_bytes_total", n->bytes_out, "Bytes sent."},
    };
    for (size_t i = 0; i < COUNT_OF(totals); i++)
        prometheus_single(out, totals[i].name, totals[i].help, (double)totals[i].value);

    prometheus_family(out, "refused_total", "Ticks refused, by cause.");
    for (rpc_code code = RPC_OK + 1; code < RPC_TICK_CODES; code++)
        prometheus_sample(out, "refused_total", (double)n->refused[code], "cause",
                          rpc_code_name(code), NULL);

    double bounds[STATS_BUCKETS];
    for (int i = 0; i < STATS_BUCKETS; i++)
        bounds[i] = i + 1 < STATS_BUCKETS ? ldexp(1e-6, i) : INFINITY;
    prometheus_histogram(out, "tick_latency_seconds",
                         "From taking in a tick's batch to handing on its estimates.", bounds,
                         n->latency, STATS_BUCKETS, n->latency_seconds);
}

static void write_process(filterd_bytes *out, const server *host)
{
    size_t resident = 0;
    uv_resident_set_memory(&resident);
    prometheus_family(out, "build_info", "The version, as a label.");
    prometheus_sample(out, "build_info", 1, "version", FILTERD_VERSION, NULL);
    prometheus_single(out, "start_time_seconds", "When the daemon started, since 1970.",
                      (double)host->stats.started / DURATION_SECOND);
    prometheus_single(out, "cpu_seconds_total", "CPU time of all threads.",
                      (double)clock_read(CLOCK_PROCESS_CPUTIME_ID) / DURATION_SECOND);
    prometheus_single(out, "resident_memory_bytes", "Resident memory.", (double)resident);
}

typedef enum {
    MODEL_INFO,
    MODEL_LOAD_ERROR,
    MODEL_STREAMS,
    MODEL_TICKS,
    MODEL_REFUSED,
    MODEL_ALARMS,
    MODEL_NIS,
    MODEL_NIS_SUM,
    MODEL_NIS_CHANNELS,
    MODEL_W2,
    MODEL_W2_SUM,
    MODEL_W2_TICKS,
    MODEL_FAMILIES
} model_family;

static const char *const model_families[MODEL_FAMILIES][2] = {
    {"model_info", "The version in force, as a label."},
    {"model_load_error", "1 if the model's files do not load."},
    {"model_streams", "Streams of the model."},
    {"model_ticks_total", "Ticks accepted."},
    {"model_refused_total", "Ticks refused."},
    {"alarms_active", "Streams on which the alarm is on."},
    {"model_nis", "Mean nis a channel over some hundred ticks; 1 is right."},
    {"model_nis_total", "Sum of nis, with at most 100 for each channel reading."},
    {"model_nis_channels_total", "Channel readings in the sum of nis."},
    {"model_w2", "Mean W2 from the Filterformer to the reference over some hundred ticks."},
    {"model_w2_total", "Sum of W2."},
    {"model_w2_ticks_total", "Ticks in the sum of W2."},
};

static void write_alarms(filterd_bytes *out, const char *name, const hub_model *model)
{
    const filterd_spec *spec = model->info->spec;
    if (spec->silent)
        prometheus_sample(out, name, (double)model->silent, "model", model->name, "alarm", "silent",
                          NULL);
    for (size_t i = 0; i < spec->alarms.count; i++)
        prometheus_sample(out, name, (double)model->alarms[i], "model", model->name, "alarm",
                          spec->alarms.items[i].name.text, NULL);
}

/* Part 0, 1 or 2, in the order of the families. */
static double part_of(const health_mean *mean, unsigned part)
{
    return part == 0 ? mean->recent : part == 1 ? mean->sum : (double)mean->count;
}

static void write_served(filterd_bytes *out, model_family family, const hub_model *model)
{
    const char *name = model_families[family][0];
    const filterd_engine_layout *engines = model->info->layout.engine;
    if (family == MODEL_INFO) {
        prometheus_sample(out, name, 1, "model", model->name, "hash", model->info->hash, NULL);
    } else if (family <= MODEL_REFUSED) {
        uint64_t counts[] = {model->streams.count, model->ticks, model->refused};
        prometheus_sample(out, name, (double)counts[family - MODEL_STREAMS], "model", model->name,
                          NULL);
    } else if (family == MODEL_ALARMS) {
        write_alarms(out, name, model);
    } else if (family <= MODEL_NIS_CHANNELS) {
        for (filterd_engine_kind kind = 0; kind < FILTERD_ENGINES; kind++)
            if (engines[kind].nis)
                prometheus_sample(out, name, part_of(&model->health.nis[kind], family - MODEL_NIS),
                                  "model", model->name, "engine", filterd_engine_name(kind), NULL);
    } else if (engines[FILTERD_FILTERFORMER].w2) {
        prometheus_sample(out, name, part_of(&model->health.w2, family - MODEL_W2), "model",
                          model->name, NULL);
    }
}

static void write_models(filterd_bytes *out, hub *streams)
{
    for (model_family family = 0; family < MODEL_FAMILIES; family++) {
        prometheus_family(out, model_families[family][0], model_families[family][1]);
        for (const hub_model *model = hub_models(streams); model; model = model->hh.next) {
            if (family == MODEL_LOAD_ERROR && (model->serving || model->error))
                prometheus_sample(out, model_families[family][0], model->error != NULL, "model",
                                  model->name, NULL);
            else if (model->serving)
                write_served(out, family, model);
        }
    }
}

static const char *const stream_families[][2] = {
    {"stream_ticks_total", "Ticks accepted."},
    {"stream_age_seconds", "Time since the last tick arrived."},
    {"stream_nis", "Recent mean of nis, for each channel read."},
    {"stream_w2", "Recent mean of W2."},
    {"stream_alarms", "Alarms that are on."}};

/* A family's samples must stand together, so each has a walk of its own. */
typedef struct {
    hub *streams;
    http_later *reply;
    filterd_bytes body;
    size_t family;
    hub_walk walk;
} scrape;

static void write_stream(scrape *self, const hub_stream *stream)
{
    double values[] = {(double)filterd_stream_seq(stream->named.state),
                       (double)(clock_wall() - stream->named.seen) / DURATION_SECOND,
                       stream->health.nis, stream->health.w2, (double)hub_alarm_count(stream)};
    prometheus_sample(&self->body, stream_families[self->family][0], values[self->family], "model",
                      stream->model->name, "stream", stream->named.name, NULL);
}

static bool write_streams(void *context, int64_t deadline)
{
    scrape *self = context;
    hub_flush(self->streams);
    for (; self->family < COUNT_OF(stream_families); self->family++) {
        if (!self->walk.model) {
            prometheus_family(&self->body, stream_families[self->family][0],
                              stream_families[self->family][1]);
            hub_walk_begin(self->streams, &self->walk);
        }
        for (const hub_stream *stream; (stream = hub_walk_next(&self->walk));) {
            if (stream->model->serving)
                write_stream(self, stream);
            if (clock_steady() > deadline)
                return false;
        }
    }
    http_answer(self->reply, RPC_OK, NULL, "text/plain; version=0.0.4; charset=utf-8", &self->body);
    free(self);
    return true;
}

void metrics_serve(http_request *request)
{
    server *host = request->host;
    scrape *self = memory_new(1, sizeof *self);
    *self = (scrape){host->hub, http_defer(request),
                     .family = host->config->stream_metrics ? 0 : COUNT_OF(stream_families)};
    hub_flush(host->hub);
    write_process(&self->body, host);
    write_totals(&self->body, host);
    write_models(&self->body, host->hub);
    for (const server_hooks *hooks = host->hooks; hooks; hooks = hooks->next)
        if (hooks->metrics)
            hooks->metrics(hooks->context, &self->body);
    server_run_sliced(host, write_streams, self);
}
