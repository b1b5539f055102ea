#include "proto/journal/ids.h"

#include <stdlib.h>

void journal_ids_free(journal_ids *ids)
{
    for (size_t i = 0; i < ids->count; i++)
        free(ids->items[i].source);
    free(ids->items);
    *ids = (journal_ids){0};
}

journal_source *journal_ids_find(const journal_ids *ids, const journal_id *id)
{
    for (size_t i = ids->count; i-- > 0;) {
        journal_source *item = &ids->items[i];
        if (item->source_size == id->source_size &&
            (!id->source_size || !memcmp(item->source, id->source, id->source_size)))
            return item;
    }
    return NULL;
}

static journal_source *add_source(journal_ids *ids, const journal_id *id)
{
    if (id->source_size > JOURNAL_MAX_SOURCE)
        return NULL;
    journal_source *items = reallocarray(ids->items, ids->count + 1, sizeof *items);
    if (!items)
        return NULL;
    ids->items = items;
    char *name = calloc(id->source_size + 1, 1);
    if (!name)
        return NULL;
    if (id->source_size)
        memcpy(name, id->source, id->source_size);
    if (ids->count == JOURNAL_MAX_SOURCES) {
        free(items[0].source);
        memmove(items, items + 1, --ids->count * sizeof *items);
    }
    items[ids->count] = (journal_source){.source = name, .source_size = id->source_size};
    return &items[ids->count++];
}

bool journal_ids_set(journal_ids *ids, const journal_id *id)
{
    journal_source *item = journal_ids_find(ids, id);
    if (!item)
        item = add_source(ids, id);
    if (!item)
        return false;
    item->last = id->number;
    for (; item < ids->items + ids->count - 1; item++) {
        journal_source next = item[1];
        item[1] = item[0];
        item[0] = next;
    }
    return true;
}

void journal_ids_save(const journal_ids *ids, filterd_bytes *out)
{
    filterd_bytes_u64(out, ids->count);
    for (size_t i = 0; i < ids->count; i++) {
        filterd_bytes_u64(out, (uint64_t)ids->items[i].last);
        filterd_bytes_u64(out, ids->items[i].source_size);
        filterd_bytes_append(out, ids->items[i].source, ids->items[i].source_size);
    }
}

bool journal_ids_load(journal_ids *ids, bytes_reader *in)
{
    for (uint64_t left = bytes_read_u64(in); left > 0; left--) {
        journal_id id = {.number = (int64_t)bytes_read_u64(in)};
        id.source_size = bytes_read_u64(in);
        id.source = (const char *)bytes_take(in, id.source_size);
        if (in->failed || !journal_ids_set(ids, &id))
            return false;
    }
    return !in->failed;
}
