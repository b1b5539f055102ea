/* What the dashboard asks beyond the RPC methods: a searched and sorted page of the streams, and
 * one stream's recent past and how to chart it. */
#include <math.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "daemon/base/clock.h"
#include "daemon/hub/condition.h"
#include "daemon/query/ranking.h"
#include "daemon/web/charts.h"
#include "daemon/web/routes.h"
#include "daemon/web/search.h"
#include "proto/rpc/names.h"
#include "proto/text/json.h"

#define DEFAULT_ROWS 50
#define MAX_ROWS 1000
#define MAX_OFFSET 1e7

typedef enum {
    BY_NAME,
    BY_RATE,
    BY_AGE,
    BY_SEQ,
    BY_NIS,
    BY_W2,
    BY_VALUE,
    BY_ALARMS,
    BY_HEALTH,
    COLUMNS
} column;

static const char *const column_names[COLUMNS] = {"name", "rate",  "age",    "seq",   "nis",
                                                  "w2",   "value", "alarms", "health"};

typedef struct {
    stream_search search;
    bool descending;
    column by;
    int64_t now;
    size_t total, matched;
    int64_t cpu; /* nanoseconds spent on it */
    ranking *order;
    http_later *reply;
    filterd_bytes rows;
    charts_headline headline; /* of the last stream's model */
} overview;

/* Streams come model by model, so finding the headline anew for each would be a waste. */
static const charts_headline *headline_of(const hub_stream *stream, charts_headline *known)
{
    if (strcmp(known->hash, stream->model->info->hash) != 0)
        *known = charts_find_headline(stream->model->model);
    return known;
}

static double headline_value(const hub_stream *stream, charts_headline *known)
{
    filterd_estimate last;
    return filterd_stream_last(stream->named.state, &last)
               ? last.values[headline_of(stream, known)->place]
               : NAN;
}

static double value_of(const hub_stream *stream, column by, int64_t now, charts_headline *known)
{
    switch (by) {
    case BY_RATE:
        return health_rate(&stream->health, stream->named.seen, now);
    case BY_AGE:
        return (double)(now - stream->named.seen) / DURATION_SECOND;
    case BY_SEQ:
        return (double)filterd_stream_seq(stream->named.state);
    case BY_NIS:
        return stream->health.nis;
    case BY_W2:
        return stream->health.w2;
    case BY_VALUE:
        return headline_value(stream, known);
    case BY_HEALTH:
        return condition_of(stream, now);
    case BY_ALARMS:
        return (double)hub_alarm_count(stream);
    default:
        return 0;
    }
}

static bool rank_stream(void *context, const hub_stream *stream, double *rank)
{
    overview *self = context;
    self->total++;
    if (!search_matches(&self->search, stream, self->now))
        return false;
    self->matched++;
    double value = value_of(stream, self->by, self->now, &self->headline);
    *rank = isnan(value) ? INFINITY : self->descending ? -value : value;
    return true;
}

static int names_descending(const char *a, const char *b)
{
    return strverscmp(b, a);
}

static void write_stream(filterd_bytes *out, const hub_stream *stream, int64_t now)
{
    charts_headline headline = charts_find_headline(stream->model->model);
    filterd_json_raw(out, "{\"name\":");
    filterd_json_string(out, stream->named.name);
    for (column by = BY_RATE; by < BY_ALARMS; by++) {
        filterd_bytes_printf(out, ",\"%s\":", column_names[by]);
        filterd_json_number(out, value_of(stream, by, now, &headline));
    }
    filterd_json_raw(out, ",\"value_of\":");
    filterd_json_string(out, headline.name);
    filterd_json_raw(out, ",\"health\":");
    filterd_json_string(out, condition_names[condition_of(stream, now)]);
    filterd_estimate last;
    filterd_json_raw(out, ",\"flags\":");
    filterd_json_flags(out, filterd_stream_last(stream->named.state, &last) ? last.flags : 0);
    filterd_json_raw(out, ",\"alarms\":[");
    const char *names[FILTERD_MAX_ALARMS + 1];
    for (size_t i = 0, count = hub_alarm_names(stream, names); i < count; i++) {
        filterd_json_raw(out, i ? "," : "");
        filterd_json_string(out, names[i]);
    }
    filterd_json_raw(out, "]}");
}

static bool read_order(http_request *request, overview *self)
{
    const char *sort = http_argument(request, "sort");
    if (!sort)
        return true;
    self->descending = *sort == '-';
    for (self->by = 0; self->by < COLUMNS; self->by++)
        if (strcmp(sort + self->descending, column_names[self->by]) == 0)
            return true;
    http_fail(request, 0, RPC_BAD_PARAMS,
              "sort must be name, rate, age, seq, nis, w2, value, alarms or health, after a - for "
              "largest first");
    return false;
}

static void add_row(void *context, const hub_stream *stream)
{
    overview *self = context;
    filterd_json_raw(&self->rows, self->rows.size ? "," : "");
    write_stream(&self->rows, stream, self->now);
}

static bool step_overview(void *context, int64_t deadline)
{
    overview *self = context;
    self->now = clock_wall();
    int64_t began = clock_read(CLOCK_THREAD_CPUTIME_ID);
    bool ended = ranking_step(self->order, deadline);
    self->cpu += clock_read(CLOCK_THREAD_CPUTIME_ID) - began;
    if (!ended)
        return false;
    filterd_bytes body = {.failed = !ranking_free(self->order) || self->rows.failed};
    filterd_bytes_printf(&body, "{\"total\":%zu,\"matched\":%zu,\"streams\":[", self->total,
                         self->matched);
    filterd_bytes_append(&body, self->rows.data, self->rows.size);
    filterd_bytes_printf(&body, "],\"cpu_seconds\":%.6f}\n", (double)self->cpu / DURATION_SECOND);
    http_answer(self->reply, RPC_OK, NULL, "application/json", &body);
    filterd_bytes_free(&self->rows);
    search_free(&self->search);
    free(self);
    return true;
}

void overview_streams(http_request *request)
{
    server *host = request->host;
    host->backend.watch(&host->backend, ">", true);
    overview asked = {0};
    double offset = 0, limit = DEFAULT_ROWS;
    if (!http_number(request, "offset", 0, MAX_OFFSET, &offset) ||
        !http_number(request, "limit", 1, MAX_ROWS, &limit) || !read_order(request, &asked) ||
        !search_read(request, &asked.search))
        return;
    overview *self = memcpy(memory_new(1, sizeof asked), &asked, sizeof asked);
    self->reply = http_defer(request);
    /* strverscmp puts pump.2 before pump.10. */
    self->order = ranking_new(
        host->hub,
        &(ranking_options){(size_t)offset, (size_t)limit, self, rank_stream,
                           self->by == BY_NAME && self->descending ? names_descending : strverscmp,
                           add_row});
    server_run_sliced(host, step_overview, self);
}

/* Replies if there is none. Its recent estimates are kept for as long as someone keeps asking. */
static const hub_stream *watched_stream(http_request *request)
{
    hub *streams = request->host->hub;
    const char *name = http_argument(request, "stream");
    server *host = request->host;
    if (name && strlen(name) <= host->config->max_name &&
        names_check_stream(name, strlen(name), NULL))
        host->backend.watch(&host->backend, name, true);
    hub_flush(streams);
    hub_stream *stream = name ? hub_find(streams, name, strlen(name)) : NULL;
    if (!stream || !stream->model->serving) {
        http_fail(request, 0, RPC_UNKNOWN_STREAM, "there is no stream '%.100s'", name ? name : "");
        return NULL;
    }
    recent_want(hub_recent(streams), &stream->recent);
    return stream;
}

void overview_recent(http_request *request)
{
    double after = 0;
    if (!http_number(request, "after", 0, (double)INT64_MAX, &after))
        return;
    const hub_stream *stream = watched_stream(request);
    if (!stream)
        return;
    filterd_bytes body = {0};
    filterd_model_info info = *stream->model->info;
    filterd_estimate estimate;
    filterd_json_raw(&body, "[");
    for (size_t i = 0; i < recent_count(stream->recent); i++) {
        const filterd_model *model = recent_get(stream->recent, i, &estimate);
        if (estimate.seq <= (uint64_t)after)
            continue;
        filterd_json_raw(&body, body.size > 1 ? "," : "");
        filterd_json_estimate(&body, filterd_model_describe(model), stream->named.name, &estimate);
    }
    if (recent_count(stream->recent) == 0 && filterd_stream_last(stream->named.state, &estimate) &&
        estimate.seq > (uint64_t)after) {
        memcpy(info.hash, filterd_stream_last_hash(stream->named.state), sizeof info.hash);
        filterd_json_estimate(&body, &info, stream->named.name, &estimate);
    }
    filterd_json_raw(&body, "]");
    http_reply_json(request, MHD_HTTP_OK, &body);
}

void overview_charts(http_request *request)
{
    const char *name = http_argument(request, "model");
    const hub_stream *stream = name ? NULL : watched_stream(request);
    const hub_model *model = name     ? hub_find_model(request->host->hub, name, strlen(name))
                             : stream ? stream->model
                                      : NULL;
    if (name && !(model && model->serving))
        http_fail(request, 0, RPC_UNKNOWN_MODEL, "there is no model '%.100s'", name);
    if (!model || !model->serving)
        return;
    filterd_bytes body = {0};
    filterd_json_raw(&body, "{");
    charts_write_hints(&body, model->model);
    filterd_json_raw(&body, ",\"stream\":");
    if (stream)
        write_stream(&body, stream, clock_wall());
    else
        filterd_json_raw(&body, "null");
    filterd_json_raw(&body, "}");
    http_reply_json(request, MHD_HTTP_OK, &body);
}
