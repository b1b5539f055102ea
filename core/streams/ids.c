#include "core/streams/ids.h"

#include <stdlib.h>

void stream_ids_free(stream_ids *ids)
{
    for (size_t i = 0; i < ids->count; i++)
        free(ids->items[i].source);
    free(ids->items);
    *ids = (stream_ids){0};
}

stream_source *stream_ids_find(const stream_ids *ids, const stream_id *id)
{
    for (size_t i = ids->count; i-- > 0;) {
        stream_source *item = &ids->items[i];
        if (item->source_size == id->source_size &&
            (!id->source_size || !memcmp(item->source, id->source, id->source_size)))
            return item;
    }
    return NULL;
}

static stream_source *add_source(stream_ids *ids, const stream_id *id)
{
    if (id->source_size > STREAM_MAX_SOURCE)
        return NULL;
    stream_source *items = reallocarray(ids->items, ids->count + 1, sizeof *items);
    if (!items)
        return NULL;
    ids->items = items;
    char *name = calloc(id->source_size + 1, 1);
    if (!name)
        return NULL;
    if (id->source_size)
        memcpy(name, id->source, id->source_size);
    if (ids->count == STREAM_MAX_SOURCES) {
        free(items[0].source);
        memmove(items, items + 1, --ids->count * sizeof *items);
    }
    items[ids->count] = (stream_source){.source = name, .source_size = id->source_size};
    return &items[ids->count++];
}

bool stream_ids_set(stream_ids *ids, const stream_id *id)
{
    stream_source *item = stream_ids_find(ids, id);
    if (!item)
        item = add_source(ids, id);
    if (!item)
        return false;
    item->last = id->number;
    for (; item < ids->items + ids->count - 1; item++) {
        stream_source next = item[1];
        item[1] = item[0];
        item[0] = next;
    }
    return true;
}

void stream_ids_save(const stream_ids *ids, filterd_bytes *out)
{
    filterd_bytes_u64(out, ids->count);
    for (size_t i = 0; i < ids->count; i++) {
        filterd_bytes_u64(out, (uint64_t)ids->items[i].last);
        filterd_bytes_u64(out, ids->items[i].source_size);
        filterd_bytes_append(out, ids->items[i].source, ids->items[i].source_size);
    }
}

bool stream_ids_load(stream_ids *ids, bytes_reader *in)
{
    for (uint64_t left = bytes_read_u64(in); left > 0; left--) {
        stream_id id = {.number = (int64_t)bytes_read_u64(in)};
        id.source_size = bytes_read_u64(in);
        id.source = (const char *)bytes_take(in, id.source_size);
        if (in->failed || !stream_ids_set(ids, &id))
            return false;
    }
    return !in->failed;
}
