/* The last tick id that a stream has taken from each of its sources. */
#pragma once

#include "core/base/bytes.h"

#define STREAM_MAX_SOURCE 255 /* bytes in a source's name */

/* Of one stream. Clients make up a source each time they start, so past this the source that has
 * been quiet longest is forgotten. */
#define STREAM_MAX_SOURCES 256

/* An id without a source has the source "". */
typedef struct {
    const char *source; /* borrowed, and not terminated */
    size_t source_size;
    int64_t number;
} stream_id;

static inline bool stream_id_same_source(const stream_id *a, const stream_id *b)
{
    return a->source_size == b->source_size &&
           (!a->source_size || !memcmp(a->source, b->source, a->source_size));
}

typedef struct {
    int64_t last;
    char *source; /* terminated */
    size_t source_size;
} stream_source;

/* Starts as {0}. */
typedef struct {
    stream_source *items; /* the most recently set is last */
    size_t count;
} stream_ids;

void stream_ids_free(stream_ids *ids);

/* NULL if the stream has had no id from that source. */
stream_source *stream_ids_find(const stream_ids *ids, const stream_id *id);

/* Makes id its source's last. False if the source is too long, or memory runs out. */
bool stream_ids_set(stream_ids *ids, const stream_id *id);

void stream_ids_save(const stream_ids *ids, filterd_bytes *out);
bool stream_ids_load(stream_ids *ids, bytes_reader *in);
