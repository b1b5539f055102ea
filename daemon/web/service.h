/* --http: the HTTP port, with the dashboard, /api and /metrics. */
#pragma once

#include "daemon/server.h"

extern const server_service http_service;
