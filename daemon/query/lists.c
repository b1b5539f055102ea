/* streams and models. */
#include <arpa/inet.h>

#include "daemon/base/clock.h"
#include "daemon/query/methods.h"
#include "daemon/query/query.h"
#include "daemon/query/ranking.h"
#include "proto/rpc/names.h"
#include "proto/rpc/pack.h"

typedef struct {
    char pattern[JOURNAL_MAX_NAME + 1], after[JOURNAL_MAX_NAME + 1];
    int64_t limit;
    ranking *order;
    filterd_bytes *out;
    uint32_t count;
} selection;

static bool copy_name(const msgpack_object *object, char out[JOURNAL_MAX_NAME + 1])
{
    msgpack_object_str text;
    if (!unpack_str(object, &text) || text.size > JOURNAL_MAX_NAME)
        return false;
    snprintf(out, JOURNAL_MAX_NAME + 1, "%.*s", (int)text.size, text.ptr);
    return true;
}

static rpc_code read_selection(msgpack_object_array params, selection *out, filterd_error *error)
{
    *out = (selection){.pattern = ">", .limit = INT64_MAX};
    const msgpack_object *pattern = unpack_param(params, 0), *options = unpack_param(params, 1);
    const msgpack_object *limit = unpack_key(options, "limit");
    const msgpack_object *after = unpack_key(options, "after");
    if ((pattern && !copy_name(pattern, out->pattern)) ||
        (options && options->type != MSGPACK_OBJECT_MAP) ||
        (limit && limit->type != MSGPACK_OBJECT_NIL && !unpack_int(limit, &out->limit)) ||
        (after && after->type != MSGPACK_OBJECT_NIL && !copy_name(after, out->after)) ||
        out->limit < 0)
        return rpc_fail(error, RPC_BAD_PARAMS, "streams takes [pattern, {limit: n, after: name}]");
    return names_check_pattern(out->pattern, strlen(out->pattern), error) ? RPC_OK : RPC_BAD_NAME;
}

static void pack_stream(void *context, const hub_stream *stream)
{
    selection *wanted = context;
    filterd_bytes *out = wanted->out;
    wanted->count++;
    filterd_estimate last;
    int64_t t = filterd_stream_time(stream->named.state);
    pack_map(out, 9);
    pack_key_text(out, "stream", stream->named.name);
    pack_key_text(out, "model", stream->model->name);
    pack_key_uint(out, "seq", filterd_stream_seq(stream->named.state));
    pack_text(out, "t");
    if (t == INT64_MIN)
        pack_nil(out);
    else
        pack_int(out, t);
    pack_key_real(out, "age", 1e-9 * (double)(clock_wall() - stream->named.seen));
    pack_text(out, "flags");
    rpc_pack_flags(out, filterd_stream_last(stream->named.state, &last) ? last.flags : 0);
    pack_text(out, "alarms");
    query_pack_alarms(stream, out);
    pack_key_real(out, "nis", stream->health.nis);
    pack_key_real(out, "w2", stream->health.w2);
}

static bool is_selected(void *context, const hub_stream *stream, double *rank)
{
    const selection *wanted = context;
    *rank = 0;
    return strcmp(stream->named.name, wanted->after) > 0 &&
           names_match(wanted->pattern, stream->named.name);
}

static bool step_streams(query_job *job, int64_t deadline)
{
    selection *wanted = job->state;
    if (!ranking_step(wanted->order, deadline))
        return false;
    job->result.failed |= !ranking_free(wanted->order);
    if (!job->result.failed)
        memcpy(job->result.data + 1, &(uint32_t){htonl(wanted->count)}, sizeof wanted->count);
    free(wanted);
    return true;
}

rpc_code query_streams(hub *streams, msgpack_object_array params, query_job *job)
{
    selection given;
    rpc_code code = read_selection(params, &given, &job->error);
    if (code)
        return code;
    selection *wanted = job->state = memcpy(memory_new(1, sizeof given), &given, sizeof given);
    wanted->out = &job->result;
    wanted->order = ranking_new(streams, &(ranking_options){0, (size_t)given.limit, wanted,
                                                            is_selected, strcmp, pack_stream});
    pack_array(&job->result,
               UINT32_MAX); /* the widest header, whose count is filled in at the end */
    job->step = step_streams;
    return RPC_OK;
}

static void pack_texts(filterd_bytes *out, const char *key, const filterd_texts *texts)
{
    pack_text(out, key);
    pack_array(out, texts->count);
    for (size_t i = 0; i < texts->count; i++)
        pack_text(out, texts->items[i].text);
}

/* `extra` is one more name, or NULL. */
static void pack_names(filterd_bytes *out, const char *key, const filterd_pairs *pairs,
                       const char *extra)
{
    pack_text(out, key);
    pack_array(out, pairs->count + !!extra);
    if (extra)
        pack_text(out, extra);
    for (size_t i = 0; i < pairs->count; i++)
        pack_text(out, pairs->items[i].name.text);
}

static void pack_engines(filterd_bytes *out, const filterd_layout *layout)
{
    size_t count = 0;
    for (size_t kind = 0; kind < FILTERD_ENGINES; kind++)
        count += layout->engine[kind].states > 0;
    pack_text(out, "engines");
    pack_array(out, count);
    for (filterd_engine_kind kind = 0; kind < FILTERD_ENGINES; kind++)
        if (layout->engine[kind].states)
            pack_text(out, filterd_engine_name(kind));
}

static const char *kind_of(const filterd_spec *spec)
{
    if (spec->steps.line)
        return "steps";
    if (spec->samples.line)
        return "samples";
    return spec->path.line ? "path" : NULL;
}

static void pack_model(const hub_model *model, filterd_bytes *out)
{
    const filterd_model_info *info = model->info;
    pack_map(out, model->serving ? 20 : 3);
    pack_key_text(out, "name", model->name);
    pack_key_text(out, "hash", model->serving ? info->hash : NULL);
    pack_key_text(out, "error", model->error);
    if (!model->serving)
        return;
    pack_key_text(out, "warning", info->warning);
    pack_key_int(out, "loaded", model->loaded);
    pack_key_text(out, "kind", kind_of(info->spec));
    pack_texts(out, "fields", &info->spec->fields);
    pack_text(out, "channels");
    pack_array(out, info->channels);
    for (size_t i = 0; i < info->channels; i++)
        pack_text(out, info->channel_names[i]);
    pack_texts(out, "state", &info->spec->state);
    pack_names(out, "defaults", &info->spec->defaults, NULL);
    pack_names(out, "outputs", &info->spec->outputs, NULL);
    pack_names(out, "alarms", &info->spec->alarms, info->spec->silent ? "silent" : NULL);
    pack_engines(out, &info->layout);
    pack_key_int(out, "time_unit", info->spec->time_unit);
    pack_key_uint(out, "history", info->history);
    pack_key_uint(out, "streams", model->streams.count);
    pack_key_uint(out, "ticks", model->ticks);
    pack_key_uint(out, "refused", model->refused);
    pack_key_real(
        out, "nis",
        model->health.nis[info->has_reference ? FILTERD_REFERENCE : FILTERD_VARIATIONAL].recent);
    pack_key_real(out, "w2", model->health.w2.recent);
}

size_t query_listed_models(server *host)
{
    size_t count = 0;
    for (const hub_model *model = hub_models(host->hub); model; model = model->hh.next)
        count += model->serving || model->error;
    return count;
}

void query_models(server *host, filterd_bytes *out)
{
    hub_flush(host->hub);
    pack_array(out, query_listed_models(host));
    for (const hub_model *model = hub_models(host->hub); model; model = model->hh.next)
        if (model->serving || model->error)
            pack_model(model, out);
}
