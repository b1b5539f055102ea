/* What the HTTP port serves. docs/http.md describes each route. */
#pragma once

#include "daemon/web/http.h"

typedef void http_handler(http_request *request);

typedef struct http_route {
    const char *path;
    bool post; /* else GET and HEAD */
    access_level needs;
    http_handler *begin;
} http_route;

/* Checks a request's headers and finds its route. Otherwise replies, and is NULL. */
const http_route *routes_admit(http_request *request, const char *method);

http_handler api_get, api_streams, api_models, api_stats, api_forecast, api_smooth;
http_handler overview_streams, overview_charts, overview_recent;
http_handler metrics_serve, events_serve, uploads_serve;
