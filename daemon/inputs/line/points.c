#include "daemon/inputs/line/points.h"

#include "proto/line/route.h"
#include "proto/rpc/names.h"

#define STRIDE 8 /* lines between two looks at the clock; a power of two */

/* Without a precision, a timestamp from late 2004 on in seconds, milliseconds or microseconds would
 * land in 1970. */
#define EARLIEST_SECONDS 1100000000
#define DAY_SECONDS 86400
#define END_OF_1970 (365 * DURATION_SECOND * DAY_SECONDS)

static void on_outcome(hub_sender *sender, const hub_outcome *outcome)
{
    point_sink *self = (point_sink *)sender;
    filterd_error error;
    if (hub_outcome_is_news(outcome, &error))
        self->refused(self, (int)outcome->tag, outcome->code, error.message);
}

void points_init(point_sink *self, server *host)
{
    self->sender.done = on_outcome;
    self->host = host;
}

void points_finish(point_sink *self)
{
    self->host->backend.forget(&self->host->backend, &self->sender);
    filterd_bytes_free(&self->stream);
}

/* For what never reached the hub. Without a name, it is the stream's that was last routed to. */
static void refuse(point_sink *self, const char *name, int line, rpc_code code, const char *cause)
{
    hub_count_refusal(self->host->hub, name ? name : (const char *)self->stream.data,
                      name ? strlen(name) : self->stream.size, code, cause);
    self->refused(self, line, code, cause);
}

/* A time within a day of the clock in some unit is in that unit. Others that may be in such a unit
 * are refused, unless the stream has shown that it counts nanoseconds from 0. */
static bool resolve_unit(point_sink *self, int64_t *t, filterd_error *error)
{
    static const struct {
        int64_t per_second;
        const char *name;
    } units[] = {{1, "s"}, {1000, "ms"}, {1000000, "us"}};
    const hub_stream *stream =
        hub_find(self->host->hub, (const char *)self->stream.data, self->stream.size);
    int64_t last = stream ? filterd_stream_time(stream->named.state) : INT64_MIN;
    int64_t now = clock_wall() / DURATION_SECOND;
    for (size_t i = 0; i < COUNT_OF(units) && (last == INT64_MIN || last > END_OF_1970); i++) {
        int64_t seconds = *t / units[i].per_second;
        if (seconds < EARLIEST_SECONDS || seconds > now + DAY_SECONDS)
            continue;
        if (seconds < now - DAY_SECONDS)
            return filterd_fail(error, 0,
                                "the timestamp %lld is in 1970 as nanoseconds; send nanoseconds, "
                                "or over HTTP add precision=%s or ns",
                                (long long)*t, units[i].name);
        *t *= DURATION_SECOND / units[i].per_second;
        return true;
    }
    self->guess_unit = false;
    return true;
}

static void submit(point_sink *self, const line_point *point, const double *values, size_t count)
{
    /* InfluxDB's senders count on a repeated point being harmless. */
    hub_tick tick = {.stream = (const char *)self->stream.data,
                     .stream_size = self->stream.size,
                     .t = point->timed ? point->t : RPC_NOW,
                     .values = values,
                     .value_count = (uint32_t)count,
                     .id = point->timed ? &STREAM_POINT_ID : NULL,
                     .sender = &self->sender,
                     .tag = (uint64_t)point->line};
    filterd_error error;
    if (self->guess_unit && point->timed && tick.t < END_OF_1970 &&
        !resolve_unit(self, &tick.t, &error))
        refuse(self, NULL, point->line, RPC_BAD_TIME, error.message);
    else
        server_submit(self->host, &tick, 1);
}

/* Several models may share a measurement, each with its own fields. */
static void take_point(point_sink *self, const line_point *point)
{
    double values[FILTERD_MAX_FIELDS];
    filterd_error error;
    const char *name = point->measurement; /* for a refusal */
    bool known = false, related = false;
    for (hub_model *model = hub_models(self->host->hub); model; model = model->hh.next) {
        const filterd_spec *spec = model->model ? model->info->spec : NULL;
        if (strcmp(spec ? line_measurement(model->name, spec) : model->name, point->measurement) !=
            0)
            continue;
        bool away = !model->serving && hub_model_is_away(model);
        bool parks = away && spec && self->sender.sends_once;
        if (away && !parks) {
            filterd_error_set(&error, 0, "model %s is not served just now: %s", model->name,
                              model->error ? model->error : "its file is gone");
            refuse(self, model->name, point->line, RPC_MODEL_AWAY, error.message);
            known = related = true;
        }
        if (!spec || !(model->serving || parks))
            continue;
        line_routing routing = line_route(point, model->name, spec, &self->stream, values, &error);
        name = self->stream.size ? NULL : model->name;
        if (routing == LINE_ROUTED)
            submit(self, point, values, spec->fields.count);
        else if (routing == LINE_UNFIT)
            refuse(self, name, point->line, RPC_BAD_VALUES, error.message);
        known = true;
        related |= routing != LINE_UNRELATED;
    }
    if (!known) {
        char quoted[NAMES_QUOTE_SIZE];
        filterd_error_set(&error, 0, "no model takes the measurement '%s'",
                          names_quote(point->measurement, strlen(point->measurement), quoted));
    }
    if (!related)
        refuse(self, name, point->line, known ? RPC_BAD_VALUES : RPC_UNKNOWN_MODEL, error.message);
}

bool points_submit(point_sink *self, line_reader *reader, line_input input, int64_t deadline)
{
    line_point point;
    filterd_error error;
    const size_t stride = hub_ticks_in_time(self->host->hub) < STRIDE ? 1 : STRIDE;
    for (size_t count = 0; !count || count & (stride - 1) || clock_steady() < deadline; count++) {
        if (deadline != INT64_MAX && hub_sender_is_full(self->host->hub, &self->sender))
            break;
        line_result got = line_reader_next(reader, input, &point, &error);
        if (got == LINE_MORE)
            return true;
        if (got == LINE_POINT)
            take_point(self, &point);
        else
            refuse(self, "", error.line, RPC_BAD_LINE, error.message);
    }
    return false;
}
