#include "core/filterformer/train.h"

#include <cblas.h>
#include <math.h>

#include "core/filterformer/train/check.h"
#include "core/filterformer/train/crossfit.h"
#include "core/filterformer/train/run.h"

#define GOOD_ERROR 0.03 /* a window that does worse has to compete with a guide */

static ff_weights *train_checked(corpus *c, filterformer_summary *summary, filterd_error *error)
{
    double loss;
    descent_plan plan = {.name = c->guided ? "guided" : "training", .steps = c->settings.steps};
    summary->guided = c->guided;
    ff_weights *weights = run_training(c, plan, summary, &loss, error);
    if (weights && !check_weights(c, weights, summary, error)) {
        ff_weights_free(weights);
        return NULL;
    }
    return weights;
}

/* Trains again as the corpus now says, and keeps the better. */
static ff_weights *challenge(corpus *c, ff_weights *best, filterformer_summary *summary,
                             filterformer_summary fresh)
{
    ff_weights *rival = train_checked(c, &fresh, NULL);
    bool wins = rival && !(check_decisive(&fresh)->worst >= check_decisive(summary)->worst);
    ff_weights_free(wins ? best : rival);
    if (wins)
        *summary = fresh;
    return wins ? rival : best;
}

/* An exact model tries a window, then a frozen guide, and then, rather than fail, a guide that is
 * the reference itself. A model that names its window or horizon has chosen its mode. */
static ff_weights *learn_equations(corpus *c, filterformer_summary *summary, filterd_error *error)
{
    const ff_settings *given = &c->settings;
    const filterformer_summary fresh = *summary;
    bool open =
        given->guide == FF_AUTOMATIC && given->horizon == 0 && (c->truth || given->window == 0);
    c->guided = given->guide == FF_YES || (open && (c->truth || c->long_memory));
    ff_weights *weights = train_checked(c, summary, error);
    if (!weights || !open || c->truth)
        return weights;
    if (!c->guided && !(check_decisive(summary)->worst <= GOOD_ERROR)) {
        c->guided = true;
        weights = challenge(c, weights, summary, fresh);
    }
    c->freezes = false;
    return summary->passed ? weights : challenge(c, weights, summary, fresh);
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
        .gap_guessed = c.gap_guessed && !training->count && !(c.truth && c.info->spec->steps.line),
        .rounding = NAN,
    };
    ff_weights *weights =
        timed ? (c.labels ? crossfit_train : learn_equations)(&c, summary, error) : NULL;
    tensors *set = weights ? ff_weights_export(weights, c.info) : NULL;
    ff_weights_free(weights);
    corpus_close(&c);
    openblas_set_num_threads(threads);
    return set;
}
