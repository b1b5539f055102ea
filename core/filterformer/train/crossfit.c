#include "core/filterformer/train/crossfit.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/memory.h"
#include "core/filterformer/train/calibration.h"
#include "core/filterformer/train/run.h"
#include "core/learn/moments.h"

#define FOLDS 5
#define VALIDATION FOLDS /* in the place of a fold's number, as is the next */
#define UNLABELLED (FOLDS + 1)
#define FEWEST_LABELS 100
#define VALIDATED 0.15     /* of a recording's labels */
#define WHOLE_VALIDATION 7 /* with so many recordings, one in so many validates as a whole */
#define DOMINANT 0.7       /* a recording with this share of the labels cannot be left out */

/* More folds are run until their errors are worth so many independent ones, from so many
 * recordings. With ample errors in the first fold, its network is served and not trained again. */
#define ENOUGH_ERRORS 200
#define ENOUGH_RECORDINGS 8
#define AMPLE_ERRORS 2000

#define TRIAL_STEPS 600
#define NOISY_DECAY 1.5     /* the weight decay that is tried against none */
#define CLEARLY_BETTER 0.05 /* nats a tick by which the less cautious choice must win */
#define MISLEADING 1.1      /* an error of this many times the labels' own deviation */

/* Arrays have an entry for each tick of each recording in turn, or one for each state of those. */
typedef struct {
    corpus *c;
    const filterd_series *given;
    filterd_series *taught, *validation; /* copies of those, with some labels blanked */
    size_t states, ticks, folds;
    bool by_recording;
    uint8_t *fold;
    double *errors;     /* of the network that left out the tick's fold; NaN until it has run */
    double *deviations; /* of the latest network */
    calibration_error *listed;
    arena *pool;
} crossfit;

static size_t count_labels(const crossfit *x, size_t r)
{
    size_t count = 0;
    for (size_t i = 0; i < x->given[r].count; i++)
        count += corpus_is_labelled(x->c, &x->given[r], i);
    return count;
}

/* Cuts a recording's labels into stretches for the folds from `first` on. A share of each stretch
 * validates. Its place varies, or a phase that all recordings end in would never be taught. */
static void deal_recording(const crossfit *x, size_t r, size_t first, size_t stretches,
                           double validated, uint8_t *fold)
{
    double count = (double)count_labels(x, r), seen = 0;
    for (size_t i = 0; i < x->given[r].count; i++) {
        fold[i] = UNLABELLED;
        if (!corpus_is_labelled(x->c, &x->given[r], i))
            continue;
        double stretch, along = modf(seen++ * (double)stretches / count, &stretch);
        double start = (1 - validated) * fmod(((double)r + stretch + 1) * M_SQRT2, 1);
        bool validates = along >= start && along < start + validated;
        fold[i] = (uint8_t)(validates ? VALIDATION : first + (size_t)stretch);
    }
}

static bool deal(crossfit *x, filterd_error *error)
{
    size_t total = 0, most = 0, labelled = 0, sizes[FOLDS] = {0};
    for (size_t r = 0; r < x->c->recording_count; r++) {
        size_t count = count_labels(x, r);
        total += count;
        labelled += count > 0;
        most = count > most ? count : most;
    }
    x->by_recording = (double)most <= DOMINANT * (double)total;
    x->folds = x->by_recording && labelled < FOLDS ? labelled : FOLDS;
    bool whole = labelled >= WHOLE_VALIDATION && most * WHOLE_VALIDATION <= 2 * total;
    uint8_t *fold = x->fold;
    for (size_t r = 0, dealt = 0; r < x->c->recording_count; fold += x->given[r++].count) {
        size_t count = count_labels(x, r), least = 0;
        for (size_t f = 1; x->by_recording && f < x->folds; f++)
            least = sizes[f] < sizes[least] ? f : least;
        dealt += count > 0;
        double validated = whole ? dealt % WHOLE_VALIDATION == WHOLE_VALIDATION / 2 : VALIDATED;
        deal_recording(x, r, least, x->by_recording ? 1 : FOLDS, validated, fold);
        sizes[least] += validated < 1 ? count : 0;
    }
    return total >= FEWEST_LABELS ||
           filterd_fail(error, 0, "too few labelled ticks: there are %zu, and training needs %d",
                        total, FEWEST_LABELS);
}

/* Shows the corpus every label but those of one fold; x->folds stands for none. */
static void leave_out(const crossfit *x, size_t left)
{
    const uint8_t *fold = x->fold;
    for (size_t r = 0; r < x->c->recording_count; r++) {
        const filterd_series *given = &x->given[r];
        size_t width = given->width;
        bool unseen = x->by_recording && left < x->folds && memchr(fold, (int)left, given->count);
        for (size_t i = 0; i < given->count; i++, fold++)
            for (size_t j = 0, at = i * width; j < width; j++, at++) {
                bool field = j < x->c->info->fields;
                x->taught[r].values[at] =
                    field || (*fold < x->folds && *fold != left) ? given->values[at] : NAN;
                x->validation[r].values[at] =
                    field || (*fold == VALIDATION && !unseen) ? given->values[at] : NAN;
            }
    }
}

/* The validation loss of a short run; infinite if it fails, as the full one then will. */
static double try_settings(const crossfit *x, const char *name, double decay)
{
    size_t steps = x->c->settings.steps;
    descent_plan plan = {.name = name,
                         .steps = steps && steps < 2 * TRIAL_STEPS ? (steps + 1) / 2 : TRIAL_STEPS,
                         .decay = decay};
    double loss = INFINITY;
    filterformer_summary unused;
    ff_weights_free(run_training(x->c, plan, &unused, &loss, NULL));
    return loss;
}

/* Labels that are mostly noise want strong weight decay, and precise ones none. A network that
 * does not read the level is as good at any other, so it reads it only for a clear gain. */
static descent_plan choose_settings(const crossfit *x)
{
    leave_out(x, x->folds);
    double plain = try_settings(x, "trial 1", 0), decayed = try_settings(x, "trial 2", NOISY_DECAY);
    descent_plan plan = {.steps = x->c->settings.steps};
    plan.decay = decayed < plain + CLEARLY_BETTER ? NOISY_DECAY : 0;
    if (x->c->level_free) {
        x->c->reads_level = true;
        double read[] = {try_settings(x, "trial 3", 0), try_settings(x, "trial 4", NOISY_DECAY)};
        x->c->reads_level = fmin(read[0], read[1]) < fmin(plain, decayed) - CLEARLY_BETTER;
        if (x->c->reads_level)
            plan.decay = read[1] < read[0] + CLEARLY_BETTER ? NOISY_DECAY : 0;
    }
    return plan;
}

typedef struct {
    const crossfit *x;
    const filterd_series *series;
    const filterd_engine_layout *at;
    size_t first, left;
} predictor;

static void keep_estimate(void *context, size_t index, const filterd_estimate *estimate)
{
    const predictor *p = context;
    const crossfit *x = p->x;
    const double *labels = p->series->values + index * p->series->width + x->c->info->fields;
    size_t n = x->states, tick = p->first + index;
    for (size_t s = 0; estimate->status == FILTERD_ACCEPTED && s < n; s++) {
        x->deviations[tick * n + s] = sqrt(estimate->values[p->at->cov + s * n + s]);
        if (p->left < x->folds && x->fold[tick] == p->left)
            x->errors[tick * n + s] = estimate->values[p->at->mean + s] - labels[s];
    }
}

/* Trains without a fold, and serves all the recordings with the result. */
static ff_weights *run_fold(const crossfit *x, size_t left, descent_plan plan,
                            filterformer_summary *summary, filterd_error *error)
{
    double loss;
    plan.name = left < x->folds ? arena_printf(x->pool, "fold %zu", left + 1) : "training";
    leave_out(x, left);
    ff_weights *weights = run_training(x->c, plan, summary, &loss, error);
    if (!weights)
        return NULL;
    filterd_model *model = corpus_serve(x->c, weights, error);
    if (model) {
        filterd_engine *engine = filterd_engine_new(model);
        predictor p = {x, x->given,
                       &filterd_model_describe(model)->layout.engine[FILTERD_FILTERFORMER], 0,
                       left};
        for (; p.series < x->given + x->c->recording_count; p.first += p.series++->count)
            learn_replay(engine, model, p.series,
                         &(replay_listener){.result = keep_estimate, .context = &p});
        filterd_engine_free(engine);
    } else {
        ff_weights_free(weights);
        weights = NULL;
    }
    filterd_model_release(model);
    return weights;
}

/* Fills x->listed with a state's errors so far, and returns their number. */
static size_t list_errors(const crossfit *x, size_t state, size_t *recordings)
{
    size_t count = 0;
    *recordings = 0;
    for (size_t r = 0, at = state; r < x->c->recording_count; r++) {
        size_t before = count;
        for (size_t i = 0; i < x->given[r].count; i++, at += x->states)
            if (isfinite(x->errors[at] / x->deviations[at]))
                x->listed[count++] = (calibration_error){x->errors[at] / x->deviations[at],
                                                         (uint32_t)r, (uint32_t)*recordings};
        *recordings += count > before;
    }
    for (size_t i = 0; i < count; i++)
        x->listed[i].part =
            x->by_recording ? x->listed[i].part % FOLDS : (uint32_t)(i * FOLDS / count);
    return count;
}

/* Of the state with the fewest; 0 if too few recordings have been left out. */
static double independent_errors(const crossfit *x)
{
    double least = INFINITY;
    for (size_t s = 0, recordings; s < x->states; s++) {
        size_t count = list_errors(x, s, &recordings);
        bool varied = count && (!x->by_recording || recordings >= ENOUGH_RECORDINGS);
        least = fmin(least, varied ? calibration_independent(x->listed, count) : 0);
    }
    return least;
}

/* Scores each part of the listed errors with intervals that were sized on the others. */
static void cover_parts(const crossfit *x, size_t count, running_moments *covered)
{
    calibration_error *others = memory_new(count, sizeof *others);
    for (uint32_t part = 0; part < FOLDS; part++) {
        size_t kept = 0;
        for (size_t i = 0; i < count; i++)
            if (x->listed[i].part != part)
                others[kept++] = x->listed[i];
        double reach = kept ? CALIBRATION_95 * calibration_factor(others, kept) : 0;
        for (size_t i = 0; kept && i < count; i++)
            if (x->listed[i].part == part)
                moments_add(&covered[part], fabs(x->listed[i].z) <= reach);
    }
    free(others);
}

static void widen(ff_network *net, size_t state, double factor)
{
    size_t n = net->shape.states, width = net->layers[FF_FACTORS].width;
    for (size_t atom = 0; atom < net->shape.atoms; atom++)
        for (size_t k = 0; k < n; k++)
            ff_network_layer(net, FF_FACTORS)[atom * width + k * n + state] *= (float)factor;
    ff_network_refresh(net);
}

static void calibrate(const crossfit *x, ff_weights *weights, filterformer_outlook *out)
{
    running_moments covered[FOLDS] = {0}, all = {0}, square = {0};
    *out = (filterformer_outlook){
        .recordings = x->by_recording, .independent = INFINITY, .least_coverage = 1};
    for (size_t s = 0, recordings; s < x->states; s++) {
        size_t count = list_errors(x, s, &recordings);
        double factor = count ? calibration_factor(x->listed, count) : 0;
        if (factor > 0)
            widen(weights->net, s, factor);
        out->independent = fmin(out->independent, calibration_independent(x->listed, count));
        cover_parts(x, count, covered);
    }
    for (size_t part = 0; part < FOLDS; part++) {
        out->parts += covered[part].count > 0;
        moments_add(&all, moments_mean(&covered[part]));
        out->least_coverage = fmin(out->least_coverage, moments_mean(&covered[part]));
    }
    for (size_t i = 0; i < x->ticks * x->states; i++)
        moments_add(&square, x->errors[i] * x->errors[i]);
    /* More than the intervals are sized for would be luck, which a new recording cannot expect. */
    out->coverage = fmin(moments_mean(&all), 0.95);
    out->least_coverage = fmin(out->least_coverage, out->coverage);
    out->rmse = sqrt(square.mean);
}

/* The network must beat the labels' mean for some state, and be far worse for none. */
static bool check(const crossfit *x, filterd_error *fault)
{
    bool useful = false;
    for (size_t s = 0; s < x->states; s++) {
        const char *name = x->c->info->spec->state.items[s].text;
        running_moments labels = {0}, square = {0};
        const double *error = x->errors + s;
        for (const filterd_series *r = x->given; r < x->given + x->c->recording_count; r++)
            for (size_t i = 0; i < r->count; i++, error += x->states) {
                moments_add(&labels, r->values[i * r->width + x->c->info->fields + s]);
                moments_add(&square, *error * *error);
            }
        double rmse = sqrt(square.mean), spread = moments_deviation(&labels);
        if (square.count == 0)
            return filterd_fail(fault, 0, "`%s` has too few labels to check them on", name);
        useful |= rmse < spread;
        if ((spread > 0 && rmse > MISLEADING * spread) || (!useful && s + 1 == x->states))
            return filterd_fail(
                fault, 0,
                "on labels that they never saw, `%s` is off by %.3g, and a constant "
                "by %.3g; the readings do not tell it, or there are too few "
                "recordings or --steps",
                name, rmse, spread);
    }
    return true;
}

static filterd_series *copy_recordings(const crossfit *x)
{
    filterd_series *copy = arena_alloc(x->pool, x->c->recording_count, sizeof *copy);
    for (size_t r = 0; r < x->c->recording_count; r++) {
        copy[r] = x->given[r];
        copy[r].values = arena_alloc(x->pool, copy[r].count * copy[r].width, sizeof(double));
    }
    return copy;
}

static ff_weights *run_folds(const crossfit *x, filterformer_summary *summary, filterd_error *error)
{
    descent_plan plan = choose_settings(x);
    double independent = 0;
    for (size_t fold = 0; fold < x->folds && independent < ENOUGH_ERRORS; fold++) {
        ff_weights *weights = run_fold(x, fold, plan, summary, error);
        independent = independent_errors(x);
        if (!weights || independent >= AMPLE_ERRORS)
            return weights;
        ff_weights_free(weights);
    }
    return run_fold(x, x->folds, plan, summary, error);
}

ff_weights *crossfit_train(corpus *c, filterformer_summary *summary, filterd_error *error)
{
    size_t n = c->info->spec->state.count, ticks = c->taught_total;
    crossfit x = {c, c->recordings, .states = n, .ticks = ticks, .pool = arena_new()};
    x.fold = arena_alloc(x.pool, ticks, sizeof *x.fold);
    x.errors = arena_alloc(x.pool, ticks * n, sizeof(double));
    x.deviations = arena_alloc(x.pool, ticks * n, sizeof(double));
    x.listed = arena_alloc(x.pool, ticks, sizeof *x.listed);
    for (size_t i = 0; i < ticks * n; i++)
        x.errors[i] = NAN;
    c->recordings = x.taught = copy_recordings(&x);
    c->validation = x.validation = copy_recordings(&x);

    ff_weights *weights = deal(&x, error) ? run_folds(&x, summary, error) : NULL;
    if (weights) {
        calibrate(&x, weights, &summary->labels);
        summary->passed = check(&x, &summary->fault);
    }
    c->recordings = x.given;
    c->validation = NULL;
    arena_free(x.pool);
    return weights;
}
