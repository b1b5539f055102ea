/* --line-out: InfluxDB line protocol to one TCP address. */
#pragma once

#include "daemon/server.h"

extern const server_service line_output;
