#include "daemon/hub/admission.h"

#include <inttypes.h>

#include "proto/rpc/names.h"

rpc_code admission_no_model(const hub_model *model, const char *stream, size_t size,
                            filterd_error *error)
{
    const char *dot = memchr(stream, '.', size);
    char quoted[NAMES_QUOTE_SIZE];
    names_quote(stream, dot ? (size_t)(dot - stream) : size, quoted);
    if (model && model->error)
        return rpc_fail(error, RPC_UNKNOWN_MODEL, "model %s did not load: %s", quoted,
                        model->error);
    return rpc_fail(error, RPC_UNKNOWN_MODEL, "no model '%s': the model directory has no %s.yaml",
                    quoted, quoted);
}

rpc_code admission_check_name(const config *settings, const hub_tick *tick, filterd_error *error)
{
    if (tick->stream_size > settings->max_name)
        return rpc_fail(error, RPC_BAD_NAME, "a stream name has %zu bytes, and max_name is %zu",
                        tick->stream_size, settings->max_name);
    return names_check_stream(tick->stream, tick->stream_size, error) ? RPC_OK : RPC_BAD_NAME;
}

rpc_code admission_check_tick(const config *settings, const hub_model *model, const hub_tick *tick,
                              int64_t now, filterd_error *error)
{
    if (tick->t > now && tick->t - now > settings->max_ahead)
        return rpc_fail(error, RPC_FUTURE,
                        "t is %.6g s past the daemon's clock, and max_ahead is %g s",
                        1e-9 * (double)(tick->t - now), 1e-9 * (double)settings->max_ahead);
    if (tick->value_count != model->info->fields)
        return rpc_fail(error, RPC_BAD_VALUES,
                        "the tick has %u values, and model %s has %zu fields", tick->value_count,
                        model->name, model->info->fields);
    if (tick->id && tick->id->source_size > RPC_MAX_SOURCE)
        return rpc_fail(error, RPC_BAD_PARAMS, "an id's source has at most %d bytes",
                        RPC_MAX_SOURCE);
    return RPC_OK;
}

rpc_code admission_check_id(const hub_stream *stream, const stream_id *id, filterd_error *error)
{
    const stream_source *known = stream_ids_find(&stream->named.ids, id);
    if (known && id->number <= known->last)
        return rpc_fail(error, RPC_DUPLICATE,
                        "id %" PRId64 " is not above its source's last, %" PRId64, id->number,
                        known->last);
    return RPC_OK;
}

bool admission_must_wait(const hub_stream *stream, const hub_tick *tick, int64_t t)
{
    const batch_entry *last = stream->queued;
    if (tick->t == RPC_NOW && last->newest > t &&
        last->newest > filterd_stream_time(stream->named.state))
        return true;
    return tick->id && (!last->id.source || !stream_id_same_source(tick->id, &last->id) ||
                        tick->id->number <= last->id.number);
}
