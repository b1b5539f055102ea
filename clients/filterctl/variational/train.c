#include "clients/filterctl/variational/train.h"

#include <math.h>
#include <stdlib.h>

#include "clients/filterctl/variational/collect.h"
#include "clients/filterctl/variational/comparison.h"
#include "clients/filterctl/variational/structural.h"
#include "core/variational/train.h"
#include "core/variational/weights.h"

#define MOST_BEHIND 0.5 /* nats a channel: as if each error were 65% larger */
#define FEW_TICKS 2000  /* below it, networks often overfit */

static void describe(const variational_outcome *outcome, size_t refused, filterd_bytes *out)
{
    filterd_bytes_printf(out, "Trained on %zu ticks; kept the weights of step %zu of %zu.\n",
                         outcome->trained, outcome->best_step, outcome->steps);
    if (refused)
        filterd_bytes_printf(out, "Ticks that the model refuses, left out: %zu.\n", refused);
    if (outcome->spikes)
        filterd_bytes_printf(out, "Spikes, scored but not learned from: %zu.\n", outcome->spikes);
    if (outcome->trained < FEW_TICKS)
        filterd_bytes_printf(out, "That is few: below %d ticks networks may overfit.\n", FEW_TICKS);
}

/* Where nothing is held out, there is nothing to check. */
static void check(const variational_comparison *result, filterd_error *fault)
{
    double behind = result->loss - result->linear[result->best].loss;
    double allowed = MOST_BEHIND * (double)result->shape.channels;
    if (result->ticks && !(behind <= fmax(allowed, 2 * result->linear[result->best].error)))
        filterd_error_set(
            fault, 0,
            "they predict held-out ticks %.3g nats worse than a linear model, where %g "
            "is allowed; use the linear model, or try more ticks or --steps",
            behind, allowed);
}

static tensors *train(const filterd_model_info *info, const variational_recording *recording,
                      const variational_settings *settings, size_t refused, uint64_t seed,
                      filterd_bytes *summary, filterd_error *fault, filterd_error *error)
{
    variational_outcome outcome;
    if (!variational_train(recording, info->channel_names, settings, seed, &outcome, error))
        return NULL;
    tensors *weights = variational_weights_new(outcome.model, outcome.linear, info);
    free(outcome.model);
    free(outcome.linear);
    variational_comparison_note(weights, recording, outcome.trained + outcome.validated);

    describe(&outcome, refused, summary);
    variational_recording part = variational_recording_slice(recording, 0, outcome.trained);
    filterd_error cause;
    bool fitted = structural_fit(weights, &part, info->channel_names, &cause);
    if (!fitted)
        filterd_bytes_printf(summary, "`filterctl init` finds no model to compare with: %s.\n",
                             cause.message);

    variational_comparison result;
    if (!variational_compare(weights, recording, 0, &result, error)) {
        tensors_free(weights);
        return NULL;
    }
    variational_comparison_text(&result, summary);
    check(&result, fault);
    return weights;
}

tensors *variational_command_train(const filterd_model *model, const filterd_series *streams,
                                   size_t count, uint64_t seed, size_t steps,
                                   filterd_bytes *summary, filterd_error *fault,
                                   filterd_error *error)
{
    const filterd_model_info *info = filterd_model_describe(model);
    variational_settings settings;
    if (!variational_settings_read(info->spec, &settings, error))
        return NULL;
    settings.steps = steps ? steps : settings.steps;

    variational_recording recording;
    size_t refused;
    tensors *weights = NULL;
    if (variational_collect(model, streams, count, &recording, &refused, error))
        weights = train(info, &recording, &settings, refused, seed, summary, fault, error);
    variational_recording_free(&recording);
    return weights;
}
