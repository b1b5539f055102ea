/* GET /events: Server-Sent Events. */
#pragma once

#include "daemon/server.h"

extern const server_service events_output;
