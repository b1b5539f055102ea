/* GET /api/live: a stream as it goes on, in parts that each have the form of `history`'s answer. */
#pragma once

#include "daemon/server.h"

extern const server_service live_output;
