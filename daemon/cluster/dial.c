#include "daemon/cluster/dial.h"

#include "daemon/base/log.h"
#include "daemon/cluster/wire.h"

#define MAX_SERVERS 64
#define WRITE_MS 2000 /* the longest that a stuck server can hold up a writer */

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

/* The URL may hold a password, so it is not repeated. */
static void *fail(natsStatus status, filterd_error *error)
{
    filterd_error_set(error, 0, "cannot connect to NATS: %s", dial_cause(status));
    return NULL;
}

natsOptions *dial_options(const config *settings, const char *name, filterd_error *error)
{
    natsOptions *options = NULL;
    natsStatus status = natsOptions_Create(&options);
    if (status)
        return fail(status, error);
    natsOptions_SetName(options, name);
    natsOptions_SetIOBufSize(options, WIRE_MESSAGE_SIZE);
    natsOptions_SetSendAsap(options, true); /* or a thread would hold each message for 1 ms */
    natsOptions_SetWriteDeadline(options, WRITE_MS);
    natsOptions_SetErrorHandler(options, on_error, NULL);
    status = set_security(options, settings);
    if (!status)
        return options;
    fail(status, error);
    natsOptions_Destroy(options);
    return NULL;
}

/* A server that was only heard of gets the scheme and the secret of the first that is listed. */
static void add_discovered(filterd_bytes *urls, const char *list, natsConnection *known)
{
    list += strspn(list, ", ");
    size_t shared = strcspn(list, ", ");
    while (shared && !strchr("/@", list[shared - 1]))
        shared--;
    char **found = NULL;
    int count = 0;
    natsConnection_GetDiscoveredServers(known, &found, &count);
    for (int i = 0; i < count; i++) {
        const char *slash = strrchr(found[i], '/');
        filterd_bytes_printf(urls, ",%.*s%s", (int)shared, list, slash ? slash + 1 : found[i]);
        free(found[i]);
    }
    free(found);
}

natsConnection *dial(natsOptions *options, const char *list, natsConnection *known,
                     filterd_error *error)
{
    filterd_bytes text = {0};
    filterd_bytes_printf(&text, "%s", list);
    if (known)
        add_discovered(&text, list, known);
    wire_put_byte(&text, 0);
    wire_require(&text);
    const char *urls[MAX_SERVERS];
    int count = 0;
    char *rest = (char *)text.data;
    for (const char *url; count < MAX_SERVERS && (url = strtok_r(rest, ", ", &rest));)
        urls[count++] = url;
    natsConnection *connection = NULL;
    natsStatus status = count ? natsOptions_SetServers(options, urls, count) : NATS_INVALID_ARG;
    if (!status)
        status = natsConnection_Connect(&connection, options);
    for (int i = 1; i < LOGINS && status == NATS_CONNECTION_AUTH_FAILED; i++)
        status = natsConnection_Connect(&connection, options);
    filterd_bytes_free(&text);
    return status ? fail(status, error) : connection;
}
