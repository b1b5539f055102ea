/* InfluxDB line protocol. */
#pragma once

#include "daemon/server.h"

extern const server_service line_tcp_input;  /* --line */
extern const server_service line_http_input; /* POST /write */
