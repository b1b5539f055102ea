/* Open addressing with linear probing: a lookup touches one slot and one stream, and both can be
 * fetched into the cache ahead of it. The top bits of a hash choose one of many shards, each of
 * which grows by itself, so that growing never takes long. */
#include "core/streams/table.h"

#include <utlist.h>

#include "core/base/memory.h"
#include "core/streams/hash.h"

#define FIRST_SLOTS 4

stream_table *stream_table_new(size_t owner_size)
{
    stream_table *self = memory_new(1, sizeof *self);
    for (size_t i = 0; i < COUNT_OF(self->shards); i++)
        self->shards[i] =
            (stream_shard){memory_new(FIRST_SLOTS, sizeof(stream_slot)), FIRST_SLOTS - 1, 0};
    self->owner_size = owner_size;
    return self;
}

void stream_table_free(stream_table *self)
{
    for (size_t i = 0; i < COUNT_OF(self->shards); i++)
        free(self->shards[i].slots);
    free(self);
}

named_stream *stream_table_find(const stream_table *self, const char *name, size_t size)
{
    uint32_t hash = hash_bytes(name, size);
    const stream_shard *part = STREAM_SHARD_OF(self, hash);
    for (size_t place = hash;; place++) {
        place = stream_shard_probe(part, place, hash);
        named_stream *stream = part->slots[place].stream;
        if (!stream || (stream->name_size == size && !memcmp(stream->name, name, size)))
            return stream;
    }
}

static void put(stream_slot *slots, size_t mask, stream_slot taken)
{
    size_t place = taken.hash & mask;
    while (slots[place].stream)
        place = (place + 1) & mask;
    slots[place] = taken;
}

static bool grow(stream_shard *self)
{
    uint32_t mask = 2 * self->mask + 1;
    stream_slot *slots = calloc(mask + 1, sizeof *slots);
    if (!slots)
        return false;
    for (size_t i = 0; i <= self->mask; i++)
        if (self->slots[i].stream)
            put(slots, mask, self->slots[i]);
    free(self->slots);
    self->slots = slots;
    self->mask = mask;
    return true;
}

named_stream *stream_table_add(stream_table *self, stream_list *list, const char *name, size_t size,
                               const filterd_model *model, int64_t now)
{
    uint32_t hash = hash_bytes(name, size);
    stream_shard *part = STREAM_SHARD_OF(self, hash);
    if (2 * part->count > part->mask && !grow(part))
        return NULL;
    char *block = calloc(1, self->owner_size + sizeof(named_stream) + size + 1);
    if (!block)
        return NULL;
    named_stream *stream = (named_stream *)(block + self->owner_size);
    memcpy(stream->name, name, size);
    stream->name_size = (uint16_t)size;
    if (!named_stream_init(stream, model, now)) {
        free(block);
        return NULL;
    }
    put(part->slots, part->mask, (stream_slot){stream, hash});
    part->count++;
    DL_APPEND(list->first, stream);
    list->count++;
    return stream;
}

static void free_slot(stream_shard *self, const named_stream *stream, uint32_t hash)
{
    size_t mask = self->mask, hole = hash & mask;
    while (self->slots[hole].stream != stream)
        hole = (hole + 1) & mask;
    /* A later slot of the run moves into the hole if the hole lies on its way from home. */
    for (size_t at = (hole + 1) & mask; self->slots[at].stream; at = (at + 1) & mask) {
        if (((at - self->slots[at].hash) & mask) >= ((at - hole) & mask)) {
            self->slots[hole] = self->slots[at];
            hole = at;
        }
    }
    self->slots[hole].stream = NULL;
    self->count--;
}

static void advance(stream_walk *walk)
{
    walk->next = walk->next == walk->last ? NULL : walk->next->next;
}

void stream_table_remove(stream_table *self, stream_list *list, named_stream *stream)
{
    for (stream_walk *walk = list->walks; walk; walk = walk->sibling) {
        if (walk->next == stream)
            advance(walk);
        else if (walk->last == stream)
            walk->last = stream->prev;
    }
    uint32_t hash = hash_bytes(stream->name, stream->name_size);
    free_slot(STREAM_SHARD_OF(self, hash), stream, hash);
    DL_DELETE(list->first, stream);
    list->count--;
    named_stream_release(stream);
    free((char *)stream - self->owner_size);
}

void stream_walk_begin(stream_walk *walk, stream_list *list)
{
    *walk = (stream_walk){list, list->first, list->first ? list->first->prev : NULL, list->walks};
    list->walks = walk;
}

named_stream *stream_walk_next(stream_walk *walk)
{
    named_stream *stream = walk->next;
    if (stream)
        advance(walk);
    else
        stream_walk_end(walk);
    return stream;
}

void stream_walk_end(stream_walk *walk)
{
    if (walk->list)
        LL_DELETE2(walk->list->walks, walk, sibling);
    *walk = (stream_walk){0};
}
