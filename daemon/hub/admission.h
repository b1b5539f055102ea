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
rpc_code admission_check_tick(const config *settings, const hub_model *model, const hub_tick *tick,
                              int64_t now, filterd_error *error);

/* Whether the tick, at time t, must wait until the stream's queued ticks have run. The engine may
 * yet refuse those, and a refused tick leaves no id or time behind. */
bool admission_must_wait(const hub_stream *stream, const hub_tick *tick, int64_t t);

/* For a tick that has an id, and need not wait. An id that passes is noted as queued. */
rpc_code admission_check_id(hub_stream *stream, const hub_tick *tick, filterd_error *error);
