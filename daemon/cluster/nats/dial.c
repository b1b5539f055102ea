#include "daemon/cluster/nats/dial.h"

#include "core/base/memory.h"
#include "daemon/base/log.h"
#include "proto/cluster/wire.h"

#define MAX_SERVERS 64
#define WRITE_MS 2000 /* the longest that a stuck server can hold up a writer */
#define PING_MS 1000
#define UNANSWERED_PINGS 2 /* after which the server is given up for another */

/* With a .creds file, nats.c 3.4 sends no signature in one login of 256. */
#define LOGINS 4

/* The library's messages begin with their place in its sources. */
const char *dial_cause(natsStatus status)
{
    const char *detail = nats_GetLastError(NULL);
    detail = detail && strstr(detail, "): ") ? strstr(detail, "): ") + 3 : detail;
    return detail && *detail ? detail : natsStatus_GetText(status);
}

static void on_error(natsConnection *connection, natsSubscription *subscription, natsStatus status,
                     void *unused)
{
    (void)subscription, (void)unused;
    const char *detail = NULL;
    natsConnection_GetLastError(connection, &detail);
    log_limited("nats: %s", detail && *detail ? detail : natsStatus_GetText(status));
}

static natsStatus set_security(natsOptions *options, const config *settings)
{
    natsStatus status = NATS_OK;
    if (settings->nats_credentials)
        status = natsOptions_SetUserCredentialsFromFiles(options, settings->nats_credentials, NULL);
    if (!status && (settings->nats_ca || settings->nats_cert || strstr(settings->nats, "tls://")))
        status = natsOptions_SetSecure(options, true);
    if (!status && settings->nats_ca)
        status = natsOptions_LoadCATrustedCertificates(options, settings->nats_ca);
    if (!status && settings->nats_cert)
        status =
            natsOptions_LoadCertificatesChain(options, settings->nats_cert, settings->nats_key);
    return status;
}

static natsStatus set_servers(natsOptions *options, const char *servers)
{
    const char *urls[MAX_SERVERS];
    int count = 0;
    char *text = memory_strdup(servers), *rest = text;
    for (const char *url; count < MAX_SERVERS && (url = strtok_r(rest, ", ", &rest));)
        urls[count++] = url;
    natsStatus status = count ? natsOptions_SetServers(options, urls, count) : NATS_INVALID_ARG;
    free(text);
    return status;
}

static natsStatus set_options(natsOptions *options, const config *settings, const char *servers,
                              const char *name)
{
    natsOptions_SetName(options, name);
    natsOptions_SetIOBufSize(options, WIRE_MESSAGE_SIZE);
    natsOptions_SetSendAsap(options, true); /* or a thread would hold each message for 1 ms */
    natsOptions_SetWriteDeadline(options, WRITE_MS);
    natsOptions_SetPingInterval(options, PING_MS);
    natsOptions_SetMaxPingsOut(options, UNANSWERED_PINGS);
    natsOptions_SetAllowReconnect(options, false);
    natsOptions_UseGlobalMessageDelivery(options, true); /* one thread for all subscriptions */
    natsOptions_SetErrorHandler(options, on_error, NULL);
    natsStatus status = set_servers(options, servers);
    return status ? status : set_security(options, settings);
}

natsConnection *dial(const config *settings, const char *servers, const char *name,
                     filterd_error *error)
{
    natsOptions *options = NULL;
    natsConnection *connection = NULL;
    natsStatus status = natsOptions_Create(&options);
    if (!status)
        status = set_options(options, settings, servers, name);
    if (!status)
        status = natsConnection_Connect(&connection, options);
    for (int i = 1; i < LOGINS && status == NATS_CONNECTION_AUTH_FAILED; i++)
        status = natsConnection_Connect(&connection, options);
    natsOptions_Destroy(options);
    if (status) /* the URL may hold a password, so it is not repeated */
        filterd_error_set(error, 0, "cannot connect to NATS: %s", dial_cause(status));
    else if (natsConnection_GetMaxPayload(connection) < WIRE_MESSAGE_SIZE)
        filterd_error_set(error, 0, "the NATS server's max_payload must be %d or more",
                          WIRE_MESSAGE_SIZE);
    else
        return connection;
    natsConnection_Destroy(connection);
    return NULL;
}

/* A server that was only heard of gets the scheme and the secret of the first that is listed. */
void dial_add_discovered(filterd_bytes *servers, const config *settings, natsConnection *known)
{
    const char *first = settings->nats + strspn(settings->nats, ", ");
    size_t shared = strcspn(first, ", ");
    while (shared && !strchr("/@", first[shared - 1]))
        shared--;
    char **found = NULL;
    int count = 0;
    natsConnection_GetDiscoveredServers(known, &found, &count);
    for (int i = 0; i < count; i++) {
        const char *slash = strrchr(found[i], '/');
        filterd_bytes_printf(servers, ",%.*s%s", (int)shared, first, slash ? slash + 1 : found[i]);
        free(found[i]);
    }
    free(found);
}
