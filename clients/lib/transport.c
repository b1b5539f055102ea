#include "clients/lib/transport.h"

#include <arpa/inet.h>
#include <errno.h>
#include <gnutls/gnutls.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "core/base/duration.h"
#include "core/base/memory.h"

/* A subscriber only listens, so it takes probes to notice a host that has vanished: within
 * 15 s + 3 x 5 s. */
enum {
    KEEPALIVE_IDLE_SECONDS = 15,
    KEEPALIVE_INTERVAL_SECONDS = 5,
    KEEPALIVE_PROBES = 3
};

struct transport {
    int fd;
    gnutls_session_t session; /* NULL without TLS */
    gnutls_certificate_credentials_t trust;
    char host[NI_MAXHOST];
};

int64_t transport_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * DURATION_SECOND + now.tv_nsec;
}

static short wait_on_socket(int fd, short events, int64_t deadline)
{
    struct pollfd watch = {.fd = fd, .events = events};
    int ready;
    do {
        int64_t now = transport_now(), left = deadline > now ? deadline - now : 0;
        struct timespec span = {left / DURATION_SECOND, left % DURATION_SECOND};
        ready = ppoll(&watch, 1, &span, NULL);
    } while (ready < 0 && errno == EINTR);
    /* A hang-up counts as every event, so that the next read or write names its cause. */
    if (watch.revents & (POLLERR | POLLHUP))
        return events;
    return watch.revents;
}

short transport_wait(transport *self, short events, int64_t deadline)
{
    if ((events & POLLIN) && self->session && gnutls_record_check_pending(self->session))
        return POLLIN;
    return wait_on_socket(self->fd, events, deadline);
}

/* Copies the host, and returns the port's text or NULL. */
static const char *split_address(const char *address, char host[NI_MAXHOST])
{
    const char *colon = strrchr(address, ':');
    if (!colon)
        return NULL;
    char *end;
    long port = strtol(colon + 1, &end, 10);
    if (*end || port < 1 || port > UINT16_MAX)
        return NULL;
    int bracket = address[0] == '[' && colon[-1] == ']';
    snprintf(host, NI_MAXHOST, "%.*s", (int)(colon - address) - 2 * bracket, address + bracket);
    return host[0] ? colon + 1 : NULL;
}

static void set_option(int fd, int level, int name, int value)
{
    (void)setsockopt(fd, level, name, &value, sizeof value);
}

/* The socket, or a negated errno. */
static int connect_to(const struct addrinfo *place, int64_t deadline)
{
    int fd = socket(place->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    int problem = connect(fd, place->ai_addr, place->ai_addrlen) ? errno : 0;
    if (problem == EINPROGRESS) {
        problem = ETIMEDOUT;
        if (wait_on_socket(fd, POLLOUT, deadline))
            getsockopt(fd, SOL_SOCKET, SO_ERROR, &problem, &(socklen_t){sizeof problem});
    }
    if (problem) {
        close(fd);
        return -problem;
    }
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_SECONDS);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_INTERVAL_SECONDS);
    set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES);
    return fd;
}

static bool open_socket(transport *self, const char *port, int64_t deadline, filterd_error *error)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *places;
    int status = getaddrinfo(self->host, port, &hints, &places);
    if (status)
        return filterd_fail(error, 0, "%s", gai_strerror(status));
    for (struct addrinfo *place = places; place && self->fd < 0; place = place->ai_next)
        self->fd = connect_to(place, deadline);
    freeaddrinfo(places);
    return self->fd >= 0 || filterd_fail(error, 0, "%s", strerror(-self->fd));
}

static bool load_trust(transport *self, const char *ca_file, filterd_error *error)
{
    int count = gnutls_certificate_allocate_credentials(&self->trust);
    if (count == 0)
        count = ca_file ? gnutls_certificate_set_x509_trust_file(self->trust, ca_file,
                                                                 GNUTLS_X509_FMT_PEM)
                        : gnutls_certificate_set_x509_system_trust(self->trust);
    return count > 0 ||
           filterd_fail(error, 0, "no certificates in %s: %s", ca_file ? ca_file : "the system",
                        count ? gnutls_strerror(count) : "it should be in PEM format");
}

static void explain_distrust(gnutls_session_t session, filterd_error *error)
{
    gnutls_datum_t text = {0};
    gnutls_certificate_verification_status_print(gnutls_session_get_verify_cert_status(session),
                                                 GNUTLS_CRT_X509, &text, 0);
    filterd_error_set(error, 0, "TLS: %s", text.data ? (char *)text.data : "bad certificate");
    gnutls_free(text.data);
}

static bool shake_hands(transport *self, int64_t deadline, bool *lasting, filterd_error *error)
{
    int status = gnutls_init(&self->session, GNUTLS_CLIENT | GNUTLS_NONBLOCK | GNUTLS_NO_SIGNAL);
    if (status < 0)
        return filterd_fail(error, 0, "TLS: %s", gnutls_strerror(status));
    gnutls_session_t session = self->session;
    const char *host = self->host;
    if (!strchr(host, ':') && inet_addr(host) == INADDR_NONE) /* only a name may be announced */
        gnutls_server_name_set(session, GNUTLS_NAME_DNS, host, strlen(host));
    gnutls_set_default_priority(session);
    gnutls_credentials_set(session, GNUTLS_CRD_CERTIFICATE, self->trust);
    gnutls_session_set_verify_cert(session, host, 0);
    gnutls_transport_set_int(session, self->fd);

    while ((status = gnutls_handshake(session)) < 0 && !gnutls_error_is_fatal(status)) {
        short events = gnutls_record_get_direction(session) ? POLLOUT : POLLIN;
        if (!wait_on_socket(self->fd, events, deadline))
            return filterd_fail(error, 0, "TLS: the handshake timed out");
    }
    *lasting = status == GNUTLS_E_CERTIFICATE_VERIFICATION_ERROR;
    if (*lasting)
        explain_distrust(session, error);
    else if (status < 0)
        filterd_error_set(error, 0, "TLS: %s Does the daemon use TLS?", gnutls_strerror(status));
    return status == 0;
}

transport *transport_open(const transport_options *options, int64_t deadline, bool *lasting,
                          filterd_error *error)
{
    transport *self = memory_new(1, sizeof *self);
    self->fd = -1;
    const char *port = split_address(options->address, self->host);
    if (!port)
        filterd_error_set(error, 0, "an address is HOST:PORT, such as 127.0.0.1:7420");
    *lasting = !port || (options->tls && !load_trust(self, options->ca_file, error));
    if (!*lasting && open_socket(self, port, deadline, error) &&
        (!options->tls || shake_hands(self, deadline, lasting, error)))
        return self;
    transport_close(self);
    return NULL;
}

void transport_close(transport *self)
{
    if (!self)
        return;
    if (self->session) {
        gnutls_bye(self->session, GNUTLS_SHUT_WR);
        gnutls_deinit(self->session);
    }
    if (self->trust)
        gnutls_certificate_free_credentials(self->trust);
    if (self->fd >= 0)
        close(self->fd);
    free(self);
}

/* Maps the result of a send or receive to the bytes moved, 0 for "try later" or -1 for a loss. */
static ssize_t outcome(const transport *self, ssize_t moved, filterd_error *error)
{
    if (moved > 0)
        return moved;
    if (moved == 0 || (self->session && moved == GNUTLS_E_PREMATURE_TERMINATION))
        filterd_error_set(error, 0, "the other end closed it");
    else if (self->session ? !gnutls_error_is_fatal((int)moved) : errno == EAGAIN || errno == EINTR)
        return 0;
    else
        filterd_error_set(error, 0, "%s",
                          self->session ? gnutls_strerror((int)moved) : strerror(errno));
    return -1;
}

ssize_t transport_write(transport *self, const void *data, size_t size, filterd_error *error)
{
    ssize_t moved = self->session ? gnutls_record_send(self->session, data, size)
                                  : send(self->fd, data, size, MSG_NOSIGNAL);
    return outcome(self, moved, error);
}

ssize_t transport_read(transport *self, void *data, size_t size, filterd_error *error)
{
    ssize_t moved = self->session ? gnutls_record_recv(self->session, data, size)
                                  : recv(self->fd, data, size, 0);
    return outcome(self, moved, error);
}
