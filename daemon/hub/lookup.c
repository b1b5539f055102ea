/* Finding many streams at once, so that the waits for memory overlap. */
#include "daemon/hub/internal.h"

#define LEAD ((size_t)12) /* names between two steps: about the work that a cache miss lasts */

static inline uint32_t fetch_slot(const stream_index *index, const char *name, size_t size)
{
    uint32_t hash = table_hash(name, size);
    __builtin_prefetch(&index->slots[hash & index->mask]);
    return hash;
}

/* Probably the one sought; or NULL. */
static inline hub_stream *guess(const stream_index *index, uint32_t hash)
{
    return index->slots[index_probe(index, hash, hash)].stream;
}

/* Submitting may drop a stream that has yet to accept a tick, or evict a dormant one. */
static inline hub_stream *confirm(hub_stream *stream, const char *name, size_t size)
{
    return stream && index_is_named(stream, name, size) && stream->seen && stream->model->serving
               ? stream
               : NULL;
}

void hub_prefetch(const hub *self, hub_tick *ticks, size_t count)
{
    uint32_t hashes[HUB_PREFETCH];
    for (size_t i = 0; i < count; i++)
        hashes[i] = fetch_slot(&self->streams, ticks[i].stream, ticks[i].stream_size);
    for (size_t i = 0; i < count; i++) {
        ticks[i].known = guess(&self->streams, hashes[i]);
        if (ticks[i].known)
            hub_stream_prefetch(ticks[i].known);
    }
    for (hub_tick *tick = ticks; tick < ticks + count; tick++)
        tick->known = confirm(tick->known, tick->stream, tick->stream_size);
}

/* A visit may drop any stream, so none is remembered from one step to the next. */
void hub_visit(const hub *self, const hub_name *names, size_t count, hub_visitor *visit,
               void *context)
{
    const stream_index *index = &self->streams;
    uint32_t hashes[HUB_VISITS];
    for (size_t i = 0; i < count + 2 * LEAD; i++) {
        if (i < count)
            hashes[i] = fetch_slot(index, names[i].text, names[i].size);
        const hub_stream *coming =
            i >= LEAD && i < count + LEAD ? guess(index, hashes[i - LEAD]) : NULL;
        if (coming) {
            __builtin_prefetch(&coming->sole);
            hub_stream_prefetch(coming);
        }
        size_t at = i - 2 * LEAD;
        if (i >= 2 * LEAD)
            visit(context, names[at],
                  confirm(guess(index, hashes[at]), names[at].text, names[at].size));
    }
}
