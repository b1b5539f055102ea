/* Streams by name: the one table of the daemon, its recovery and every replay. */
#pragma once

#include "core/streams/stream.h"

/* A pass over a list that may be put down and taken up again while streams come and go. It leaves
 * out those that were added after it began. */
typedef struct stream_walk {
    struct stream_list *list; /* NULL while no walk is under way */
    named_stream *next, *last;
    struct stream_walk *sibling;
} stream_walk;

/* Some of a table's streams, such as one model's, the oldest first. Starts as {0}. */
typedef struct stream_list {
    named_stream *first;
    size_t count;
    stream_walk *walks;
} stream_list;

/* The inside is here only for the inline lookup below. */
#define STREAM_SHARD_BITS 5

typedef struct {
    named_stream *stream; /* NULL in a free slot */
    uint32_t hash;
} stream_slot;

typedef struct {
    stream_slot *slots;
    uint32_t mask, count; /* there are mask + 1 slots, and at most half are taken */
} stream_shard;

typedef struct stream_table {
    stream_shard shards[1 << STREAM_SHARD_BITS];
    size_t owner_size;
} stream_table;

#define STREAM_SHARD_OF(table, hash) (&(table)->shards[(hash) >> (32 - STREAM_SHARD_BITS)])

/* The first slot from `place` on that has this hash or is free. */
static inline size_t stream_shard_probe(const stream_shard *self, size_t place, uint32_t hash)
{
    place &= self->mask;
    while (self->slots[place].stream && self->slots[place].hash != hash)
        place = (place + 1) & self->mask;
    return place;
}

/* Each stream is preceded by `owner_size` zeroed bytes: the rest of its owner's struct. */
stream_table *stream_table_new(size_t owner_size);

/* Its streams must have been removed. */
void stream_table_free(stream_table *self);

named_stream *stream_table_find(const stream_table *self, const char *name, size_t size);

/* A lookup in three steps, so that the cache misses of many can overlap. The first takes the name's
 * hash_bytes, and starts to fetch its slot. The second gives the stream that probably has that
 * name, or NULL, without reading it. The caller then compares the names. */
static inline void stream_table_prefetch(const stream_table *self, uint32_t hash)
{
    const stream_shard *part = STREAM_SHARD_OF(self, hash);
    __builtin_prefetch(&part->slots[hash & part->mask]);
}

static inline named_stream *stream_table_guess(const stream_table *self, uint32_t hash)
{
    const stream_shard *part = STREAM_SHARD_OF(self, hash);
    return part->slots[stream_shard_probe(part, hash, hash)].stream;
}

/* Adds a stream of a new name, as named_stream_init does. NULL if memory runs out. */
named_stream *stream_table_add(stream_table *self, stream_list *list, const char *name, size_t size,
                               const filterd_model *model, int64_t now);

/* Frees the stream and its owner's bytes. */
void stream_table_remove(stream_table *self, stream_list *list, named_stream *stream);

void stream_walk_begin(stream_walk *walk, stream_list *list);

/* NULL once the walk has ended. */
named_stream *stream_walk_next(stream_walk *walk);

/* Ends a walk early. It does nothing to one that has ended. */
void stream_walk_end(stream_walk *walk);
