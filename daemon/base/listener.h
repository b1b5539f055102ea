/* A listening TCP socket on the loop. Out of descriptors, it says so and tries again shortly. */
#pragma once

#include <uv.h>

#include "core/base/error.h"

#define LISTENER_ADDRESS_SIZE 64

typedef struct listener listener;

typedef struct {
    const char *name;    /* of the setting: listen, line or http */
    const char *address; /* HOST:PORT; port 0 takes a free one */
    bool may_be_public;  /* else only a loopback address is accepted */
    /* Takes over a non-blocking descriptor that has TCP_NODELAY set. */
    void (*accepted)(void *context, int fd, const struct sockaddr *peer, socklen_t peer_size);
    void *context;
    /* Optional: last words to a client that is closed for want of descriptors. */
    void (*refused)(void *context, int fd);
} listener_options;

/* Whether systemd passed a socket for this setting. It is then used in place of the address. */
bool listener_inherited(const char *name);

/* Logs "NAME: listening on HOST:PORT". */
listener *listener_open(uv_loop_t *loop, const listener_options *options, filterd_error *error);

/* The loop frees it. */
void listener_close(listener *self);

const char *listener_address(const listener *self);

/* HOST:PORT, numeric, with brackets round an IPv6 host. */
void listener_format(const struct sockaddr *address, socklen_t size,
                     char out[LISTENER_ADDRESS_SIZE]);

/* Splits HOST:PORT or [HOST]:PORT in place. */
bool listener_split(char *address, const char **host, const char **port, filterd_error *error);
