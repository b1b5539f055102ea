/* Streams by name, with all that outlasts a restart. The daemon and every replay of its journal
 * keep theirs here and change them through these functions, and so arrive at the same bits. */
#pragma once

#include "core/engine/stream.h"
#include "core/streams/ids.h"

/* The last member of its owner's own struct for a stream. */
typedef struct named_stream {
    struct named_stream *prev, *next; /* in its list */
    stream_ids ids;
    int64_t seen; /* when its last tick arrived, in nanoseconds since 1970; 0 before the first */
    filterd_stream *state;
    uint16_t name_size;
    char name[]; /* MODEL.KEY, terminated */
} named_stream;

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

/* Adds a stream of a new name, at the model's prior. NULL if memory runs out. */
named_stream *stream_table_add(stream_table *self, stream_list *list, const char *name, size_t size,
                               const filterd_model *model);

/* Frees the stream and its owner's bytes. */
void stream_table_remove(stream_table *self, stream_list *list, named_stream *stream);

/* Goes on under another model. False if memory runs out, which leaves the stream as it was. */
bool named_stream_switch(named_stream *self, const filterd_model *model);

/* Exchanges all but the names of two streams, which may be in different tables. */
void named_stream_swap(named_stream *a, named_stream *b);

/* Nanoseconds from `now` until the stream has had no tick for `limit`, such as its model's `expire`
 * or `silent`. 0 if it is that quiet already, and INT64_MAX for a limit of 0. */
int64_t named_stream_time_left(const named_stream *self, int64_t limit, int64_t now);

/* Appends the ids and the state. */
void named_stream_save(const named_stream *self, filterd_bytes *out);

/* Into a stream that has just been added, under the model that it was saved under. */
bool named_stream_load(named_stream *self, bytes_reader saved, filterd_error *error);

void stream_walk_begin(stream_walk *walk, stream_list *list);

/* NULL once the walk has ended. */
named_stream *stream_walk_next(stream_walk *walk);

/* Ends a walk early. It does nothing to one that has ended. */
void stream_walk_end(stream_walk *walk);
