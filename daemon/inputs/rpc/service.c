#include "daemon/inputs/rpc/ticks.h"
#include "daemon/services.h"

static const rpc_method methods[] = {
    {"tick", ticks_call_one, ACCESS_WRITE, RPC_SUBMITS},
    {"ticks", ticks_call_packed, ACCESS_WRITE, RPC_SUBMITS},
    {"resume", ticks_call_resume, ACCESS_READ, RPC_IN_TURN},
    {0},
};

const server_service rpc_input = {
    .rpc = &(const rpc_handlers){methods, .shortcut = ticks_take_plain, .leaving = ticks_abandon}};
