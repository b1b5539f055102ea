#include "daemon/query/query.h"

#include "daemon/query/methods.h"

rpc_code query_run(hub *streams, const char *method, msgpack_object_array params,
                   filterd_bytes *out, filterd_error *error)
{
    static const struct {
        const char *name;
        query_method *run;
    } methods[] = {{"get", query_get},
                   {"forecast", query_forecast},
                   {"smooth", query_smooth},
                   {"streams", query_streams},
                   {"reset", query_reset}};
    hub_flush(streams);
    for (size_t i = 0; i < COUNT_OF(methods); i++)
        if (!strcmp(method, methods[i].name))
            return methods[i].run(streams, params, out, error);
    return rpc_fail(error, RPC_UNSUPPORTED, "the stream's owner cannot answer %s", method);
}
