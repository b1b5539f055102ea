/* The errors that the daemon answers with. docs/protocol.md gives their meanings. */
#pragma once

#include "core/base/error.h"
#include "core/model/estimate.h"

typedef enum {
    RPC_OK,
    /* Causes for refusing a tick. The first five are the engine's, with its numbers. */
    RPC_LATE = FILTERD_REFUSED_LATE,
    RPC_INFINITE = FILTERD_REFUSED_INFINITE,
    RPC_FORMULA = FILTERD_REFUSED_FORMULA,
    RPC_SAME_TIME = FILTERD_REFUSED_SAME_TIME,
    RPC_MEMORY = FILTERD_REFUSED_MEMORY,
    RPC_DUPLICATE = FILTERD_STATUSES,
    RPC_FUTURE,
    RPC_UNKNOWN_MODEL,
    RPC_BAD_NAME,
    RPC_BAD_TIME,
    RPC_BAD_VALUES,
    RPC_BAD_PARAMS,
    RPC_BAD_LINE,
    RPC_MAX_STREAMS,
    RPC_STORAGE,
    RPC_UNAVAILABLE,
    RPC_TICK_CODES,

    RPC_UNKNOWN_METHOD = RPC_TICK_CODES,
    RPC_UNKNOWN_STREAM,
    RPC_UNKNOWN_SUBSCRIPTION,
    RPC_UNSUPPORTED,
    RPC_UNAUTHORIZED,
    RPC_FORBIDDEN,
    RPC_LIMIT,
    RPC_MALFORMED,
    RPC_MODEL_AWAY, /* `unknown_model` for a model that may be back in a moment; counted as that */
    RPC_CODES
} rpc_code;

/* "late", "unknown_model" and so on. */
const char *rpc_code_name(rpc_code code);

/* Whether the cause may pass, so that what was refused is worth sending again. */
static inline bool rpc_code_may_pass(rpc_code code)
{
    return code == RPC_MEMORY || code == RPC_STORAGE || code == RPC_UNAVAILABLE ||
           code == RPC_MODEL_AWAY;
}

/* Sets the error's message, and is the code: `return rpc_fail(error, RPC_LIMIT, "...")`. */
#define rpc_fail(error, code, ...) (filterd_error_set(error, 0, __VA_ARGS__), (code))
