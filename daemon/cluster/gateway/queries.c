#include "daemon/cluster/gateway/queries.h"

#include <msgpack.h>

#include "core/base/memory.h"
#include "daemon/cluster/gateway/router.h"
#include "proto/rpc/pack.h"

#define WORTH_A_THREAD (64 << 10) /* bytes of answers to put together */

/* One partition's answer. */
typedef struct {
    filterd_bytes memory;
    bytes_reader answer; /* within that; its data is NULL until it has come */
} part;

typedef struct {
    uv_work_t work; /* first, so that it can be cast back */
    queries *all;
    uint64_t number;
    backend_answered *done;
    void *context;
    bool merges;   /* it is `streams`, which every partition answers */
    bool answered; /* in full */
    size_t count, missing, size;
    int64_t limit;
    filterd_bytes result;
    rpc_code code;
    filterd_error error;
    UT_hash_handle hh;
    part parts[];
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
    filterd_bytes rows = {0}, *merged = &self->result;
    msgpack_zone *zone = msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE);
    msgpack_object list;
    for (const part *at = self->parts; at < self->parts + self->count; at++) {
        if (zone && msgpack_unpack((const char *)at->answer.data, at->answer.size, NULL, zone,
                                   &list) == MSGPACK_UNPACK_SUCCESS)
            filterd_bytes_append(&rows, list.via.array.ptr, list.via.array.size * sizeof list);
        else
            rows.failed = true;
    }
    size_t count = rows.size / sizeof list;
    if (count)
        qsort(rows.data, count, sizeof list, by_name);
    count = count < (uint64_t)self->limit ? count : (size_t)self->limit;
    pack_array(merged, count);
    for (size_t i = 0; i < count; i++)
        pack_object(merged, ((const msgpack_object *)rows.data)[i]);
    merged->failed |= rows.failed;
    msgpack_zone_free(zone);
    filterd_bytes_free(&rows);
}

static void put_together(uv_work_t *work)
{
    open_query *self = (open_query *)work;
    if (!self->code && self->merges)
        merge_lists(self);
    else if (!self->code)
        filterd_bytes_append(&self->result, self->parts->answer.data, self->parts->answer.size);
    for (size_t i = 0; i < self->count; i++)
        filterd_bytes_free(&self->parts[i].memory);
}

static void finish(uv_work_t *work, int status)
{
    (void)status;
    open_query *self = (open_query *)work;
    self->done(self->context, self->code, self->code ? self->error.message : NULL, &self->result);
    filterd_bytes_free(&self->result);
    free(self);
}

static void on_answered(void *context, rpc_code code, const char *cause, uint64_t cursor)
{
    (void)cursor;
    open_query *self = context;
    HASH_DELETE(hh, self->all->open, self);
    if (code)
        self->code = rpc_fail(&self->error, code, "%s", cause);
    if (self->size > WORTH_A_THREAD) {
        uv_queue_work(self->all->node->host->loop, &self->work, put_together, finish);
    } else {
        put_together(&self->work);
        finish(&self->work, 0);
    }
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
    bool merges = !strcmp(method, "streams");
    bool slow = merges || !strcmp(method, "forecast") || !strcmp(method, "smooth");
    size_t count = merges ? self->node->store.partitions : 1;
    open_query *asked = memory_new(1, sizeof *asked + count * sizeof(part));
    *asked = (open_query){.all = self,
                          .number = ++self->asked | (slow ? QUERY_SLOW : 0),
                          .done = done,
                          .context = context,
                          .merges = merges,
                          .count = count,
                          .missing = count,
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

void queries_take(queries *self, size_t partition, const report_item *item, filterd_bytes memory)
{
    open_query *asked;
    uint64_t number = item->answer.query, code = item->answer.code;
    HASH_FIND(hh, self->open, &number, sizeof number, asked);
    part *given = asked ? &asked->parts[asked->merges ? partition : 0] : NULL;
    if (!given || given->answer.data || code >= RPC_CODES) { /* two owners may answer */
        server_free_bytes(self->node->host, &memory);
        return;
    }
    *given = (part){memory, item->data};
    if (!memory.data)
        given->answer.data =
            memcpy(wire_add(&given->memory, item->data.size), item->data.data, item->data.size);
    if (code)
        asked->code =
            rpc_fail(&asked->error, (rpc_code)code, "%.*s", (int)item->data.size, item->data.data);
    asked->size += item->data.size;
    asked->answered = !--asked->missing;
    router_recheck(self->node->router);
}
