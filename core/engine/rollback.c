#include "core/engine/rollback.h"

#include "core/engine/history.h"
#include "core/engine/serving.h"

filterd_stream *filterd_stream_copy(const filterd_stream *stream, size_t ticks)
{
    filterd_stream *copy = filterd_stream_stand_in(stream);
    bool whole = copy && history_copy(copy, stream, ticks);
    for (size_t i = 0; whole && i < stream->model->lags; i++)
        whole = lag_copy(&copy->lags[i], &stream->lags[i]);
    if (whole && stream->spill) {
        stream_set_spill(copy, filter_spill_new(stream->spill->data, stream->spill->size));
        whole = copy->spill != NULL;
    }
    if (whole)
        return copy;
    filterd_stream_free(copy);
    return NULL;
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
