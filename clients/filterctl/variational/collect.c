#include "clients/filterctl/variational/collect.h"

#include <math.h>
#include <xxhash.h>

#include "core/base/duration.h"
#include "core/learn/replay.h"

typedef struct {
    variational_recording *out;
    double seconds; /* in the model's time unit */
    size_t refused;
} collector;

static void take(void *context, size_t index, const learned_view *view,
                 const filterd_estimate *estimate)
{
    (void)index;
    (void)estimate;
    const collector *to = context;
    variational_recording_add(to->out, view->first ? INFINITY : view->dt * to->seconds, view->y);
}

static void count_refusal(void *context, size_t index, const filterd_estimate *estimate)
{
    (void)index;
    ((collector *)context)->refused += estimate->status != FILTERD_ACCEPTED;
}

bool variational_collect(const filterd_model *model, const filterd_series *streams, size_t count,
                         variational_recording *out, size_t *refused, filterd_error *error)
{
    const filterd_model_info *info = filterd_model_describe(model);
    *out = (variational_recording){.channels = info->channels};
    /* Without its weights, which would only cost time. */
    filterd_model *bare = filterd_model_new(info->spec, NULL, error);
    if (!bare)
        return false;
    filterd_engine *engine = filterd_engine_new(bare);
    collector to = {out, (double)info->spec->time_unit / DURATION_SECOND, 0};
    for (size_t i = 0; i < count; i++)
        learn_replay(engine, bare, &streams[i], &(replay_listener){take, count_refusal, &to});
    *refused = to.refused;
    filterd_engine_free(engine);
    filterd_model_release(bare);
    return true;
}

uint64_t variational_fingerprint(const variational_recording *recording, size_t ticks)
{
    return XXH3_64bits(recording->values, ticks * recording->channels * sizeof(double));
}
