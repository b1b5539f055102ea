/* get, forecast and smooth: questions about one stream. */
#include <math.h>

#include "core/base/duration.h"
#include "core/base/memory.h"
#include "core/engine/engine.h"
#include "daemon/query/methods.h"
#include "proto/rpc/names.h"
#include "proto/rpc/pack.h"

/* These run on the loop, so their size is bounded. */
#define MAX_HORIZONS 1000
#define MAX_SMOOTHED 100000

/* The served stream that the first param names. */
static rpc_code find_stream(hub *streams, msgpack_object_array params, hub_stream **out,
                            filterd_error *error)
{
    msgpack_object_str name;
    char quoted[NAMES_QUOTE_SIZE];
    if (!unpack_str(unpack_param(params, 0), &name))
        return rpc_fail(error, RPC_BAD_PARAMS, "the first param is a stream's name, MODEL.KEY");
    *out = hub_find(streams, name.ptr, name.size);
    if (!*out || !(*out)->model->serving)
        return rpc_fail(error, RPC_UNKNOWN_STREAM, "no stream '%s'; one begins with its first tick",
                        names_quote(name.ptr, name.size, quoted));
    return RPC_OK;
}

rpc_code query_reset(hub *streams, msgpack_object_array params, filterd_bytes *out,
                     filterd_error *error)
{
    hub_stream *stream;
    rpc_code code = find_stream(streams, params, &stream, error);
    if (code)
        return code;
    if (hub_failure(streams))
        return rpc_fail(error, RPC_STORAGE, "%s", hub_failure(streams));
    hub_reset(streams, stream);
    pack_bool(out, true);
    return RPC_OK;
}

void query_pack_alarms(const hub_stream *stream, filterd_bytes *out)
{
    const char *names[FILTERD_MAX_ALARMS + 1];
    size_t count = hub_alarm_names(stream, names);
    pack_array(out, count);
    for (size_t i = 0; i < count; i++)
        pack_text(out, names[i]);
}

/* After a reload that renamed states or channels, nothing is known until the next tick. */
static void pack_last(const hub_stream *stream, filterd_bytes *out)
{
    const hub_model *model = stream->model;
    filterd_estimate last;
    double *unknown = NULL;
    if (!filterd_stream_last(stream->named.state, &last)) {
        unknown = memory_new(model->info->layout.size, sizeof *unknown);
        for (size_t i = 0; i < model->info->layout.size; i++)
            unknown[i] = NAN;
        last = (filterd_estimate){.seq = filterd_stream_seq(stream->named.state),
                                  .t = filterd_stream_time(stream->named.state),
                                  .flags = FILTERD_FLAG_RESET,
                                  .values = unknown};
    }
    rpc_template_encode_as(model->form, filterd_stream_last_hash(stream->named.state),
                           stream->named.name, stream->named.name_size, &last, out);
    free(unknown);
}

rpc_code query_get(hub *streams, msgpack_object_array params, filterd_bytes *out,
                   filterd_error *error)
{
    hub_stream *stream;
    rpc_code code = find_stream(streams, params, &stream, error);
    if (code)
        return code;
    size_t header = out->size;
    pack_last(stream, out);
    if (!out->failed)
        out->data[header] += 2;
    pack_text(out, "ids");
    pack_map(out, stream->named.ids.count);
    for (size_t i = 0; i < stream->named.ids.count; i++)
        pack_key_int(out, stream->named.ids.items[i].source, stream->named.ids.items[i].last);
    pack_text(out, "alarms");
    query_pack_alarms(stream, out);
    return RPC_OK;
}

static void pack_law(filterd_bytes *out, const double *mean, const double *cov, size_t n)
{
    pack_text(out, "mean");
    pack_reals(out, mean, n);
    pack_text(out, "cov");
    pack_matrix(out, cov, n);
}

static rpc_code forecast_at(filterd_engine *engine, const hub_stream *stream,
                            const msgpack_object *horizon, filterd_bytes *out, filterd_error *error)
{
    double seconds;
    int64_t t;
    if (!unpack_real(horizon, &seconds) || !(seconds >= 0))
        return rpc_fail(error, RPC_BAD_PARAMS, "a horizon is a number of seconds, 0 or more");
    double ahead = round(seconds * DURATION_SECOND);
    if (ahead >= 0x1p63 ||
        __builtin_add_overflow(filterd_stream_time(stream->named.state), (int64_t)ahead, &t))
        return rpc_fail(error, RPC_BAD_PARAMS, "a horizon of %g s lies past the year 2262",
                        seconds);
    filterd_forecast laws[FILTERD_ENGINES];
    if (!filterd_engine_forecast(engine, stream->named.state, (int64_t)ahead, laws, error))
        return RPC_UNSUPPORTED;

    const filterd_model_info *info = stream->model->info;
    size_t engines = 0;
    for (size_t kind = 0; kind < FILTERD_ENGINES; kind++)
        engines += laws[kind].mean != NULL;
    pack_map(out, 2 + engines);
    pack_key_real(out, "horizon", seconds);
    pack_key_int(out, "t", t);
    for (filterd_engine_kind kind = 0; kind < FILTERD_ENGINES; kind++) {
        if (!laws[kind].mean)
            continue;
        pack_text(out, filterd_engine_name(kind));
        pack_map(out, 3);
        pack_law(out, laws[kind].mean, laws[kind].cov, info->layout.engine[kind].states);
        pack_text(out, "y");
        pack_map(out, 2);
        pack_law(out, laws[kind].y_mean, laws[kind].y_cov, info->channels);
    }
    return RPC_OK;
}

rpc_code query_forecast(hub *streams, msgpack_object_array params, filterd_bytes *out,
                        filterd_error *error)
{
    hub_stream *stream;
    rpc_code code = find_stream(streams, params, &stream, error);
    if (code)
        return code;
    const msgpack_object *horizons = unpack_param(params, 1);
    if (!horizons || horizons->type != MSGPACK_OBJECT_ARRAY)
        return rpc_fail(error, RPC_BAD_PARAMS, "forecast takes [stream, [seconds, ...]]");
    if (horizons->via.array.size > MAX_HORIZONS)
        return rpc_fail(error, RPC_LIMIT, "a forecast has at most %d horizons", MAX_HORIZONS);

    filterd_engine *engine = filterd_engine_new(stream->model->model);
    size_t start = out->size;
    pack_array(out, horizons->via.array.size);
    for (size_t i = 0; i < horizons->via.array.size && !code; i++)
        code = forecast_at(engine, stream, &horizons->via.array.ptr[i], out, error);
    filterd_engine_free(engine);
    if (code)
        out->size = start;
    return code;
}

rpc_code query_smooth(hub *streams, msgpack_object_array params, filterd_bytes *out,
                      filterd_error *error)
{
    hub_stream *stream;
    rpc_code code = find_stream(streams, params, &stream, error);
    if (code)
        return code;
    int64_t wanted;
    if (!unpack_int(unpack_param(params, 1), &wanted) || wanted < 1)
        return rpc_fail(error, RPC_BAD_PARAMS, "smooth takes [stream, n], with a whole n from 1");
    const filterd_model_info *info = stream->model->info;
    if (wanted > MAX_SMOOTHED && info->history > MAX_SMOOTHED)
        return rpc_fail(error, RPC_LIMIT, "smooth gives at most %d ticks", MAX_SMOOTHED);

    size_t count;
    filterd_engine *engine = filterd_engine_new(stream->model->model);
    filterd_estimate *estimates =
        filterd_engine_smooth(engine, stream->named.state, (size_t)wanted, &count, error);
    filterd_engine_free(engine);
    if (!estimates)
        return RPC_UNSUPPORTED;
    pack_array(out, count);
    for (size_t i = 0; i < count; i++)
        rpc_template_encode(stream->model->form, stream->named.name, stream->named.name_size,
                            &estimates[i], out);
    free(estimates);
    return RPC_OK;
}
