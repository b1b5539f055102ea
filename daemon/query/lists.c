/* streams and models. */
#include <math.h>

#include "daemon/base/clock.h"
#include "daemon/query/methods.h"
#include "daemon/query/query.h"
#include "proto/rpc/names.h"
#include "proto/rpc/pack.h"

typedef struct {
    char pattern[JOURNAL_MAX_NAME + 1], after[JOURNAL_MAX_NAME + 1];
    int64_t limit;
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

static void pack_stream(const hub_stream *stream, int64_t now, filterd_bytes *out)
{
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
    pack_key_real(out, "age", 1e-9 * (double)(now - stream->named.seen));
    pack_text(out, "flags");
    rpc_pack_flags(out, filterd_stream_last(stream->named.state, &last) ? last.flags : 0);
    pack_text(out, "alarms");
    query_pack_alarms(stream, out);
    pack_key_real(out, "nis", stream->health.nis);
    pack_key_real(out, "w2", stream->health.w2);
}

static int by_name(const void *a, const void *b)
{
    return strcmp((*(hub_stream *const *)a)->named.name, (*(hub_stream *const *)b)->named.name);
}

rpc_code query_streams(hub *streams, msgpack_object_array params, filterd_bytes *out,
                       filterd_error *error)
{
    selection wanted;
    rpc_code code = read_selection(params, &wanted, error);
    if (code)
        return code;
    size_t total = 0;
    for (const hub_model *model = hub_models(streams); model; model = model->hh.next)
        total += model->streams.count;
    const hub_stream **found = calloc(total + 1, sizeof *found);
    if (!found)
        return rpc_fail(error, RPC_MEMORY, "out of memory");
    size_t count = 0;
    for (const hub_model *model = hub_models(streams); model; model = model->hh.next)
        for (const hub_stream *at = model->serving ? hub_first(model) : NULL; at; at = hub_next(at))
            if (names_match(wanted.pattern, at->named.name) &&
                strcmp(at->named.name, wanted.after) > 0)
                found[count++] = at;
    qsort(found, count, sizeof *found, by_name);
    if (count > (size_t)wanted.limit)
        count = (size_t)wanted.limit;

    int64_t now = clock_wall();
    pack_array(out, count);
    for (size_t i = 0; i < count; i++)
        pack_stream(found[i], now, out);
    free(found);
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
