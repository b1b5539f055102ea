/* The rules by which a tick is refused before it reaches an engine. */
#pragma once

#include "daemon/base/config.h"
#include "daemon/hub/batch.h"

/* For a stream that is new. */
rpc_code admission_check_name(const config *settings, const hub_tick *tick, filterd_error *error);

/* Says why the model of this stream, which may be NULL, is not served. If its files have only just
 * gone or broken, and `may_return`, the code is RPC_MODEL_AWAY. */
rpc_code admission_no_model(const hub_model *model, const char *stream, size_t size,
                            bool may_return, filterd_error *error);

/* The rules that need nothing of the stream. `now` is the wall clock. */
static inline rpc_code admission_check_tick(const config *settings, const hub_model *model,
                                            const hub_tick *tick, int64_t now, filterd_error *error)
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

/* Whether the tick, at time t, must wait until the stream's queued ticks have run. The engine may
 * yet refuse those, and a refused tick leaves no id or time behind. */
bool admission_must_wait(const hub_stream *stream, const hub_tick *tick, int64_t t);

/* For a tick that has an id, and need not wait. An id that passes is noted as queued. */
rpc_code admission_check_id(hub_stream *stream, const hub_tick *tick, filterd_error *error);
