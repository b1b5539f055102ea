#include "daemon/web/guard.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <strings.h>

#include "daemon/base/log.h"

#define HOST_SIZE 256 /* DNS allows 253 */

/* The list has commas or spaces between its items, and an origin may end in a slash. */
static bool is_listed(const char *list, const char *name)
{
    size_t size = strlen(name);
    while (list && *(list += strspn(list, ", /"))) {
        size_t item = strcspn(list, ", ");
        if (item - (list[item - 1] == '/') == size && strncasecmp(list, name, size) == 0)
            return true;
        list += item;
    }
    return false;
}

static void strip_port(const char *authority, char host[HOST_SIZE])
{
    bool bracketed = *authority == '[';
    authority += bracketed;
    snprintf(host, HOST_SIZE, "%.*s", (int)strcspn(authority, bracketed ? "]" : ":"), authority);
}

/* A page elsewhere can point its own name at this address (DNS rebinding), but cannot make the
 * browser send another name than its own. */
static bool is_our_host(const config *settings, const char *authority)
{
    char host[HOST_SIZE], own[HOST_SIZE];
    struct in6_addr address;
    strip_port(authority, host);
    strip_port(settings->http ? settings->http : "localhost", own);
    return inet_pton(AF_INET, host, &address) == 1 || inet_pton(AF_INET6, host, &address) == 1 ||
           strcasecmp(host, "localhost") == 0 || strcasecmp(host, own) == 0 ||
           is_listed(settings->http_hosts, host) || is_listed(settings->http_hosts, authority);
}

/* The scheme is left aside, since a proxy may have ended TLS. */
static bool is_same_origin(const char *origin, const char *authority)
{
    const char *rest = strstr(origin, "://");
    return rest && authority && strcasecmp(rest + 3, authority) == 0;
}

bool guard_site(http_request *request)
{
    const config *settings = request->host->config;
    const char *host = http_header(request, "Host"), *origin = http_header(request, "Origin");
    if (host && !is_our_host(settings, host)) {
        log_limited("http: refused the Host '%.100s', which is not in --http-hosts", host);
        http_fail(request, 0, RPC_FORBIDDEN,
                  "this daemon does not go by the name '%.100s'; add it to --http-hosts", host);
        return false;
    }
    if (!origin || is_same_origin(origin, host))
        return true;
    if (is_listed(settings->http_origins, origin)) {
        request->origin = origin;
        return true;
    }
    log_limited("http: refused the Origin '%.100s', which is not in --http-origins", origin);
    http_fail(request, 0, RPC_FORBIDDEN,
              "pages of '%.100s' may not call this daemon; add it to --http-origins", origin);
    return false;
}

static access_level check(const tokens *set, const char *token)
{
    return token ? tokens_check(set, token, strlen(token)) : ACCESS_NONE;
}

/* Prometheus sends Bearer, clients of InfluxDB 2 Token, and those of InfluxDB 1 a password. An
 * EventSource can only put it in the address. */
static access_level access_of(const http_request *request, const tokens *set)
{
    const char *header = http_header(request, "Authorization");
    if (!header) {
        const char *token = http_argument(request, "token");
        return check(set, token ? token : http_argument(request, "p"));
    }
    if (strncasecmp(header, "Bearer ", 7) == 0 || strncasecmp(header, "Token ", 6) == 0)
        return check(set, strchr(header, ' ') + 1);
    char *password = NULL;
    char *user = MHD_basic_auth_get_username_password(request->connection, &password);
    access_level level = check(set, password);
    MHD_free(user);
    MHD_free(password);
    return level;
}

bool guard_token(http_request *request, access_level needed)
{
    server *host = request->host;
    if (needed == ACCESS_NONE || !host->tokens)
        return true;
    access_level level = access_of(request, host->tokens);
    if (level >= needed)
        return true;
    host->stats.auth_failures++;
    if (level == ACCESS_NONE)
        http_fail(request, 0, RPC_UNAUTHORIZED,
                  "a valid token is needed; send Authorization: Bearer TOKEN");
    else
        http_fail(request, 0, RPC_FORBIDDEN, "this token may only read");
    return false;
}
