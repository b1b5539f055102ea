#include "core/filterformer/train.h"

#include <cblas.h>
#include <math.h>
#include <stdlib.h>

#include "core/filterformer/train/descent.h"
#include "core/filterformer/train/rounding.h"
#include "core/filterformer/train/start.h"
#include "core/filterformer/train/whiten.h"

static tensors *train_weights(course *c, ff_weights *weights, const learn_progress *progress,
                              filterformer_summary *summary, filterd_error *error)
{
    example_sets sets;
    tensors *set = NULL;
    if (examples_collect(c, weights, progress, &sets, error)) {
        float *sample = rounding_sample(weights->net, &sets.taught);
        whitening *maps = whiten_examples(&sets, weights, c->labels);
        start_network(weights->net, &sets.taught, c->labels, &c->random);
        descend(c, weights, &sets, progress, summary);
        whiten_fold(maps, weights);
        if (c->settings.precision == FF_ANY_PRECISION)
            summary->rounding = rounding_try(weights->net, sample);
        free(sample);
        summary->rounded = weights->net->rounded != NULL;
        summary->examples = sets.taught.count;
        summary->weights = ff_network_size(weights->net);
        set = ff_weights_export(weights, c->info);
    }
    examples_free(&sets);
    return set;
}

tensors *filterformer_train(const filterd_model *model, const filterformer_training *training,
                            filterformer_summary *summary, filterd_error *error)
{
    course c;
    if (!course_open(&c, model, training, error))
        return NULL;
    /* The matrices are too small to share out, and threads would change the rounding. */
    int threads = openblas_get_num_threads();
    openblas_set_num_threads(1);

    ff_weights *weights = survey_timing(&c, error) ? survey_scales(&c, error) : NULL;
    *summary = (filterformer_summary){
        .horizon = c.settings.horizon > 0,
        .span = c.span,
        .gap = c.gap,
        .gap_guessed = c.settings.dt == 0 && !training->count,
        .simulated_error = NAN,
        .recorded_error = NAN,
        .rounding = NAN,
        .rmse = NAN,
        .loglik = NAN,
        .coverage = NAN,
    };
    tensors *set = weights ? train_weights(&c, weights, training->progress, summary, error) : NULL;
    ff_weights_free(weights);
    course_close(&c);
    openblas_set_num_threads(threads);
    return set;
}
