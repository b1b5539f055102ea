/* The RPC method history, and GET /api/history. */
#pragma once

#include "daemon/server.h"

extern const server_service history_output;
