/* One TCP self, with or without TLS, that never blocks once it is open. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "core/base/error.h"

typedef struct transport transport;

typedef struct {
    const char *address; /* HOST:PORT, or [IPV6]:PORT */
    bool tls;
    const char *ca_file; /* NULL: the system's authorities */
} transport_options;

/* Nanoseconds on the monotonic clock, which deadlines are given in. */
int64_t transport_now(void);

/* NULL on failure, and then `lasting` says that another try would fail the same way. */
transport *transport_open(const transport_options *options, int64_t deadline, bool *lasting,
                          filterd_error *error);
void transport_close(transport *self);

/* Both return the bytes moved: 0 if none can be now, -1 if the connection is lost. After a write
 * that returned 0, the next must begin with the same bytes. */
ssize_t transport_write(transport *self, const void *data, size_t size, filterd_error *error);
ssize_t transport_read(transport *self, void *data, size_t size, filterd_error *error);

/* Waits for any of poll()'s events, and returns those that came: none at the deadline. */
short transport_wait(transport *self, short events, int64_t deadline);
