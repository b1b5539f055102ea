#include "daemon/cluster/nats/greeting.h"

#include <jansson.h>
#include <netdb.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static const struct timeval patience = {.tv_sec = 2};

/* The URL is SCHEME://[SECRET@]HOST:PORT, and is cut up in place. -1 on failure. */
static int connect_to(char *url)
{
    char *port = strrchr(url, ':'), *host = port;
    if (!port)
        return -1;
    while (host > url && !strchr("/@[", host[-1]))
        host--;
    *port++ = '\0';
    host[strcspn(host, "]")] = '\0';
    struct addrinfo *found = NULL;
    if (getaddrinfo(host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found))
        return -1;
    int line = -1;
    for (const struct addrinfo *at = found; at && line < 0; at = at->ai_next) {
        line = socket(at->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
        setsockopt(line, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
        setsockopt(line, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
        if (line >= 0 && connect(line, at->ai_addr, at->ai_addrlen)) {
            close(line);
            line = -1;
        }
    }
    freeaddrinfo(found);
    return line;
}

nats_greeting nats_greeting_of(natsConnection *connection)
{
    nats_greeting heard = {0};
    char url[4096] = "", word[sizeof "INFO" - 1];
    natsConnection_GetConnectedUrl(connection, url, sizeof url);
    int line = connect_to(url);
    if (line < 0)
        return heard;
    json_t *info = recv(line, word, sizeof word, MSG_WAITALL) == sizeof word
                       ? json_loadfd(line, JSON_DISABLE_EOF_CHECK, NULL)
                       : NULL;
    close(line);
    const char *version = json_string_value(json_object_get(info, "version"));
    snprintf(heard.version, sizeof heard.version, "%s", version ? version : "");
    heard.clustered = json_object_get(info, "cluster") != NULL;
    json_decref(info);
    return heard;
}
