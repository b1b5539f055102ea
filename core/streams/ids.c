#include "core/streams/ids.h"

#include <stdlib.h>
#include <xxhash.h>

typedef struct {
    int64_t t;
    uint64_t digest; /* of its values; stored */
} point;

typedef struct stream_points {
    uint32_t count, capacity;
    point items[]; /* by time */
} stream_points;

void stream_ids_free(stream_ids *ids)
{
    for (size_t i = 0; i < ids->count; i++)
        free(ids->items[i].source);
    free(ids->items);
    free(ids->points);
    *ids = (stream_ids){0};
}

/* Whether the source is there. *place is where it is, or belongs. */
static bool search_sources(const stream_ids *ids, const stream_id *id, size_t *place)
{
    size_t low = 0, high = ids->count;
    while (low < high) {
        const stream_source *middle = &ids->items[ *place = (low + high) / 2];
        int order = middle->source_size != id->source_size
                        ? (middle->source_size < id->source_size ? -1 : 1)
                    : id->source_size ? memcmp(middle->source, id->source, id->source_size)
                                      : 0;
        if (!order)
            return true;
        if (order < 0)
            low = *place + 1;
        else
            high = *place;
    }
    *place = low;
    return false;
}

stream_source *stream_ids_find(const stream_ids *ids, const stream_id *id)
{
    size_t place;
    return search_sources(ids, id, &place) ? &ids->items[place] : NULL;
}

/* The count may wrap round, so only differences are compared. */
static uint32_t age_of(const stream_ids *ids, const stream_source *item)
{
    return ids->sets - item->set_at;
}

static void forget_oldest_source(stream_ids *ids)
{
    stream_source *oldest = ids->items, *end = ids->items + ids->count--;
    for (stream_source *at = oldest; at < end; at++)
        oldest = age_of(ids, at) > age_of(ids, oldest) ? at : oldest;
    free(oldest->source);
    memmove(oldest, oldest + 1, (size_t)(end - oldest - 1) * sizeof *oldest);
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
    if (ids->count == STREAM_MAX_SOURCES)
        forget_oldest_source(ids);
    size_t place;
    search_sources(ids, id, &place);
    memmove(items + place + 1, items + place, (ids->count++ - place) * sizeof *items);
    items[place] = (stream_source){
        .queued = id->number, .source = name, .source_size = (uint32_t)id->source_size};
    return &items[place];
}

bool stream_ids_set(stream_ids *ids, const stream_id *id)
{
    stream_source *item = stream_ids_find(ids, id);
    if (!item)
        item = add_source(ids, id);
    if (!item)
        return false;
    item->last = id->number;
    item->set_at = ++ids->sets;
    return true;
}

static int oldest_first(const void *a, const void *b, void *ids)
{
    return age_of(ids, a) > age_of(ids, b) ? -1 : 1;
}

void stream_ids_save(const stream_ids *ids, filterd_bytes *out)
{
    stream_source sorted[STREAM_MAX_SOURCES];
    if (ids->count)
        qsort_r(memcpy(sorted, ids->items, ids->count * sizeof *sorted), ids->count, sizeof *sorted,
                oldest_first, (void *)ids);
    filterd_bytes_u64(out, ids->count);
    for (size_t i = 0; i < ids->count; i++) {
        filterd_bytes_u64(out, (uint64_t)sorted[i].last);
        filterd_bytes_u64(out, sorted[i].source_size);
        filterd_bytes_append(out, sorted[i].source, sorted[i].source_size);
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

/* How many points are earlier than t. */
static size_t points_before(const stream_points *points, int64_t t)
{
    size_t low = 0, high = points->count;
    if (!high || points->items[high - 1].t < t)
        return high;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (points->items[middle].t < t)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool stream_ids_has_point(const stream_ids *ids, int64_t t, const void *values, size_t count)
{
    const stream_points *points = ids->points;
    size_t at = points ? points_before(points, t) : 0;
    if (!points || at == points->count)
        return false;
    uint64_t digest = XXH3_64bits(values, count * sizeof(double));
    for (; at < points->count && points->items[at].t == t; at++)
        if (points->items[at].digest == digest)
            return true;
    return false;
}

static stream_points *resize_points(stream_ids *ids, size_t capacity)
{
    uint32_t count = ids->points ? ids->points->count : 0;
    stream_points *points = realloc(ids->points, sizeof *points + capacity * sizeof(point));
    if (points) {
        points->count = count;
        points->capacity = (uint32_t)capacity;
        ids->points = points;
    }
    return points;
}

/* It leaves half as many places free as it keeps, so that each point is moved only a few times. */
static stream_points *make_room(stream_ids *ids, int64_t since, size_t spare)
{
    stream_points *points = ids->points;
    if (!points)
        return resize_points(ids, 2);
    size_t kept = points->count - points_before(points, since);
    kept = kept > STREAM_MAX_POINTS ? STREAM_MAX_POINTS : kept > spare ? kept : spare;
    if (kept < points->count) {
        memmove(points->items, points->items + points->count - kept, kept * sizeof(point));
        points->count = (uint32_t)kept;
    }
    return resize_points(ids, points->count + points->count / 2 + 1);
}

bool stream_ids_add_point(stream_ids *ids, int64_t t, const void *values, size_t count,
                          int64_t since, size_t spare)
{
    stream_points *points = ids->points;
    if ((!points || points->count == points->capacity) && !(points = make_room(ids, since, spare)))
        return false;
    size_t place = t < INT64_MAX ? points_before(points, t + 1) : points->count;
    memmove(points->items + place + 1, points->items + place,
            (points->count++ - place) * sizeof(point));
    points->items[place] = (point){t, XXH3_64bits(values, count * sizeof(double))};
    return true;
}

void stream_ids_forget_points(stream_ids *ids)
{
    free(ids->points);
    ids->points = NULL;
}

void stream_ids_save_points(const stream_ids *ids, filterd_bytes *out)
{
    size_t count = ids->points ? ids->points->count : 0;
    filterd_bytes_u64(out, count);
    if (count)
        filterd_bytes_append(out, ids->points->items, count * sizeof(point));
}

bool stream_ids_load_points(stream_ids *ids, bytes_reader *in)
{
    uint64_t count = bytes_read_u64(in);
    if (!count)
        return !in->failed;
    if (count > in->size / sizeof(point) || !resize_points(ids, count))
        return false;
    bytes_read(in, ids->points->items, count * sizeof(point));
    ids->points->count = (uint32_t)count;
    return true;
}
