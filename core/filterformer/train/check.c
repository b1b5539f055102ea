#include "core/filterformer/train/check.h"

#include <math.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "core/filterformer/filterformer.h"
#include "core/filterformer/guided.h"
#include "core/filterformer/train/calibration.h"

/* Simulated ticks. True states are noisy, so they take as many as the steps give. */
#define FEWEST_TICKS 2000
#define TICKS_A_STEP 16
#define MOST_EXACT_TICKS 20000
#define FEWEST_PATHS 5
#define PATH_WINDOWS 24 /* longer than those of training, to show a network that drifts */
#define LEAST_COVERAGE 0.85

/* Sums over the ticks that one set of weights has served. */
typedef struct {
    size_t ticks;
    double distance, trace, off[FILTERD_MAX_STATES], deviation[FILTERD_MAX_STATES];
    double nats, reference_nats, covered, reference_covered;
} tally;

typedef struct {
    const corpus *c;
    const ff_weights *weights;
    filterd_model *model;
    filterd_engine *engine;
    const filterd_series *series;
    size_t first; /* tick that is scored */
    double *work;
    tally sums;
} scorer;

/* The negative log density of the true state. Adds the share of states inside their intervals. */
static double score_truth(const scorer *s, size_t index, const double *law, double *covered)
{
    size_t n = s->c->info->states;
    double errors[FILTERD_MAX_STATES], nats = 0, *L = s->work;
    for (size_t i = 0; i < n; i++) {
        errors[i] = corpus_state_error(s->c, s->series, index, i, law[i]);
        double variance = law[n + i * n + i];
        *covered +=
            (variance == 0 || fabs(errors[i]) <= CALIBRATION_95 * sqrt(variance)) / (double)n;
    }
    if (!ff_factorise(n, law + n, L))
        return NAN;
    ff_whiten(n, L, errors, 1);
    for (size_t i = 0; i < n; i++)
        if (L[i * n + i] > 0)
            nats += errors[i] * errors[i] / 2 + log(L[i * n + i] * sqrt(2 * M_PI));
    return nats;
}

static void take_estimate(void *context, size_t index, const filterd_estimate *estimate)
{
    scorer *s = context;
    tally *sums = &s->sums;
    size_t n = s->c->info->states;
    if (index < s->first || estimate->status != FILTERD_ACCEPTED ||
        !(estimate->engines >> FILTERD_FILTERFORMER & 1) || estimate->flags & FILTERD_FLAG_DIFFUSE)
        return;
    const filterd_engine_layout *at = filterd_model_describe(s->model)->layout.engine;
    const double *ours = estimate->values + at[FILTERD_FILTERFORMER].mean;
    const double *reference = estimate->values + at[FILTERD_REFERENCE].mean;
    sums->ticks++;
    if (s->c->truth) {
        sums->nats += score_truth(s, index, ours, &sums->covered);
        sums->reference_nats += score_truth(s, index, reference, &sums->reference_covered);
        return;
    }
    sums->distance += estimate->values[at[FILTERD_FILTERFORMER].w2];
    for (size_t i = 0; i < n; i++) {
        double variance = reference[n + i * n + i];
        sums->trace += variance;
        sums->deviation[i] += sqrt(variance);
        sums->off[i] += hypot(ours[i] - reference[i], sqrt(ours[n + i * n + i]) - sqrt(variance));
    }
}

static void serve(scorer *s, const filterd_series *series, size_t first)
{
    s->series = series;
    s->first = first;
    learn_replay(s->engine, s->model, series, &(replay_listener){NULL, take_estimate, s});
}

/* Empties the sums. */
static filterformer_error take_error(scorer *s)
{
    const tally *sums = &s->sums;
    double count = (double)sums->ticks;
    filterformer_error error = {.ticks = sums->ticks,
                                .all = sums->distance / sqrt(sums->trace * count)};
    for (size_t i = 0; count > 0 && i < s->c->info->states; i++) {
        /* A state that is known exactly is measured in the network's unit for it. */
        double own = sums->off[i] /
                     (sums->deviation[i] > 0 ? sums->deviation[i] : count * s->weights->scale[i]);
        if (!(own <= error.worst)) {
            error.worst = own;
            error.worst_state = i;
        }
    }
    s->sums = (tally){0};
    return error;
}

/* The second scorer, if it has a model, serves the frozen guide alone. */
static void score(corpus *c, scorer *scorers, filterformer_summary *summary)
{
    size_t count = scorers[1].model ? 2 : 1, ticks = 0;
    size_t wanted = FEWEST_TICKS + TICKS_A_STEP * summary->steps;
    wanted = c->truth || wanted < MOST_EXACT_TICKS ? wanted : MOST_EXACT_TICKS;
    double windows = c->settings.horizon > 0 ? 1 : c->truth ? PATH_WINDOWS / 4.0 : PATH_WINDOWS;
    for (size_t paths = 0; c->simulates && (ticks < wanted || paths < FEWEST_PATHS) &&
                           corpus_simulate(c, PATH_USUAL, windows);
         paths++, ticks += c->path.count)
        for (size_t i = 0; i < count; i++)
            serve(&scorers[i], &c->path, 0);
    if (c->truth) {
        const tally *sums = &scorers->sums;
        double per_tick = 1 / (double)sums->ticks;
        summary->truth = (filterformer_truth){
            sums->ticks, sums->nats * per_tick, sums->reference_nats * per_tick,
            sums->covered * per_tick, sums->reference_covered * per_tick};
        return;
    }
    summary->simulated = take_error(&scorers[0]);
    summary->guide = take_error(&scorers[1]);
    for (size_t r = 0; r < c->recording_count; r++)
        for (size_t i = 0; i < count; i++)
            serve(&scorers[i], &c->recordings[r], c->taught[r]);
    summary->recorded = take_error(&scorers[0]);
    if (summary->recorded.ticks)
        summary->guide = take_error(&scorers[1]);
}

static bool judge_error(const corpus *c, const filterformer_error *held, filterd_error *fault)
{
    if (!held->ticks)
        return filterd_fail(fault, 0, "no tick could be held out to check them on");
    if (held->worst <= FILTERFORMER_MOST_ERROR && !(held->all > FILTERFORMER_MOST_ERROR))
        return true;
    return filterd_fail(
        fault, 0,
        "on held-out ticks they are %.3g deviations from the exact filter (`%s`: "
        "%.3g), where %g is allowed; try more --steps or a recording of real ticks, "
        "or leave the window and the guide to `train`",
        held->all, c->info->spec->state.items[held->worst_state].text, held->worst,
        FILTERFORMER_MOST_ERROR);
}

static bool judge_truth(ff_guide *guide, filterformer_truth *t, filterd_error *fault)
{
    if (guide && !(t->nats < t->reference_nats)) {
        guide->alone = true;
        t->nats = t->reference_nats;
        t->coverage = t->reference_coverage;
    }
    if (!(t->nats <= t->reference_nats))
        return filterd_fail(fault, 0,
                            "they give the true states %.4g nats, and the reference %.4g; "
                            "leave the guide to `train`",
                            t->nats, t->reference_nats);
    return t->coverage >= LEAST_COVERAGE ||
           filterd_fail(fault, 0,
                        "their 95%% intervals hold only %.1f%% of the true states; try more "
                        "--steps, or give the tick rate with --dt",
                        100 * t->coverage);
}

bool check_weights(corpus *c, ff_weights *weights, filterformer_summary *summary,
                   filterd_error *error)
{
    ff_guide *guide = weights->encoder->guide;
    scorer scorers[2] = {{.c = c, .weights = weights}, {.c = c, .weights = weights}};
    scorers[0].model = corpus_serve(c, weights, error);
    if (!scorers[0].model)
        return false;
    if (guide && guide->frozen)
        scorers[1].model = filterformer_guide_alone(scorers[0].model);
    scorers[0].work = memory_new(c->info->states * c->info->states, sizeof(double));
    for (size_t i = 0; i < 2 && scorers[i].model; i++)
        scorers[i].engine = filterd_engine_new(scorers[i].model);
    score(c, scorers, summary);
    for (size_t i = 0; i < 2 && scorers[i].model; i++) {
        filterd_engine_free(scorers[i].engine);
        filterd_model_release(scorers[i].model);
    }
    free(scorers[0].work);

    summary->passed = c->truth ? judge_truth(guide, &summary->truth, &summary->fault)
                               : judge_error(c, check_decisive(summary), &summary->fault);
    summary->alone = guide && guide->alone;
    return true;
}
