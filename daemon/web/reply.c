/* Reading a request's parts and answering it. */
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>

#include "daemon/web/http.h"
#include "proto/text/json.h"
#include "proto/text/number.h"

const char *http_header(const http_request *request, const char *name)
{
    return MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
}

const char *http_argument(const http_request *request, const char *name)
{
    const char *value =
        MHD_lookup_connection_value(request->connection, MHD_GET_ARGUMENT_KIND, name);
    return value && *value ? value : NULL;
}

bool http_number(http_request *request, const char *name, double low, double high, double *out)
{
    const char *text = http_argument(request, name);
    if (!text || (filterd_number_parse(text, out) && *out >= low && *out <= high))
        return true;
    http_fail(request, 0, RPC_BAD_PARAMS, "%s is '%.80s'; it must be a number from %.0f to %.0f",
              name, text, low, high);
    return false;
}

void http_send(http_request *request, unsigned status, const char *type,
               struct MHD_Response *response)
{
    if (!response)
        return;
    if (type)
        MHD_add_response_header(response, "Content-Type", type);
    MHD_add_response_header(response, "Cache-Control", "no-cache");
    MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    MHD_add_response_header(response, "Cross-Origin-Resource-Policy", "same-origin");
    MHD_add_response_header(response, "Content-Security-Policy",
                            "default-src 'self'; base-uri 'none'; form-action 'none'");
    MHD_add_response_header(response, "Vary", "Origin");
    if (request->origin)
        MHD_add_response_header(response, "Access-Control-Allow-Origin", request->origin);
    if (status == MHD_HTTP_UNAUTHORIZED)
        MHD_add_response_header(response, "WWW-Authenticate", "Bearer realm=\"filterd\"");
    if (status == MHD_HTTP_SERVICE_UNAVAILABLE)
        MHD_add_response_header(response, "Retry-After", "1");
    if (request->past_limit)
        MHD_add_response_header(response, "Connection", "close");
    request->replied = MHD_queue_response(request->connection, status, response) == MHD_YES;
    MHD_destroy_response(response);
}

typedef struct {
    server *host;
    filterd_bytes bytes;
} sent_body;

static void free_body(void *context)
{
    sent_body *body = context;
    server_free_bytes(body->host, &body->bytes);
    free(body);
}

void http_reply(http_request *request, unsigned status, const char *type, filterd_bytes *body)
{
    sent_body *sent = memory_new(1, sizeof *sent);
    *sent = (sent_body){request->host, *body};
    struct MHD_Response *response = body->failed
                                        ? NULL
                                        : MHD_create_response_from_buffer_with_free_callback_cls(
                                              body->size, body->data, free_body, sent);
    request->host->stats.bytes_out += body->size;
    *body = (filterd_bytes){0};
    if (!response)
        free_body(sent);
    http_send(request, status, type, response);
}

void http_reply_json(http_request *request, unsigned status, filterd_bytes *body)
{
    filterd_json_raw(body, "\n");
    http_reply(request, status, "application/json", body);
}

static unsigned status_of(rpc_code code)
{
    switch (code) {
    case RPC_UNKNOWN_MODEL:
    case RPC_UNKNOWN_STREAM:
    case RPC_UNKNOWN_METHOD:
        return MHD_HTTP_NOT_FOUND;
    case RPC_UNAUTHORIZED:
        return MHD_HTTP_UNAUTHORIZED;
    case RPC_FORBIDDEN:
        return MHD_HTTP_FORBIDDEN;
    default:
        return rpc_code_may_pass(code) ? MHD_HTTP_SERVICE_UNAVAILABLE : MHD_HTTP_BAD_REQUEST;
    }
}

void http_fail(http_request *request, unsigned status, rpc_code code, const char *format, ...)
{
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    filterd_bytes body = {0};
    filterd_bytes_printf(&body, "{\"code\":\"%s\",\"message\":", rpc_code_name(code));
    filterd_json_string(&body, message);
    if (strcmp(request->path, "/write") == 0) { /* where clients of InfluxDB 1 look */
        filterd_json_raw(&body, ",\"error\":");
        filterd_json_string(&body, message);
    }
    filterd_json_raw(&body, rpc_code_may_pass(code) ? ",\"retry\":true}" : "}");
    http_reply_json(request, status ? status : status_of(code), &body);
}

/* It is freed once it has been answered and its request is over. */
struct http_later {
    http_request *request; /* NULL once it is over */
    bool answered;
    rpc_code code;
    filterd_error error;
    const char *type;
    filterd_bytes body;
};

static void on_complete(http_request *request)
{
    http_later *self = request->state;
    if (!self->answered)
        http_suspend(request);
    else if (self->code)
        http_fail(request, 0, self->code, "%s", self->error.message);
    else
        http_reply(request, MHD_HTTP_OK, self->type, &self->body);
}

static void free_later(http_later *self)
{
    filterd_bytes_free(&self->body);
    free(self);
}

static void on_release(http_request *request)
{
    http_later *self = request->state;
    self->request = NULL;
    if (self->answered)
        free_later(self);
}

http_later *http_defer(http_request *request)
{
    http_later *self = request->state = memory_new(1, sizeof *self);
    self->request = request;
    request->complete = on_complete;
    request->release = on_release;
    return self;
}

/* libmicrohttpd does not watch the socket of a suspended request. */
bool http_is_abandoned(const http_later *self)
{
    if (!self->request)
        return true;
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(self->request->connection, MHD_CONNECTION_INFO_CONNECTION_FD);
    return info && poll(&(struct pollfd){info->connect_fd, POLLRDHUP, 0}, 1, 0) > 0;
}

void http_answer(http_later *self, rpc_code code, const char *cause, const char *type,
                 filterd_bytes *body)
{
    self->answered = true;
    self->type = type;
    self->body = *body;
    *body = (filterd_bytes){0};
    if (code || self->body.failed)
        self->code = code ? rpc_fail(&self->error, code, "%s", cause)
                          : rpc_fail(&self->error, RPC_MEMORY, "out of memory");
    if (self->request)
        http_resume(self->request);
    else
        free_later(self);
}
