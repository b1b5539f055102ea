#include "core/filterformer/train.h"

#include <cblas.h>
#include <math.h>

#include "core/filterformer/train/crossfit.h"
#include "core/filterformer/train/run.h"

/* The recordings decide where there are any, since streams will be like them. */
static bool check_errors(const corpus *c, const filterformer_summary *s, filterd_error *fault)
{
    const filterformer_error *held = s->recorded.ticks ? &s->recorded : &s->simulated;
    if (!held->ticks)
        return filterd_fail(fault, 0, "no tick could be held out to check them on");
    if (held->worst <= FILTERFORMER_MOST_ERROR && !(held->all > FILTERFORMER_MOST_ERROR))
        return true;
    return filterd_fail(fault, 0,
                        "on held-out ticks they are %.3g deviations from the exact filter (`%s`: "
                        "%.3g), where %g is allowed; try more --steps, another window, or a "
                        "recording of real ticks",
                        held->all, c->info->spec->state.items[held->worst_state].text, held->worst,
                        FILTERFORMER_MOST_ERROR);
}

static ff_weights *imitate(corpus *c, const learn_progress *progress, filterformer_summary *summary,
                           filterd_error *error)
{
    double loss;
    descent_plan plan = {.name = "training", .steps = c->settings.steps};
    ff_weights *weights = run_training(c, plan, progress, summary, &loss, error);
    summary->passed = weights && check_errors(c, summary, &summary->fault);
    return weights;
}

tensors *filterformer_train(const filterd_model *model, const filterformer_training *training,
                            filterformer_summary *summary, filterd_error *error)
{
    corpus c;
    if (!corpus_open(&c, model, training, error))
        return NULL;
    /* The matrices are too small to share out, and threads would change the rounding. */
    int threads = openblas_get_num_threads();
    openblas_set_num_threads(1);

    bool timed = survey_timing(&c, error);
    *summary = (filterformer_summary){
        .horizon = c.settings.horizon > 0,
        .span = c.span,
        .gap = c.gap,
        .gap_guessed = c.settings.dt == 0 && !training->count,
        .rounding = NAN,
    };
    ff_weights *weights =
        timed ? (c.labels ? crossfit_train : imitate)(&c, training->progress, summary, error)
              : NULL;
    tensors *set = weights ? ff_weights_export(weights, c.info) : NULL;
    ff_weights_free(weights);
    corpus_close(&c);
    openblas_set_num_threads(threads);
    return set;
}
