#include "daemon/outputs/history/service.h"

#include "core/base/duration.h"
#include "daemon/base/clock.h"
#include "daemon/outputs/history/request.h"
#include "daemon/outputs/history/thinning.h"
#include "daemon/rpc/replies.h"
#include "daemon/web/http.h"
#include "proto/rpc/pack.h"
#include "proto/text/timestamp.h"

#define USUAL_POINTS 1000
#define MOST_POINTS 10000
#define LONGEST_TIME 64 /* bytes of text */

static const summary_span whole_span = {INT64_MIN, INT64_MAX, USUAL_POINTS};

/* Nanoseconds, a date, or a time ago such as -8h. An empty text leaves *t alone. */
static bool parse_time(msgpack_object_str given, int64_t *t)
{
    char text[LONGEST_TIME + 1] = "";
    if (given.size > LONGEST_TIME)
        return false;
    if (!given.size)
        return true;
    memcpy(text, given.ptr, given.size);
    if (timestamp_parse_count(text, 1, t))
        return true;
    int64_t ago;
    if (text[0] == '-' && duration_parse(text + 1, 1, &ago)) {
        *t = clock_wall() - ago;
        return true;
    }
    unsigned found = timestamp_parse(text, false, t);
    return found & TIMESTAMP_DATE && !(found & TIMESTAMP_NEEDS_ORDER);
}

/* Each end may be NULL. */
static rpc_code read_ends(const msgpack_object *from, const msgpack_object *to, summary_span *span,
                          filterd_error *error)
{
    for (int is_to = 0; is_to < 2; is_to++) {
        const msgpack_object *given = is_to ? to : from;
        int64_t *t = is_to ? &span->to : &span->from;
        msgpack_object_str text;
        if (given && !(unpack_str(given, &text) ? parse_time(text, t) : unpack_time(given, t)))
            return rpc_fail(error, RPC_BAD_TIME,
                            "`%s` is nanoseconds since 1970, a date such as 2026-03-01T22:00Z, or "
                            "a time ago such as -8h",
                            is_to ? "to" : "from");
    }
    return span->from > span->to ? rpc_fail(error, RPC_BAD_TIME, "`from` is later than `to`")
                                 : RPC_OK;
}

static rpc_code read_params(msgpack_object_array params, history_question *out,
                            filterd_error *error)
{
    if (!unpack_str(unpack_param(params, 0), &out->stream) || params.size > 4)
        return rpc_fail(error, RPC_BAD_PARAMS, "history takes [stream, from, to, points]");
    int64_t points = USUAL_POINTS;
    const msgpack_object *given = unpack_param(params, 3);
    if ((given && !unpack_int(given, &points)) || points < THINNING_FEWEST || points > MOST_POINTS)
        return rpc_fail(error, RPC_BAD_PARAMS, "points is a whole number from %d to %d",
                        THINNING_FEWEST, MOST_POINTS);
    out->span.points = (size_t)points;
    return read_ends(unpack_param(params, 1), unpack_param(params, 2), &out->span, error);
}

static void answer_rpc(void *context, rpc_code code, const char *cause, filterd_bytes *result)
{
    replies_answer(context, code, cause, result);
}

static bool client_has_gone(void *context)
{
    return replies_client(context)->closed;
}

static bool call_history(connection *client, const rpc_message *message)
{
    server *host = client->port->host;
    hub_flush(host->hub);
    history_question question = {.span = whole_span,
                                 .done = answer_rpc,
                                 .abandoned = client_has_gone,
                                 .context = replies_defer(client, message, REPLY_LARGE)};
    filterd_error error;
    rpc_code code = read_params(message->params, &question, &error);
    if (code)
        answer_rpc(question.context, code, error.message, NULL);
    else
        history_ask(host, &question);
    return true;
}

static void answer_http(void *context, rpc_code code, const char *cause, filterd_bytes *result)
{
    http_answer(context, code, cause, "application/json", result);
}

static msgpack_object argument(const http_request *request, const char *name)
{
    const char *text = http_argument(request, name);
    return (msgpack_object){.type = MSGPACK_OBJECT_STR,
                            .via.str = {text ? (uint32_t)strlen(text) : 0, text}};
}

static void serve(http_request *request)
{
    history_question question = {argument(request, "stream").via.str, whole_span, .json = true,
                                 .done = answer_http};
    msgpack_object from = argument(request, "from"), to = argument(request, "to");
    double points = USUAL_POINTS;
    if (argument(request, "points").via.str.size &&
        !http_number(request, "points", THINNING_FEWEST, MOST_POINTS, &points))
        return;
    question.span.points = (size_t)points;
    filterd_error error;
    rpc_code code =
        question.stream.size
            ? read_ends(&from, &to, &question.span, &error)
            : rpc_fail(&error, RPC_BAD_PARAMS, "name the stream: /api/history?stream=MODEL.KEY");
    if (code) {
        http_fail(request, 0, code, "%s", error.message);
        return;
    }
    question.context = http_defer(request);
    history_ask(request->host, &question);
}

static const rpc_method methods[] = {{"history", call_history, ACCESS_READ, RPC_IN_TURN}, {0}};
static const http_route routes[] = {{"/api/history", false, ACCESS_READ, serve}, {0}};

const server_service history_output = {.rpc = &(const rpc_handlers){.methods = methods},
                                       .routes = routes};
