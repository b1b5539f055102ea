#include "daemon/inputs/rpc/service.h"

#include "daemon/inputs/rpc/ticks.h"

static const rpc_method methods[] = {
    {"tick", ACCESS_WRITE, ticks_call_one, RPC_SUBMITS},
    {"ticks", ACCESS_WRITE, ticks_call_packed, RPC_SUBMITS},
    {0},
};

const server_service rpc_input = {.rpc =
                                      &(const rpc_handlers){methods, .shortcut = ticks_take_plain}};
