/* GET /api/METHOD: the read-only RPC methods, with arguments from the query and JSON results. */
#include <stdlib.h>

#include "core/base/memory.h"
#include "daemon/query/query.h"
#include "daemon/web/routes.h"
#include "proto/rpc/json.h"

#define MAX_HORIZONS 1000
#define MOST_ON_LOOP 65536 /* bytes of a result that become JSON in about a millisecond */
#define MAX_COUNT 1e9      /* the methods have lower limits of their own */

static msgpack_object text_or_nil(const char *text)
{
    if (!text)
        return (msgpack_object){.type = MSGPACK_OBJECT_NIL};
    return (msgpack_object){.type = MSGPACK_OBJECT_STR, .via.str = {(uint32_t)strlen(text), text}};
}

static msgpack_object count_or_nil(double count)
{
    if (count < 0)
        return text_or_nil(NULL);
    return (msgpack_object){.type = MSGPACK_OBJECT_POSITIVE_INTEGER, .via.u64 = (uint64_t)count};
}

/* A result on its way to JSON. */
typedef struct {
    server *host;
    http_later *reply;
    uv_work_t work;
    filterd_bytes packed, json;
} conversion;

static void convert(uv_work_t *work)
{
    conversion *self = work->data;
    rpc_json_from_packed(&self->json, &self->packed);
    filterd_bytes_append(&self->json, "\n", 1);
    filterd_bytes_free(&self->packed);
}

static void after_convert(uv_work_t *work, int status)
{
    (void)status;
    conversion *self = work->data;
    http_answer(self->reply, RPC_OK, NULL, "application/json", &self->json);
    free(self);
}

static void on_answered(void *context, rpc_code code, const char *cause, filterd_bytes *result)
{
    conversion *self = context;
    if (code) {
        http_answer(self->reply, code, cause, NULL, &self->json);
        free(self);
        return;
    }
    self->packed = *result;
    *result = (filterd_bytes){0};
    if (self->packed.size > MOST_ON_LOOP) {
        uv_queue_work(self->host->loop, &self->work, convert, after_convert);
    } else {
        convert(&self->work);
        after_convert(&self->work, 0);
    }
}

static conversion *defer(http_request *request)
{
    conversion *self = memory_new(1, sizeof *self);
    *self = (conversion){request->host, http_defer(request), .work.data = self};
    return self;
}

static void ask(http_request *request, const char *method, msgpack_object *params, uint32_t count)
{
    backend *store = &request->host->backend;
    store->ask(store, method, (msgpack_object_array){count, params}, on_answered, defer(request));
}

static void answer_with(http_request *request, void (*pack)(server *host, filterd_bytes *out))
{
    filterd_bytes packed = {0};
    pack(request->host, &packed);
    on_answered(defer(request), RPC_OK, NULL, &packed);
}

static void answer_for_stream(http_request *request, const char *method,
                              const msgpack_object *second)
{
    const char *stream = http_argument(request, "stream");
    msgpack_object params[] = {text_or_nil(stream), second ? *second : text_or_nil(NULL)};
    if (stream)
        ask(request, method, params, second ? 2 : 1);
    else
        http_fail(request, 0, RPC_BAD_PARAMS, "name the stream: %s?stream=MODEL.KEY",
                  request->path);
}

void api_models(http_request *request)
{
    answer_with(request, query_models);
}

void api_stats(http_request *request)
{
    answer_with(request, query_stats);
}

void api_get(http_request *request)
{
    answer_for_stream(request, "get", NULL);
}

void api_streams(http_request *request)
{
    double limit = -1;
    if (!http_number(request, "limit", 1, MAX_COUNT, &limit))
        return;
    const char *after = http_argument(request, "after");
    msgpack_object_kv options[2];
    uint32_t count = 0;
    if (limit > 0)
        options[count++] = (msgpack_object_kv){text_or_nil("limit"), count_or_nil(limit)};
    if (after)
        options[count++] = (msgpack_object_kv){text_or_nil("after"), text_or_nil(after)};
    msgpack_object params[] = {text_or_nil(http_argument(request, "pattern")),
                               {.type = MSGPACK_OBJECT_MAP, .via.map = {count, options}}};
    ask(request, "streams", params, COUNT_OF(params));
}

void api_smooth(http_request *request)
{
    double n = -1;
    if (!http_number(request, "n", 1, MAX_COUNT, &n))
        return;
    msgpack_object count = count_or_nil(n);
    answer_for_stream(request, "smooth", &count);
}

void api_forecast(http_request *request)
{
    msgpack_object horizons[MAX_HORIZONS];
    msgpack_object list = {.type = MSGPACK_OBJECT_ARRAY, .via.array = {0, horizons}};
    for (const char *at = http_argument(request, "seconds"); at;) {
        char *end = NULL;
        double seconds = strtod(at, &end);
        if (end == at || (*end && *end != ',') || list.via.array.size == MAX_HORIZONS)
            break;
        horizons[list.via.array.size++] =
            (msgpack_object){.type = MSGPACK_OBJECT_FLOAT64, .via.f64 = seconds};
        if (!*end) {
            answer_for_stream(request, "forecast", &list);
            return;
        }
        at = end + 1;
    }
    http_fail(request, 0, RPC_BAD_PARAMS, "give up to %d horizons, as in seconds=1,10,60",
              MAX_HORIZONS);
}
