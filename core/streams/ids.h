/* What a stream remembers of its ticks in order to know one that is sent again: the last id of each
 * source, and the latest points of line protocol, which have no ids. */
#pragma once

#include "core/base/bytes.h"

#define STREAM_MAX_SOURCE 255 /* bytes in a source's name */

/* Of one stream. Clients make up a source each time they start, so past this the source that has
 * been quiet longest is forgotten. */
#define STREAM_MAX_SOURCES 256

#define STREAM_MAX_POINTS 65536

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

/* The id of a point: a tick that is known by its time and values. Its source is stored, and is not
 * printable, so that no client can send it. */
#define STREAM_POINT_ID ((stream_id){"\n", 1, 0})

static inline bool stream_id_is_point(const stream_id *id)
{
    return id->source_size == 1 && id->source[0] == '\n';
}

typedef struct {
    int64_t last;
    int64_t queued; /* the caller's to use, for an id that has yet to be accepted; not saved */
    char *source;   /* terminated */
    uint32_t source_size;
    uint32_t set_at; /* by the count below */
} stream_source;

/* Starts as {0}. */
typedef struct {
    stream_source *items; /* sorted, for binary search */
    uint32_t count, sets;
    struct stream_points *points; /* or NULL */
} stream_ids;

void stream_ids_free(stream_ids *ids);

/* NULL if the stream has had no id from that source. */
stream_source *stream_ids_find(const stream_ids *ids, const stream_id *id);

/* Makes id its source's last. False if the source is too long, or memory runs out. */
bool stream_ids_set(stream_ids *ids, const stream_id *id);

/* The values are `count` doubles, which may be unaligned. */
bool stream_ids_has_point(const stream_ids *ids, int64_t t, const void *values, size_t count);

/* To make room it forgets old points, but neither the latest `spare` nor, up to STREAM_MAX_POINTS,
 * those from the time `since` on. False if memory runs out. */
bool stream_ids_add_point(stream_ids *ids, int64_t t, const void *values, size_t count,
                          int64_t since, size_t spare);

void stream_ids_forget_points(stream_ids *ids);

/* The sources, the one set longest ago first. */
void stream_ids_save(const stream_ids *ids, filterd_bytes *out);
bool stream_ids_load(stream_ids *ids, bytes_reader *in);

void stream_ids_save_points(const stream_ids *ids, filterd_bytes *out);
bool stream_ids_load_points(stream_ids *ids, bytes_reader *in);
