/* Bytes in and out of a non-blocking socket, in the clear or through TLS. */
#pragma once

#include <gnutls/gnutls.h>
#include <stdint.h>
#include <sys/types.h>
#include <sys/uio.h>

#include "core/base/error.h"

#define TRANSPORT_BROKEN (-1)
#define TRANSPORT_ENDED (-2)
/* Where TLS was due; writes now go out in the clear, to say so. */
#define TRANSPORT_CLEARTEXT (-3)
#define TRANSPORT_RECORD 16384 /* the most that a TLS record holds */

typedef struct {
    int fd;
    gnutls_session_t tls; /* NULL in the clear */
    bool greeted;         /* a TLS handshake has begun */
    bool ready;           /* any handshake is over */
    const char *fault;    /* why TLS broke; NULL if the socket did */
} transport;

bool transport_load_certificate(const char *certificate, const char *key,
                                gnutls_certificate_credentials_t *out, filterd_error *error);

/* Takes over the descriptor, even on failure. The certificate may be NULL. */
bool transport_open(transport *self, int fd, gnutls_certificate_credentials_t certificate);
void transport_close(transport *self);

/* Each gives the bytes moved, 0 if it must wait, or one of the codes above. A read, with room
 * for a record at least, also carries on the handshake. After a short write, the next must begin
 * with the bytes that were left. */
ssize_t transport_read(transport *self, uint8_t *buffer, size_t size);
ssize_t transport_write(transport *self, const struct iovec *parts, size_t count);

/* The handshake waits for the socket to take more. */
bool transport_wants_write(const transport *self);
