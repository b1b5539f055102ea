/* The RPC methods tick and ticks. */
#pragma once

#include "daemon/server.h"

extern const server_service rpc_input;
