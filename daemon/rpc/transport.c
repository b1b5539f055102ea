#include "daemon/rpc/transport.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#define PRIORITIES "-VERS-TLS1.0:-VERS-TLS1.1" /* after the system's defaults */

#define HANDSHAKE_RECORD 22

bool transport_load_certificate(const char *certificate, const char *key,
                                gnutls_certificate_credentials_t *out, filterd_error *error)
{
    int status = gnutls_certificate_allocate_credentials(out);
    if (!status) {
        status = gnutls_certificate_set_x509_key_file(*out, certificate, key, GNUTLS_X509_FMT_PEM);
        if (status >= 0)
            return true;
        gnutls_certificate_free_credentials(*out);
    }
    return filterd_fail(error, 0, "cannot use the certificate %s with the key %s: %s", certificate,
                        key, gnutls_strerror(status));
}

bool transport_open(transport *self, int fd, gnutls_certificate_credentials_t certificate)
{
    *self = (transport){.fd = fd, .ready = !certificate};
    if (!certificate)
        return true;
    if (gnutls_init(&self->tls, GNUTLS_SERVER | GNUTLS_NONBLOCK | GNUTLS_NO_SIGNAL)) {
        self->tls = NULL;
        return false;
    }
    gnutls_transport_set_int(self->tls, fd);
    return !gnutls_set_default_priority_append(self->tls, PRIORITIES, NULL, 0) &&
           !gnutls_credentials_set(self->tls, GNUTLS_CRD_CERTIFICATE, certificate);
}

void transport_close(transport *self)
{
    if (self->tls) {
        if (self->ready)
            gnutls_bye(self->tls, GNUTLS_SHUT_WR);
        gnutls_deinit(self->tls);
    }
    close(self->fd);
    self->tls = NULL;
}

bool transport_wants_write(const transport *self)
{
    return self->greeted && !self->ready && gnutls_record_get_direction(self->tls);
}

static ssize_t socket_result(ssize_t result)
{
    if (result >= 0)
        return result;
    return errno == EAGAIN || errno == EINTR ? 0 : TRANSPORT_BROKEN;
}

static ssize_t tls_result(transport *self, int status)
{
    if (status == GNUTLS_E_PREMATURE_TERMINATION)
        return TRANSPORT_ENDED;
    if (!gnutls_error_is_fatal(status))
        return 0;
    if (status != GNUTLS_E_PULL_ERROR && status != GNUTLS_E_PUSH_ERROR)
        self->fault = gnutls_strerror(status);
    return TRANSPORT_BROKEN;
}

/* Whole records only: what GnuTLS kept back would wake no poll. */
static ssize_t read_records(transport *self, uint8_t *buffer, size_t size)
{
    size_t filled = 0;
    while (size - filled >= TRANSPORT_RECORD) {
        ssize_t got = gnutls_record_recv(self->tls, buffer + filled, size - filled);
        if (got > 0) {
            filled += (size_t)got;
            continue;
        }
        ssize_t result = got ? tls_result(self, (int)got) : TRANSPORT_ENDED;
        return filled ? (ssize_t)filled : result;
    }
    return (ssize_t)filled;
}

/* GnuTLS would take a MessagePack array for the start of a long SSL 2 hello, and wait for more. */
static ssize_t check_greeting(transport *self)
{
    uint8_t first;
    ssize_t got = recv(self->fd, &first, 1, MSG_PEEK);
    if (got <= 0)
        return got ? socket_result(got) : TRANSPORT_ENDED;
    self->greeted = first == HANDSHAKE_RECORD;
    if (self->greeted)
        return 0;
    gnutls_deinit(self->tls);
    *self = (transport){.fd = self->fd, .ready = true};
    return TRANSPORT_CLEARTEXT;
}

ssize_t transport_read(transport *self, uint8_t *buffer, size_t size)
{
    if (!self->tls) {
        ssize_t got = recv(self->fd, buffer, size, 0);
        return got ? socket_result(got) : TRANSPORT_ENDED;
    }
    ssize_t greeting = self->greeted ? 0 : check_greeting(self);
    if (!self->greeted)
        return greeting;
    if (!self->ready) {
        int status = gnutls_handshake(self->tls);
        if (status && gnutls_error_is_fatal(status))
            gnutls_alert_send_appropriate(self->tls, status);
        if (status)
            return tls_result(self, status);
        self->ready = true;
    }
    return read_records(self, buffer, size);
}

static ssize_t write_records(transport *self, const struct iovec *parts, size_t count)
{
    size_t sent = 0;
    for (const struct iovec *part = parts; part < parts + count; part++) {
        for (size_t at = 0; at < part->iov_len;) {
            ssize_t result =
                gnutls_record_send(self->tls, (char *)part->iov_base + at, part->iov_len - at);
            if (result < 0)
                return tls_result(self, (int)result) ? TRANSPORT_BROKEN : (ssize_t)sent;
            at += (size_t)result;
            sent += (size_t)result;
        }
    }
    return (ssize_t)sent;
}

ssize_t transport_write(transport *self, const struct iovec *parts, size_t count)
{
    if (self->tls)
        return self->ready ? write_records(self, parts, count) : TRANSPORT_BROKEN;
    if (count == 1) /* the kernel then has no lists to fetch */
        return socket_result(send(self->fd, parts->iov_base, parts->iov_len, MSG_NOSIGNAL));
    struct msghdr message = {.msg_iov = (struct iovec *)parts, .msg_iovlen = count};
    return socket_result(sendmsg(self->fd, &message, MSG_NOSIGNAL));
}
