#include "daemon/inputs/rpc/service.h"

#include "daemon/inputs/rpc/ticks.h"

static const rpc_method methods[] = {
    {"tick", ticks_call_one, ACCESS_WRITE, RPC_SUBMITS},
    {"ticks", ticks_call_packed, ACCESS_WRITE, RPC_SUBMITS},
    {0},
};

const server_service rpc_input = {.rpc =
                                      &(const rpc_handlers){methods, .shortcut = ticks_take_plain}};
