#include "daemon/inputs/line/points.h"

#include "proto/line/route.h"
#include "proto/rpc/names.h"

static void on_outcome(hub_sender *sender, const hub_outcome *outcome)
{
    point_sink *self = (point_sink *)sender;
    filterd_error error;
    if (outcome->code < RPC_DUPLICATE) /* the engine's causes do not name the stream */
        filterd_error_set(&error, 0, "%s: %s", outcome->stream, outcome->cause);
    else
        filterd_error_set(&error, 0, "%s", outcome->cause);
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

/* For what never reached the hub, which counts the rest. */
static void refuse(point_sink *self, int line, rpc_code code, const char *cause)
{
    self->host->stats.refused[code]++;
    self->refused(self, line, code, cause);
}

static void submit(point_sink *self, const line_point *point, const double *values, size_t count)
{
    hub_tick tick = {.stream = (const char *)self->stream.data,
                     .stream_size = self->stream.size,
                     .t = point->timed ? point->t : RPC_NOW,
                     .values = values,
                     .value_count = count,
                     .sender = &self->sender,
                     .tag = (uint64_t)point->line};
    server_submit(self->host, &tick, 1);
}

/* Several models may share a measurement, each with its own fields. */
static void take_point(point_sink *self, const line_point *point)
{
    double values[FILTERD_MAX_FIELDS];
    filterd_error error;
    bool known = false, related = false;
    for (hub_model *model = hub_models(self->host->hub); model; model = model->hh.next) {
        const filterd_spec *spec = model->serving ? model->info->spec : NULL;
        if (!spec || strcmp(line_measurement(model->name, spec), point->measurement) != 0)
            continue;
        line_routing routing = line_route(point, model->name, spec, &self->stream, values, &error);
        if (routing == LINE_ROUTED)
            submit(self, point, values, spec->fields.count);
        else if (routing == LINE_UNFIT)
            refuse(self, point->line, RPC_BAD_VALUES, error.message);
        known = true;
        related |= routing != LINE_UNRELATED;
    }
    if (!known) {
        char quoted[NAMES_QUOTE_SIZE];
        filterd_error_set(&error, 0, "no model takes the measurement '%s'",
                          names_quote(point->measurement, strlen(point->measurement), quoted));
    }
    if (!related)
        refuse(self, point->line, known ? RPC_BAD_VALUES : RPC_UNKNOWN_MODEL, error.message);
}

void points_submit(point_sink *self, line_reader *reader, line_input input)
{
    line_point point;
    filterd_error error;
    for (line_result got; (got = line_reader_next(reader, input, &point, &error)) != LINE_MORE;) {
        if (got == LINE_POINT)
            take_point(self, &point);
        else
            refuse(self, error.line, RPC_BAD_LINE, error.message);
    }
}
