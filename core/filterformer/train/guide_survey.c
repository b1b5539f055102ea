/* What a guided network needs to know of its guide before training: the sizes of things, which
 * levels stay in one range, and whether the guide gets lost. */
#include <math.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "core/filterformer/guided.h"
#include "core/filterformer/train/corpus.h"
#include "core/learn/moments.h"

#define SURVEY_PATHS 120
#define SURVEY_WINDOWS 4

/* A random walk moves twice as far in four times as long, and a value that stays in one range
 * hardly further. */
#define SHORT_LAG 0.9 /* windows */
#define LONG_LAG (4 * SHORT_LAG)
#define WANDERS 1.45

/* A guide gets lost if its mean squared error, in its own deviations, is above this. */
#define LOST 1.3

#define PACE_PATHS 8
#define PACE_TICKS 400
#define FAR 0.5 /* of a state's deviation */
/* The share of a move that half the gap leaves. It is 0.71 until the state begins to settle. */
#define RESOLVED 0.76
#define MOST_HALVINGS 30

typedef struct {
    double marks[2];
    running_moments value, moves[2]; /* the latter over each lag */
} wandering;

typedef struct {
    wandering mean;
    running_moments log_deviation, square_error;
} state_survey;

typedef struct {
    running_moments value, logarithm;
} coefficient_survey;

typedef struct {
    const corpus *c;
    const ff_encoder *encoder;
    ff_guide_work *work;
    void *state;
    double *factor;
    double marked_at[2];
    wandering *signals;
    state_survey *states;
    running_moments innovations[FILTERD_MAX_CHANNELS], square_errors;
    coefficient_survey coefficients[FF_MAX_COEFFICIENTS];
} guide_survey;

static void follow(wandering *w, double value, bool first, const bool *due)
{
    moments_add(&w->value, value);
    for (size_t lag = 0; lag < 2; lag++) {
        if (due[lag] && !first)
            moments_add(&w->moves[lag], fabs(value - w->marks[lag]));
        if (due[lag] || isnan(w->marks[lag]))
            w->marks[lag] = value;
    }
}

static bool is_bounded(const wandering *w)
{
    return w->moves[1].mean <= WANDERS * w->moves[0].mean && w->moves[1].count > 0;
}

static void take_errors(guide_survey *s, size_t index, const double *mean)
{
    size_t n = s->c->info->states;
    double errors[FILTERD_MAX_STATES];
    for (size_t i = 0; i < n; i++) {
        errors[i] = corpus_state_error(s->c, &s->c->path, index, i, mean[i]);
        moments_add(&s->states[i].square_error, errors[i] * errors[i]);
    }
    ff_whiten(n, s->factor, errors, 1);
    for (size_t i = 0; i < n; i++)
        moments_add(&s->square_errors, s->factor[i * n + i] > 0 ? errors[i] * errors[i] : NAN);
}

static void take_tick(void *context, size_t index, const learned_view *view,
                      const filterd_estimate *estimate)
{
    (void)estimate;
    guide_survey *s = context;
    const ff_encoder *e = s->encoder;
    const ff_guide *guide = e->guide;
    size_t n = guide->states;
    ff_guide_tick tick = ff_guide_step(s->work, s->state, view);
    bool due[2];
    for (size_t lag = 0; lag < 2; lag++) {
        due[lag] =
            view->first || view->age - s->marked_at[lag] >= (lag ? LONG_LAG : SHORT_LAG) * e->span;
        s->marked_at[lag] = due[lag] ? view->age : s->marked_at[lag];
    }
    for (size_t j = 0; j < e->signal_count; j++)
        follow(&s->signals[j], ff_signal_value(&e->signals[j], view), view->first, due);
    for (size_t i = 0; i < n; i++)
        follow(&s->states[i].mean, tick.law[i], view->first, due);
    for (size_t j = 0; j < guide->channels; j++)
        moments_add(&s->innovations[j], log(fabs(tick.law[n + n * n + j])));
    for (size_t i = 0; i < guide->coefficient_count; i++) {
        moments_add(&s->coefficients[i].value, tick.coefficients[i]);
        moments_add(&s->coefficients[i].logarithm, log(tick.coefficients[i]));
    }
    if (!ff_factorise(n, tick.law + n, s->factor))
        return;
    for (size_t i = 0; i < n; i++)
        moments_add(&s->states[i].log_deviation, log(s->factor[i * n + i]));
    if (s->c->truth)
        take_errors(s, index, tick.law);
}

static bool run_paths(corpus *c, guide_survey *s, size_t paths)
{
    const ff_guide *guide = s->encoder->guide;
    s->work = ff_guide_work_new(guide);
    s->state = memory_new(1, guide->state_bytes);
    bool drawn = true;
    for (size_t i = 0, ticks = 0; i < paths && ticks < CORPUS_SURVEY_TICKS &&
                                  (drawn = corpus_draw(c, PATH_USUAL, SURVEY_WINDOWS));
         i++, ticks += c->path.count)
        learn_replay(c->engine, c->model, &c->path, &(replay_listener){take_tick, NULL, s});
    ff_guide_work_free(s->work);
    free(s->state);
    return drawn;
}

static double positive_or_one(double x)
{
    return x > 0 && isfinite(x) ? x : 1;
}

static void scale_guide(const guide_survey *s, ff_guide *guide)
{
    for (size_t i = 0; i < guide->states; i++) {
        const state_survey *seen = &s->states[i];
        double spread = positive_or_one(moments_deviation(&seen->mean.value));
        guide->of_state[i] =
            (ff_guide_state){.centre = seen->mean.value.mean,
                             .spread = is_bounded(&seen->mean) ? spread : 0,
                             .deviation = positive_or_one(exp(seen->log_deviation.mean)),
                             .error = positive_or_one(sqrt(seen->square_error.mean)),
                             /* Off the centre, where a product with the state might vanish. */
                             .point = seen->mean.value.mean + spread / 2};
    }
    for (size_t j = 0; j < guide->channels; j++)
        guide->innovation[j] = positive_or_one(exp(s->innovations[j].mean));
    guide->gets_lost = s->square_errors.mean > LOST && 2 * guide->states <= FILTERD_MAX_STATES;
}

static void scale_coefficients(const corpus *c, const guide_survey *s, ff_guide *guide)
{
    for (size_t i = 0; i < guide->coefficient_count; i++) {
        const coefficient_survey *seen = &s->coefficients[i];
        ff_coefficient *to = &guide->coefficients[i];
        to->logarithmic = seen->value.count > 0 && seen->logarithm.count == seen->value.count;
        to->centre = to->logarithmic ? exp(seen->logarithm.mean) : seen->value.mean;
        to->spread =
            positive_or_one(moments_deviation(to->logarithmic ? &seen->logarithm : &seen->value));
        to->frozen = !c->truth;
    }
}

bool survey_guide(corpus *c, ff_encoder *e)
{
    ff_guide *guide = e->guide = ff_guide_new(c->model, e->pool);
    if (c->truth || c->freezes)
        ff_guide_list_coefficients(guide);
    ff_guide_plan(guide);
    arena *pool = arena_new();
    guide_survey s = {.c = c, .encoder = e};
    s.factor = arena_alloc(pool, guide->states * guide->states, sizeof(double));
    s.signals = arena_alloc(pool, e->signal_count, sizeof *s.signals);
    s.states = arena_alloc(pool, guide->states, sizeof *s.states);
    guide->alone = !c->truth && !guide->coefficient_count;
    bool drawn = run_paths(c, &s, guide->alone ? 1 : SURVEY_PATHS);
    scale_guide(&s, guide);
    for (size_t j = 0; c->settings.level == FF_AUTOMATIC && j < e->signal_count; j++)
        e->signals[j].level = is_bounded(&s.signals[j]) ? FF_LEVEL_READ : FF_LEVEL_IGNORED;

    /* Coefficients that read the state have their values only now that there is a point. */
    if (c->truth && guide->coefficient_count) {
        for (size_t i = 0; i < guide->coefficient_count; i++)
            s.coefficients[i] = (coefficient_survey){0};
        drawn = drawn && run_paths(c, &s, SURVEY_PATHS / 4);
    }
    scale_coefficients(c, &s, guide);
    ff_guide_plan(guide);
    arena_free(pool);
    return drawn;
}

/* Sets each state's mean move over a gap, and returns whether none goes far. */
static bool measure_moves(corpus *c, double *sizes)
{
    running_moments values[FILTERD_MAX_STATES] = {0}, moves[FILTERD_MAX_STATES] = {0};
    c->span = PACE_TICKS * c->gap;
    const rng before = c->random; /* every gap gets the same draws, so that their moves compare */
    bool near = true;
    for (size_t path = 0; path < PACE_PATHS && (near = corpus_simulate(c, PATH_PROBE, 1)); path++)
        for (size_t tick = 1; tick < c->path.count; tick++)
            for (size_t i = 0; i < c->info->states; i++) {
                double last = corpus_state_error(c, &c->path, tick - 1, i, 0);
                moments_add(&values[i], last);
                moments_add(&moves[i], fabs(corpus_state_error(c, &c->path, tick, i, last)));
            }
    c->random = before;
    for (size_t i = 0; i < c->info->states; i++) {
        sizes[i] = moves[i].mean;
        near &= sizes[i] <= FAR * moments_deviation(&values[i]);
    }
    return near;
}

double survey_pace(corpus *c)
{
    double sizes[2][FILTERD_MAX_STATES] = {0};
    c->gap = 1;
    if (c->info->spec->steps.line)
        return 1;
    bool near = measure_moves(c, sizes[0]);
    for (size_t k = 0; k < MOST_HALVINGS; k++) {
        bool resolved = near;
        c->gap /= 2;
        near = measure_moves(c, sizes[(k + 1) % 2]);
        for (size_t i = 0; i < c->info->states; i++)
            resolved &= sizes[(k + 1) % 2][i] <= RESOLVED * sizes[k % 2][i];
        if (resolved)
            return 2 * c->gap;
    }
    return 1;
}
