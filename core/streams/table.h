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

typedef struct stream_table stream_table;

/* Each stream is preceded by `owner_size` zeroed bytes: the rest of its owner's struct. */
stream_table *stream_table_new(size_t owner_size);

/* Its streams must have been removed. */
void stream_table_free(stream_table *self);

named_stream *stream_table_find(const stream_table *self, const char *name, size_t size);

/* A lookup in three steps, so that the cache misses of many can overlap. The first starts to fetch
 * the name's slot and returns its hash. The second gives the stream that probably has that name, or
 * NULL, without reading it. The caller then compares the names. */
uint32_t stream_table_prefetch(const stream_table *self, const char *name, size_t size);
named_stream *stream_table_guess(const stream_table *self, uint32_t hash);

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
