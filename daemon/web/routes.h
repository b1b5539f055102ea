/* The HTTP port's own routes. docs/http.md describes each. */
#pragma once

#include "daemon/web/http.h"

extern const http_route routes_builtin[];

/* Checks a request's headers, and sets its route and service. Otherwise it replies. */
void routes_admit(http_request *request, const char *method);

http_handler api_get, api_streams, api_models, api_stats, api_forecast, api_smooth;
http_handler overview_streams, overview_charts, overview_recent;
http_handler metrics_serve;
