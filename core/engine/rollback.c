#include "core/engine/rollback.h"

#include "core/engine/history.h"

filterd_stream *filterd_stream_copy(const filterd_stream *stream)
{
    filterd_bytes saved = {0};
    filterd_stream_save(stream, &saved);
    filterd_stream *copy =
        saved.failed ? NULL : filterd_stream_load(stream->model, saved.data, saved.size, NULL);
    filterd_bytes_free(&saved);
    return copy;
}

void filterd_stream_set_seq(filterd_stream *stream, uint64_t seq)
{
    stream->head.seq = seq;
}

void filterd_stream_rewind(filterd_stream *stream, int64_t t)
{
    uint64_t shift = (uint64_t)stream->head.newest - (uint64_t)t;
    stream->head.newest = t;
    stream->head.filtered_at = (int64_t)((uint64_t)stream->head.filtered_at - shift);
    stream->head.origin = (int64_t)((uint64_t)stream->head.origin - shift);
    history_drop(stream);
}
