#include "proto/rpc/errors.h"

static const char *const names[RPC_CODES] = {
    [RPC_DUPLICATE] = "duplicate",
    [RPC_FUTURE] = "future",
    [RPC_UNKNOWN_MODEL] = "unknown_model",
    [RPC_BAD_NAME] = "bad_name",
    [RPC_BAD_TIME] = "bad_time",
    [RPC_BAD_VALUES] = "bad_values",
    [RPC_BAD_PARAMS] = "bad_params",
    [RPC_BAD_LINE] = "bad_line",
    [RPC_MAX_STREAMS] = "max_streams",
    [RPC_STORAGE] = "storage",
    [RPC_UNAVAILABLE] = "unavailable",
    [RPC_UNKNOWN_METHOD] = "unknown_method",
    [RPC_UNKNOWN_STREAM] = "unknown_stream",
    [RPC_UNKNOWN_SUBSCRIPTION] = "unknown_subscription",
    [RPC_UNSUPPORTED] = "unsupported",
    [RPC_UNAUTHORIZED] = "unauthorized",
    [RPC_FORBIDDEN] = "forbidden",
    [RPC_LIMIT] = "limit",
    [RPC_MALFORMED] = "malformed",
    [RPC_MODEL_AWAY] = "unknown_model",
};

const char *rpc_code_name(rpc_code code)
{
    return code < RPC_DUPLICATE ? filterd_status_code((filterd_status)code) : names[code];
}
