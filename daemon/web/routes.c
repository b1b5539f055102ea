#include "daemon/web/routes.h"

#include "core/base/memory.h"
#include "daemon/web/assets.h"
#include "daemon/web/guard.h"

static struct MHD_Response *empty_response(void)
{
    return MHD_create_response_from_buffer(0, NULL, MHD_RESPMEM_PERSISTENT);
}

static const asset *find_asset(const char *path)
{
    for (const asset *file = assets; file->path; file++)
        if (strcmp(file->path, strcmp(path, "/") == 0 ? "/index.html" : path) == 0)
            return file;
    return NULL;
}

static void serve_asset(http_request *request)
{
    const asset *file = find_asset(request->path);
    http_send(
        request, MHD_HTTP_OK, file->type,
        MHD_create_response_from_buffer(file->size, (void *)file->data, MHD_RESPMEM_PERSISTENT));
}

/* The cause may name files, so it is kept for those who may read. */
static void serve_health(http_request *request)
{
    server *host = request->host;
    const char *failure = server_failure(host);
    filterd_bytes body = {0};
    if (failure)
        filterd_bytes_printf(&body, "failing: %s\n", host->tokens ? "see the log" : failure);
    else
        filterd_bytes_printf(&body, "ok\n");
    http_reply(request, failure ? MHD_HTTP_SERVICE_UNAVAILABLE : MHD_HTTP_OK,
               "text/plain; charset=utf-8", &body);
}

/* InfluxDB's clients test a connection so, and read that header. */
static void serve_ping(http_request *request)
{
    struct MHD_Response *response = empty_response();
    if (response)
        MHD_add_response_header(response, "X-Influxdb-Version", "filterd-" FILTERD_VERSION);
    http_send(request, MHD_HTTP_NO_CONTENT, NULL, response);
}

const http_route routes_builtin[] = {
    {"/metrics", false, ACCESS_READ, metrics_serve},
    {"/healthz", false, ACCESS_NONE, serve_health},
    {"/ping", false, ACCESS_NONE, serve_ping},
    {"/api/get", false, ACCESS_READ, api_get},
    {"/api/streams", false, ACCESS_READ, api_streams},
    {"/api/models", false, ACCESS_READ, api_models},
    {"/api/stats", false, ACCESS_READ, api_stats},
    {"/api/forecast", false, ACCESS_READ, api_forecast},
    {"/api/smooth", false, ACCESS_READ, api_smooth},
    {"/api/overview", false, ACCESS_READ, overview_streams},
    {"/api/charts", false, ACCESS_READ, overview_charts},
    {"/api/recent", false, ACCESS_READ, overview_recent},
    {0},
};

/* The dashboard's files hold no data, and must load for it to ask for a token. */
static const http_route asset_route = {NULL, false, ACCESS_NONE, serve_asset};

static const http_route *find_route(http_request *request)
{
    const server *host = request->host;
    for (size_t i = 0; host->services[i]; i++) {
        request->service = host->states[i];
        for (const http_route *route = host->services[i]->routes; route && route->path; route++)
            if (strcmp(route->path, request->path) == 0)
                return route;
    }
    return find_asset(request->path) ? &asset_route : NULL;
}

/* Answers a browser's preflight, or a wrong method. */
static void list_methods(http_request *request, const http_route *route, unsigned status)
{
    struct MHD_Response *response = empty_response();
    if (response) {
        MHD_add_response_header(response, "Allow", route->post ? "POST" : "GET, HEAD");
        MHD_add_response_header(response, "Access-Control-Allow-Headers",
                                "Authorization, Content-Type, Content-Encoding, Last-Event-ID");
    }
    http_send(request, status, NULL, response);
}

void routes_admit(http_request *request, const char *method)
{
    if (!guard_site(request))
        return;
    const http_route *route = find_route(request);
    bool reads = strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0;
    bool probe = route && (route->begin == serve_health || route->begin == metrics_serve);
    if (request->past_limit && !probe && !server_admit_connection(request->host, "http"))
        http_fail(request, MHD_HTTP_SERVICE_UNAVAILABLE, RPC_LIMIT,
                  "no room for another connection: max_connections is %zu",
                  request->host->config->max_connections);
    else if (!route)
        http_fail(request, 0, RPC_UNKNOWN_METHOD,
                  "there is no %.100s; try /, /events, /metrics, /healthz, /write, /ticks or "
                  "/api/{get,streams,models,stats,forecast,smooth}",
                  request->path);
    else if (strcmp(method, "OPTIONS") == 0)
        list_methods(request, route, MHD_HTTP_NO_CONTENT);
    else if (route->post ? strcmp(method, "POST") != 0 : !reads)
        list_methods(request, route, MHD_HTTP_METHOD_NOT_ALLOWED);
    else if (guard_token(request, route->needs))
        request->route = route;
}
