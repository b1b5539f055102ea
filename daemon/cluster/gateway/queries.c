#include "daemon/cluster/gateway/queries.h"

#include "core/base/memory.h"
#include "daemon/cluster/gateway/router.h"
#include "proto/rpc/pack.h"

typedef struct {
    queries *all;
    uint64_t number;
    backend_answered *done;
    void *context;
    bool merges;   /* it is `streams`, which every partition answers */
    bool answered; /* a slow one waits for this, and may be answered by two owners */
    int64_t limit;
    filterd_bytes results;
    rpc_code code;
    filterd_error error;
    UT_hash_handle hh;
} open_query;

struct queries {
    cluster *node;
    open_query *open;
    uint64_t asked;
};

queries *queries_new(cluster *node)
{
    queries *self = memory_new(1, sizeof *self);
    self->node = node;
    return self;
}

static int append_packed(void *out, const char *data, size_t size)
{
    filterd_bytes_append(out, data, size);
    return 0;
}

static void pack_object(filterd_bytes *out, msgpack_object object)
{
    msgpack_packer packer;
    msgpack_packer_init(&packer, out, append_packed);
    msgpack_pack_object(&packer, object);
}

/* A row of `streams` begins with the stream's name. */
static int by_name(const void *a, const void *b)
{
    msgpack_object_str x = ((const msgpack_object *)a)->via.map.ptr->val.via.str;
    msgpack_object_str y = ((const msgpack_object *)b)->via.map.ptr->val.via.str;
    int order = memcmp(x.ptr, y.ptr, x.size < y.size ? x.size : y.size);
    return order ? order : (int)x.size - (int)y.size;
}

static void merge_lists(open_query *self)
{
    filterd_bytes rows = {0}, merged = {.failed = self->results.failed};
    msgpack_zone *zone = msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE);
    msgpack_object list;
    for (size_t at = 0; zone && !merged.failed && at < self->results.size;) {
        merged.failed = msgpack_unpack((const char *)self->results.data, self->results.size, &at,
                                       zone, &list) <= 0;
        if (!merged.failed)
            filterd_bytes_append(&rows, list.via.array.ptr, list.via.array.size * sizeof list);
    }
    size_t count = rows.size / sizeof list;
    if (count)
        qsort(rows.data, count, sizeof list, by_name);
    count = count < (uint64_t)self->limit ? count : (size_t)self->limit;
    pack_array(&merged, count);
    for (size_t i = 0; i < count; i++)
        pack_object(&merged, ((const msgpack_object *)rows.data)[i]);
    merged.failed |= rows.failed || !zone;
    msgpack_zone_free(zone);
    filterd_bytes_free(&rows);
    filterd_bytes_free(&self->results);
    self->results = merged;
}

static void on_answered(void *context, rpc_code code, const char *cause, uint64_t cursor)
{
    (void)cursor;
    open_query *self = context;
    HASH_DELETE(hh, self->all->open, self);
    if (!code && self->code) {
        code = self->code;
        cause = self->error.message;
    }
    if (!code && self->merges)
        merge_lists(self);
    self->done(self->context, code, cause, &self->results);
    filterd_bytes_free(&self->results);
    free(self);
}

void queries_ask(queries *self, const char *method, msgpack_object_array params,
                 backend_answered *done, void *context)
{
    filterd_bytes packed = {0};
    pack_object(&packed, (msgpack_object){.type = MSGPACK_OBJECT_ARRAY, .via.array = params});
    if (packed.failed || packed.size > LOG_BATCH_SIZE) {
        filterd_bytes_free(&packed);
        done(context, RPC_LIMIT, "in a cluster, params take at most 64 KiB", NULL);
        return;
    }
    bool slow = !strcmp(method, "forecast") || !strcmp(method, "smooth");
    open_query *asked = memory_new(1, sizeof *asked);
    *asked = (open_query){.all = self,
                          .number = ++self->asked | (slow ? QUERY_SLOW : 0),
                          .done = done,
                          .context = context,
                          .merges = !strcmp(method, "streams"),
                          .limit = INT64_MAX};
    HASH_ADD(hh, self->open, number, sizeof asked->number, asked);
    size_t partition = ROUTER_ALL;
    if (asked->merges) {
        unpack_int(unpack_key(unpack_param(params, 1), "limit"), &asked->limit);
    } else {
        msgpack_object_str stream = {0, ""}; /* any owner can say what is wrong with it */
        unpack_str(unpack_param(params, 0), &stream);
        partition = cluster_partition_of(self->node, stream.ptr, stream.size);
    }
    router_add(self->node->router, partition,
               &(wire_record){.kind = RECORD_QUERY,
                              .number = asked->number,
                              .text = method,
                              .blob = wire_reader(&packed)});
    filterd_bytes_free(&packed);
    router_wait_for(self->node->router, partition, slow ? &asked->answered : NULL, on_answered,
                    asked);
}

void queries_take(queries *self, uint64_t number, rpc_code code, bytes_reader answer)
{
    open_query *asked;
    HASH_FIND(hh, self->open, &number, sizeof number, asked);
    if (!asked || (asked->answered && !asked->merges))
        return;
    asked->answered = true;
    router_recheck(self->node->router);
    if (code)
        asked->code = rpc_fail(&asked->error, code, "%.*s", (int)answer.size, answer.data);
    else
        filterd_bytes_append(&asked->results, answer.data, answer.size);
}
