/* The RPC methods history and alarms, and the same under GET /api/. */
#pragma once

#include "daemon/server.h"

extern const server_service history_output;
