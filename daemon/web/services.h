/* The ports for tools that do not speak the RPC protocol. */
#pragma once

#include "daemon/server.h"

extern const server_service web_http_service;     /* --http */
extern const server_service web_line_service;     /* --line */
extern const server_service web_line_out_service; /* --line-out */
