/* POST /ticks: JSON lines. */
#pragma once

#include "daemon/server.h"

extern const server_service json_input;
