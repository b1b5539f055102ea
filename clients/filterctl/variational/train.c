#include "clients/filterctl/variational/train.h"

#include <stdlib.h>

#include "clients/filterctl/variational/collect.h"
#include "clients/filterctl/variational/comparison.h"
#include "core/variational/train.h"
#include "core/variational/weights.h"

#define FEW_TICKS 2000 /* below it, networks mostly overfit */

static void describe(const variational_outcome *outcome, size_t refused, filterd_bytes *out)
{
    filterd_bytes_printf(out, "Trained on %zu ticks; kept the weights of step %zu of %zu.\n",
                         outcome->trained, outcome->best_step, outcome->steps);
    if (refused)
        filterd_bytes_printf(out, "Ticks that the model refuses, left out: %zu.\n", refused);
    if (outcome->spikes)
        filterd_bytes_printf(out, "Spikes, scored but not learned from: %zu.\n", outcome->spikes);
    if (outcome->trained < FEW_TICKS)
        filterd_bytes_printf(out, "That is few: networks seldom help below %d ticks.\n", FEW_TICKS);
}

static tensors *train(const filterd_model_info *info, const variational_recording *recording,
                      size_t refused, uint64_t seed, const learn_progress *progress,
                      filterd_bytes *summary, filterd_error *error)
{
    variational_settings settings;
    variational_outcome outcome;
    if (!variational_settings_read(info->spec, &settings, error) ||
        !variational_train(recording, info->channel_names, &settings, seed, progress, &outcome,
                           error))
        return NULL;
    tensors *weights = variational_weights_new(outcome.model, outcome.linear, info);
    free(outcome.model);
    free(outcome.linear);
    variational_comparison_note(weights, recording, outcome.trained);

    variational_comparison result;
    if (!variational_compare(weights, recording, 0, &result, error)) {
        tensors_free(weights);
        return NULL;
    }
    describe(&outcome, refused, summary);
    variational_comparison_text(&result, summary);
    return weights;
}

tensors *variational_command_train(const filterd_model *model, const filterd_series *streams,
                                   size_t count, uint64_t seed, const learn_progress *progress,
                                   filterd_bytes *summary, filterd_error *error)
{
    variational_recording recording;
    size_t refused;
    tensors *weights = NULL;
    if (variational_collect(model, streams, count, &recording, &refused, error))
        weights = train(filterd_model_describe(model), &recording, refused, seed, progress, summary,
                        error);
    variational_recording_free(&recording);
    return weights;
}
