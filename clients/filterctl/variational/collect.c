#include "clients/filterctl/variational/collect.h"

#include <math.h>
#include <xxhash.h>

#include "core/base/duration.h"
#include "core/engine/tap.h"

typedef struct {
    variational_recording *out;
    double seconds; /* in the model's time unit */
} collector;

static void take(void *context, size_t index, const learned_view *view,
                 const filterd_estimate *estimate)
{
    (void)index;
    (void)estimate;
    const collector *to = context;
    variational_recording_add(to->out, view->first ? INFINITY : view->dt * to->seconds, view->y);
}

static bool run_stream(filterd_engine *engine, const filterd_model *model,
                       const filterd_series *recorded, size_t *refused)
{
    filterd_stream *stream = filterd_stream_new(model, recorded->key);
    if (!stream)
        return false;
    for (size_t i = 0; i < recorded->count; i++) {
        filterd_tick tick = {stream, recorded->t[i], recorded->values + i * recorded->width};
        *refused += filterd_engine_run(engine, &tick, 1)->status != FILTERD_ACCEPTED;
    }
    filterd_stream_free(stream);
    return true;
}

bool variational_collect(const filterd_model *model, const filterd_series *streams, size_t count,
                         variational_recording *out, size_t *refused, filterd_error *error)
{
    const filterd_model_info *info = filterd_model_describe(model);
    *out = (variational_recording){.channels = info->channels};
    *refused = 0;
    /* Without its weights, which would only cost time. */
    filterd_model *bare = filterd_model_new(info->spec, NULL, error);
    if (!bare)
        return false;
    filterd_engine *engine = filterd_engine_new(bare);
    collector to = {out, (double)info->spec->time_unit / DURATION_SECOND};
    engine_set_tap(engine, take, &to);
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = run_stream(engine, bare, &streams[i], refused);
    filterd_engine_free(engine);
    filterd_model_release(bare);
    return ok || filterd_fail(error, 0, "out of memory");
}

uint64_t variational_fingerprint(const variational_recording *recording, size_t ticks)
{
    return XXH3_64bits(recording->values, ticks * recording->channels * sizeof(double));
}
