/* The HTTP server, as its routes see it: libmicrohttpd, run from the daemon's loop. */
#pragma once

#include <microhttpd.h>

#include "daemon/server.h"

typedef struct http_request http_request;

typedef void http_handler(http_request *request);

/* A service's routes are an array of these, of which the last has no path. */
typedef struct http_route {
    const char *path;
    bool post; /* else GET and HEAD */
    access_level needs;
    http_handler *begin;
} http_route;

/* A route's `begin` replies, or sets the callbacks to take a body. */
struct http_request {
    server *host;
    void *service; /* the state of the service that has the route */
    struct http *web;
    struct MHD_Connection *connection;
    const char *path;
    const char *origin; /* another site's, which may read the reply; or NULL */
    const http_route *route;
    bool past_limit; /* its connection is past max_connections, and is closed after the reply */
    bool replied, suspended;

    void *state;
    void (*body)(http_request *request, const char *data, size_t size);
    void (*complete)(http_request *request); /* replies or suspends; called again on resuming */
    void (*release)(http_request *request);  /* the request is over, however it ended */
    http_request *prev, *next;               /* among the suspended */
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

/* A suspended request costs nothing and does not time out. Suspend only from its callbacks. As the
 * port stops it resumes them all, and answers 503 to any that would be suspended again. */
void http_suspend(http_request *request);
void http_resume(http_request *request);

/* A reply that comes later, perhaps after the client has gone. http_defer takes the request's state
 * and callbacks, and one http_answer must follow, at once or later. */
typedef struct http_later http_later;
http_later *http_defer(http_request *request);

/* Whether the client has closed its connection. */
bool http_is_abandoned(const http_later *self);

/* Takes over the body's memory. With a code it fails as http_fail does, and the body is unused. */
void http_answer(http_later *self, rpc_code code, const char *cause, const char *type,
                 filterd_bytes *body);
