/* get, forecast and smooth: questions about one stream. */
#include <math.h>

#include "core/base/duration.h"
#include "core/base/memory.h"
#include "core/engine/rollback.h"
#include "daemon/query/methods.h"
#include "proto/rpc/names.h"
#include "proto/rpc/pack.h"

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

rpc_code query_reset(hub *streams, msgpack_object_array params, query_job *job)
{
    filterd_bytes *out = &job->result;
    filterd_error *error = &job->error;
    hub_stream *stream;
    rpc_code code = find_stream(streams, params, &stream, error);
    if (code)
        return code;
    if (hub_failure(streams))
        return rpc_fail(error, RPC_STORAGE, "%s", hub_failure(streams));
    hub_reset(streams, stream);
    job->stream = stream;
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

static void read_last(query_job *job, const hub_stream *stream)
{
    filterd_bytes *out = &job->result;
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
}

/* It does not wait for other clients' ticks, but a reload that has been answered must show. */
rpc_code query_get(hub *streams, msgpack_object_array params, query_job *job)
{
    hub_stream *stream;
    rpc_code code = find_stream(streams, params, &stream, &job->error);
    if (code)
        return code;
    if (hub_stream_is_changing(stream)) {
        job->stream = stream;
        job->read = read_last;
    } else {
        read_last(job, stream);
    }
    return RPC_OK;
}

static void pack_law(filterd_bytes *out, const double *mean, const double *cov, size_t n)
{
    pack_text(out, "mean");
    pack_reals(out, mean, n);
    pack_text(out, "cov");
    pack_matrix(out, cov, n);
}

/* A forecast or a smoothing. It has a copy of the stream, so that it can run on any thread. */
typedef struct {
    filterd_stream *state;
    char name[JOURNAL_MAX_NAME + 1];
    size_t history;   /* the latest ticks that the copy needs */
    size_t count;     /* of horizons, or of ticks to smooth */
    double seconds[]; /* the horizons */
} computation;

static void copy_stream(query_job *job, const named_stream *stream)
{
    computation *work = job->state;
    work->state = filterd_stream_copy(stream->state, work->history);
    if (work->state)
        return;
    free(work);
    job->compute = NULL;
    job->code = rpc_fail(&job->error, RPC_MEMORY, "out of memory");
}

static rpc_code leave_to_compute(query_job *job, hub_stream *stream, computation *work,
                                 void (*compute)(query_job *job))
{
    memcpy(work->name, stream->named.name, stream->named.name_size);
    job->state = work;
    job->stream = stream;
    job->take = copy_stream;
    job->compute = compute;
    return RPC_OK;
}

static void end_computation(computation *work, filterd_engine *engine)
{
    filterd_engine_free(engine);
    filterd_stream_free(work->state);
    free(work);
}

static rpc_code forecast_at(filterd_engine *engine, const filterd_stream *state, double seconds,
                            filterd_bytes *out, filterd_error *error)
{
    int64_t t;
    double ahead = round(seconds * DURATION_SECOND);
    if (ahead >= 0x1p63 || __builtin_add_overflow(filterd_stream_time(state), (int64_t)ahead, &t))
        return rpc_fail(error, RPC_BAD_PARAMS, "a horizon of %g s lies past the year 2262",
                        seconds);
    filterd_forecast laws[FILTERD_ENGINES];
    if (!filterd_engine_forecast(engine, state, (int64_t)ahead, laws, error))
        return RPC_UNSUPPORTED;

    const filterd_model_info *info = filterd_model_describe(filterd_stream_model(state));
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

static void compute_forecast(query_job *job)
{
    computation *work = job->state;
    filterd_engine *engine = filterd_engine_new(filterd_stream_model(work->state));
    pack_array(&job->result, work->count);
    for (size_t i = 0; i < work->count && !job->code; i++)
        job->code = forecast_at(engine, work->state, work->seconds[i], &job->result, &job->error);
    end_computation(work, engine);
}

rpc_code query_forecast(hub *streams, msgpack_object_array params, query_job *job)
{
    filterd_error *error = &job->error;
    hub_stream *stream;
    rpc_code code = find_stream(streams, params, &stream, error);
    if (code)
        return code;
    const msgpack_object *horizons = unpack_param(params, 1);
    if (!horizons || horizons->type != MSGPACK_OBJECT_ARRAY)
        return rpc_fail(error, RPC_BAD_PARAMS, "forecast takes [stream, [seconds, ...]]");
    size_t count = horizons->via.array.size;
    if (count > MAX_HORIZONS)
        return rpc_fail(error, RPC_LIMIT, "a forecast has at most %d horizons", MAX_HORIZONS);
    computation *work = memory_new(1, sizeof *work + count * sizeof(double));
    work->count = count;
    for (size_t i = 0; i < count; i++) {
        if (!unpack_real(&horizons->via.array.ptr[i], &work->seconds[i]) ||
            !(work->seconds[i] >= 0)) {
            free(work);
            return rpc_fail(error, RPC_BAD_PARAMS, "a horizon is a number of seconds, 0 or more");
        }
    }
    return leave_to_compute(job, stream, work, compute_forecast);
}

static void compute_smooth(query_job *job)
{
    computation *work = job->state;
    const filterd_model *model = filterd_stream_model(work->state);
    filterd_engine *engine = filterd_engine_new(model);
    size_t count;
    filterd_estimate *estimates =
        filterd_engine_smooth(engine, work->state, work->count, &count, &job->error);
    if (estimates) {
        rpc_template *form = rpc_template_new(model);
        pack_array(&job->result, count);
        for (size_t i = 0; i < count; i++)
            rpc_template_encode(form, work->name, strlen(work->name), &estimates[i], &job->result);
        rpc_template_free(form);
    }
    job->code = estimates ? RPC_OK : RPC_UNSUPPORTED;
    free(estimates);
    end_computation(work, engine);
}

rpc_code query_smooth(hub *streams, msgpack_object_array params, query_job *job)
{
    filterd_error *error = &job->error;
    hub_stream *stream;
    rpc_code code = find_stream(streams, params, &stream, error);
    if (code)
        return code;
    int64_t wanted;
    if (!unpack_int(unpack_param(params, 1), &wanted) || wanted < 1)
        return rpc_fail(error, RPC_BAD_PARAMS, "smooth takes [stream, n], with a whole n from 1");
    if (wanted > MAX_SMOOTHED && stream->model->info->history > MAX_SMOOTHED)
        return rpc_fail(error, RPC_LIMIT, "smooth gives at most %d ticks", MAX_SMOOTHED);
    computation *work = memory_new(1, sizeof *work);
    work->count = work->history = (size_t)wanted;
    return leave_to_compute(job, stream, work, compute_smooth);
}
