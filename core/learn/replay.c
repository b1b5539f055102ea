#include "core/learn/replay.h"

#include <stdlib.h>

typedef struct {
    const replay_listener *listener;
    size_t first; /* of the batch */
} relay;

static void relay_tap(void *context, size_t index, const learned_view *view,
                      const filterd_estimate *estimate)
{
    const relay *r = context;
    r->listener->tap(r->listener->context, r->first + index, view, estimate);
}

void learn_replay(filterd_engine *engine, const filterd_model *model, const filterd_series *series,
                  const replay_listener *listener)
{
    filterd_stream *stream = filterd_stream_new(model, series->key);
    if (!stream)
        abort();
    if (series->own)
        stream_set_own(stream, series->own);
    engine_hold_params(engine, series->own != NULL);
    relay r = {.listener = listener};
    engine_set_tap(engine, listener->tap ? relay_tap : NULL, &r);
    while (r.first < series->count) {
        filterd_tick ticks[FILTERD_MAX_BATCH];
        size_t count = 0;
        for (size_t i = r.first; i < series->count && count < FILTERD_MAX_BATCH; i++)
            ticks[count++] =
                (filterd_tick){stream, series->t[i], series->values + i * series->width};
        const filterd_estimate *results = filterd_engine_run(engine, ticks, count);
        for (size_t i = 0; listener->result && i < count; i++)
            listener->result(listener->context, r.first + i, &results[i]);
        r.first += count;
    }
    engine_set_tap(engine, NULL, NULL);
    filterd_stream_free(stream);
}
