#include "core/base/duration.h"
#include "core/base/memory.h"
#include "daemon/base/clock.h"
#include "daemon/outputs/history/request.h"
#include "daemon/outputs/history/thinning.h"
#include "daemon/rpc/replies.h"
#include "daemon/services.h"
#include "daemon/web/http.h"
#include "proto/rpc/pack.h"
#include "proto/text/timestamp.h"

#define LONGEST_TIME 64 /* bytes of text */

/* The two methods take the same four params, of which the first and the last go by other names. */
typedef struct {
    bool alarms;
    const char *subject, *usual_subject; /* the latter is NULL if it must be given */
    const char *count;
    int fewest, usual, most;
} method_form;

static const method_form history_form = {false,           "stream", NULL, "points",
                                         THINNING_FEWEST, 1000,     10000};
static const method_form alarms_form = {true, "streams", ">", "limit", 1, 100, 1000};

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

/* Leaves `done` and its context to the caller. */
static rpc_code read_params(const method_form *form, msgpack_object_array params,
                            history_question *out, filterd_error *error)
{
    const msgpack_object *subject = unpack_param(params, 0), *given = unpack_param(params, 3);
    out->alarms = form->alarms;
    if (!subject && form->usual_subject)
        out->stream =
            (msgpack_object_str){(uint32_t)strlen(form->usual_subject), form->usual_subject};
    else if (!unpack_str(subject, &out->stream) || params.size > 4)
        return rpc_fail(error, RPC_BAD_PARAMS,
                        "give `%s` as text, and perhaps `from`, `to` and `%s`", form->subject,
                        form->count);
    int64_t count = form->usual;
    if ((given && !unpack_int(given, &count)) || count < form->fewest || count > form->most)
        return rpc_fail(error, RPC_BAD_PARAMS, "`%s` is a whole number from %d to %d", form->count,
                        form->fewest, form->most);
    out->span = (summary_span){INT64_MIN, INT64_MAX, (size_t)count};
    return read_ends(unpack_param(params, 1), unpack_param(params, 2), &out->span, error);
}

static void ask(server *host, const method_form *form, msgpack_object_array params,
                history_question question)
{
    filterd_error error;
    rpc_code code = read_params(form, params, &question, &error);
    if (code)
        question.done(question.context, code, error.message, &(filterd_bytes){0});
    else
        history_ask(host, &question);
}

static void answer_rpc(void *context, rpc_code code, const char *cause, filterd_bytes *result)
{
    replies_answer(context, code, cause, result);
}

static bool client_has_gone(void *context)
{
    return replies_client(context)->closed;
}

static bool call(connection *client, const rpc_message *message)
{
    server *host = client->port->host;
    hub_flush(host->hub);
    ask(host, unpack_equals(message->method, "alarms") ? &alarms_form : &history_form,
        message->params,
        (history_question){.done = answer_rpc,
                           .abandoned = client_has_gone,
                           .context = replies_defer(client, message, REPLY_LARGE)});
    return true;
}

static void answer_http(void *context, rpc_code code, const char *cause, filterd_bytes *result)
{
    http_answer(context, code, cause, "application/json", result);
}

static bool http_client_has_gone(void *context)
{
    return http_is_abandoned(context);
}

/* Nil if it is absent or empty. */
static msgpack_object argument(const http_request *request, const char *name)
{
    const char *text = http_argument(request, name);
    if (!text || !*text)
        return (msgpack_object){.type = MSGPACK_OBJECT_NIL};
    return (msgpack_object){.type = MSGPACK_OBJECT_STR, .via.str = {(uint32_t)strlen(text), text}};
}

static void serve(http_request *request)
{
    const method_form *form =
        strcmp(request->route->path, "/api/alarms") ? &history_form : &alarms_form;
    double count = form->usual;
    if (argument(request, form->count).type != MSGPACK_OBJECT_NIL &&
        !http_number(request, form->count, form->fewest, form->most, &count))
        return;
    msgpack_object params[] = {
        argument(request, form->subject),
        argument(request, "from"),
        argument(request, "to"),
        {.type = MSGPACK_OBJECT_POSITIVE_INTEGER, .via.u64 = (uint64_t)count}};
    ask(request->host, form, (msgpack_object_array){COUNT_OF(params), params},
        (history_question){.json = true,
                           .done = answer_http,
                           .abandoned = http_client_has_gone,
                           .context = http_defer(request)});
}

static const rpc_method methods[] = {
    {"history", call, ACCESS_READ, RPC_IN_TURN}, {"alarms", call, ACCESS_READ, RPC_IN_TURN}, {0}};
static const http_route routes[] = {
    {"/api/history", false, ACCESS_READ, serve}, {"/api/alarms", false, ACCESS_READ, serve}, {0}};

const server_service history_output = {.rpc = &(const rpc_handlers){.methods = methods},
                                       .routes = routes};
