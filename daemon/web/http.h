/* The HTTP server, as its routes see it: libmicrohttpd, run from the daemon's loop. */
#pragma once

#include <microhttpd.h>

#include "daemon/server.h"

typedef struct http_request http_request;

typedef struct {
    server *host;
    struct MHD_Daemon *daemon;
    struct events *events;
    struct uploads *uploads;
    struct api_question *questions;

    struct listener *port;
    server_hooks hooks;
    uv_poll_t poll;
    uv_idle_t soon;
    uv_timer_t due, heartbeat;
    int closing; /* handles that the loop has yet to close */
    filterd_bytes certificate, key;
} http;

/* A route's `begin` replies, or sets the callbacks to take a body. */
struct http_request {
    http *web;
    struct MHD_Connection *connection;
    const char *path;
    const char *origin; /* another site's, which may read the reply; or NULL */
    const struct http_route *route;
    bool replied, suspended;

    void *state;
    void (*body)(http_request *request, const char *data, size_t size);
    void (*complete)(http_request *request); /* replies or suspends; called again on resuming */
    void (*release)(http_request *request);  /* the request is over, however it ended */
};

/* Each is NULL if absent. */
const char *http_header(const http_request *request, const char *name);
const char *http_argument(const http_request *request, const char *name);

/* Leaves *out alone if the argument is absent. If it is no number in [low, high], replies 400. */
bool http_number(http_request *request, const char *name, double low, double high, double *out);

/* Adds the headers that every reply has, and takes over the response, which may be NULL. */
void http_send(http_request *request, unsigned status, const char *type,
               struct MHD_Response *response);

/* Takes over the body's memory. */
void http_reply(http_request *request, unsigned status, const char *type, filterd_bytes *body);
void http_reply_json(http_request *request, unsigned status, filterd_bytes *body);

/* Replies {code, message}, with the status that suits the code if `status` is 0. */
void http_fail(http_request *request, unsigned status, rpc_code code, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

/* A suspended request costs nothing and does not time out. Suspend only from its callbacks. */
void http_suspend(http_request *request);
void http_resume(http_request *request);

/* Has libmicrohttpd run in the next loop turn. */
void http_wake(http *web);
