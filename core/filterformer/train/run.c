#include "core/filterformer/train/run.h"

#include <stdlib.h>

#include "core/filterformer/train/rounding.h"
#include "core/filterformer/train/start.h"
#include "core/filterformer/train/whiten.h"

ff_weights *run_training(corpus *c, descent_plan plan, const learn_progress *progress,
                         filterformer_summary *summary, double *loss, filterd_error *error)
{
    ff_weights *weights = survey_scales(c, error);
    example_sets sets = {0};
    if (weights && examples_collect(c, weights, plan.steps, progress, &sets, error)) {
        float *sample = rounding_sample(weights->net, &sets.taught);
        whitening *maps = whiten_examples(&sets, weights, c->labels);
        start_network(weights->net, &sets.taught, c->labels, &c->random);
        *loss = descend(c, weights, &sets, plan, progress, summary);
        whiten_fold(maps, weights);
        if (c->settings.precision == FF_ANY_PRECISION)
            summary->rounding = rounding_try(weights->net, sample);
        free(sample);
        summary->rounded = weights->net->rounded != NULL;
        summary->examples = sets.taught.count;
        summary->weights = ff_network_size(weights->net);
    } else {
        ff_weights_free(weights);
        weights = NULL;
    }
    examples_free(&sets);
    return weights;
}
