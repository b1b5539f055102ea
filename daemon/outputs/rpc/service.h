/* The RPC methods subscribe and unsubscribe. */
#pragma once

#include "daemon/server.h"

extern const server_service rpc_output;
