/* Streams by name. Open addressing, where uthash would chain: a lookup then touches one slot and
 * one stream, and both can be fetched into the cache ahead of it. */
#pragma once

#include "daemon/hub/hub.h"
#include "proto/rpc/names.h"

typedef struct {
    hub_stream *stream; /* NULL: free */
    uint32_t hash;
} index_slot;

typedef struct {
    index_slot *slots;
    size_t mask, count; /* there are mask + 1 slots, and at most half are taken */
} stream_index;

void index_init(stream_index *index);
void index_free(stream_index *index);

/* False if memory runs out. */
bool index_add(stream_index *index, hub_stream *stream);
void index_remove(stream_index *index, const hub_stream *stream);

/* The first slot from `place` on that has this hash or is free. */
static inline size_t index_probe(const stream_index *index, size_t place, uint32_t hash)
{
    place &= index->mask;
    while (index->slots[place].stream && index->slots[place].hash != hash)
        place = (place + 1) & index->mask;
    return place;
}

static inline bool index_is_named(const hub_stream *stream, const char *name, size_t size)
{
    return stream->name_size == size && names_equal(stream->name, name, size);
}

static inline hub_stream *index_find(const stream_index *index, const char *name, size_t size,
                                     uint32_t hash)
{
    for (size_t place = hash;; place++) {
        place = index_probe(index, place, hash);
        hub_stream *stream = index->slots[place].stream;
        if (!stream || index_is_named(stream, name, size))
            return stream;
    }
}
