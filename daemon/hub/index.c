#include "daemon/hub/index.h"

#include "core/base/memory.h"

#define FIRST_SLOTS 64

void index_init(stream_index *index)
{
    *index = (stream_index){memory_new(FIRST_SLOTS, sizeof(index_slot)), FIRST_SLOTS - 1, 0};
}

void index_free(stream_index *index)
{
    free(index->slots);
}

static void put(stream_index *index, index_slot slot)
{
    size_t place = slot.hash & index->mask;
    while (index->slots[place].stream)
        place = (place + 1) & index->mask;
    index->slots[place] = slot;
    index->count++;
}

static bool grow(stream_index *index)
{
    size_t size = 2 * (index->mask + 1);
    stream_index grown = {calloc(size, sizeof(index_slot)), size - 1, 0};
    if (!grown.slots)
        return false;
    for (size_t i = 0; i <= index->mask; i++)
        if (index->slots[i].stream)
            put(&grown, index->slots[i]);
    free(index->slots);
    *index = grown;
    return true;
}

bool index_add(stream_index *index, hub_stream *stream)
{
    if (2 * index->count > index->mask && !grow(index))
        return false;
    put(index, (index_slot){stream, table_hash(stream->name, stream->name_size)});
    return true;
}

void index_remove(stream_index *index, const hub_stream *stream)
{
    size_t mask = index->mask, hole = table_hash(stream->name, stream->name_size) & mask;
    while (index->slots[hole].stream != stream)
        hole = (hole + 1) & mask;
    /* A later slot of the run moves into the hole if the hole lies on its way from home. */
    for (size_t at = (hole + 1) & mask; index->slots[at].stream; at = (at + 1) & mask) {
        if (((at - index->slots[at].hash) & mask) >= ((at - hole) & mask)) {
            index->slots[hole] = index->slots[at];
            hole = at;
        }
    }
    index->slots[hole].stream = NULL;
    index->count--;
}
