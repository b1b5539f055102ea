#include "core/filterformer/train/run.h"

#include <stdlib.h>

#include "core/filterformer/train/rounding.h"
#include "core/filterformer/train/start.h"
#include "core/filterformer/train/whiten.h"

typedef struct {
    corpus *c;
    const ff_weights *weights;
    const whitening *maps;
    examples *set;
} renewal;

static void renew(void *context)
{
    const renewal *r = context;
    examples_renew(r->c, r->weights, r->set);
    whiten_more(r->maps, r->set, r->weights);
}

ff_weights *run_training(corpus *c, descent_plan plan, filterformer_summary *summary, double *loss,
                         filterd_error *error)
{
    ff_weights *weights = survey_scales(c, error);
    if (!weights || (c->guided && weights->encoder->guide->alone))
        return weights;
    example_sets sets = {0};
    if (examples_collect(c, weights, plan.steps, &sets, error)) {
        float *sample = rounding_sample(weights->net, &sets.taught);
        whitening *maps = whiten_examples(&sets, weights, corpus_has_states(c));
        start_network(weights, &sets.taught, corpus_has_states(c), &c->random);
        plan.renew = c->truth && c->guided ? renew : NULL;
        plan.context = &(renewal){c, weights, maps, &sets.taught};
        *loss = descend(c, weights, &sets, plan, summary);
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
