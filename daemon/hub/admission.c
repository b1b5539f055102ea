#include "daemon/hub/admission.h"

#include <inttypes.h>

#include "proto/rpc/names.h"

rpc_code admission_no_model(const hub_model *model, const char *stream, size_t size,
                            bool may_return, filterd_error *error)
{
    const char *dot = memchr(stream, '.', size);
    char quoted[NAMES_QUOTE_SIZE];
    names_quote(stream, dot ? (size_t)(dot - stream) : size, quoted);
    rpc_code code =
        may_return && model && hub_model_is_away(model) ? RPC_MODEL_AWAY : RPC_UNKNOWN_MODEL;
    if (model && model->error)
        return rpc_fail(error, code, "model %s did not load: %s", quoted, model->error);
    return rpc_fail(error, code, "no model '%s': the model directory has no %s.yaml", quoted,
                    quoted);
}

rpc_code admission_check_name(const config *settings, const hub_tick *tick, filterd_error *error)
{
    if (tick->stream_size > settings->max_name)
        return rpc_fail(error, RPC_BAD_NAME, "a stream name has %zu bytes, and max_name is %zu",
                        tick->stream_size, settings->max_name);
    return names_check_stream(tick->stream, tick->stream_size, error) ? RPC_OK : RPC_BAD_NAME;
}

bool admission_must_wait(const hub_stream *stream, const hub_tick *tick, int64_t t)
{
    int64_t newest = stream->queued->newest;
    if (tick->t == RPC_NOW && newest > t && newest > filterd_stream_time(stream->named.state))
        return true;
    if (!tick->id || stream_id_is_point(tick->id))
        return tick->id && t <= newest;
    const stream_source *known = stream_ids_find(&stream->named.ids, tick->id);
    return !known || (known->queued > known->last && tick->id->number <= known->queued);
}

/* The history reaches as far back as a tick can be accepted, which the points need not. */
static bool has_point(const named_stream *stream, const hub_tick *tick)
{
    return stream_ids_has_point(&stream->ids, tick->t, tick->values, tick->value_count) ||
           (tick->t < filterd_stream_time(stream->state) &&
            filterd_stream_has_tick(stream->state, tick->t, tick->values));
}

rpc_code admission_check_id(hub_stream *stream, const hub_tick *tick, filterd_error *error)
{
    const stream_id *id = tick->id;
    if (stream_id_is_point(id))
        return has_point(&stream->named, tick)
                   ? rpc_fail(error, RPC_DUPLICATE, "the stream has had this point")
                   : RPC_OK;
    stream_source *known = stream_ids_find(&stream->named.ids, id);
    if (known && id->number <= known->last)
        return rpc_fail(error, RPC_DUPLICATE,
                        "id %" PRId64 " is not above its source's last, %" PRId64, id->number,
                        known->last);
    if (known)
        known->queued = id->number;
    return RPC_OK;
}
