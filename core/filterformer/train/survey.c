/* Everything that is chosen before training: the window, the sizes and the units. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/memory.h"
#include "core/filterformer/train/corpus.h"
#include "core/learn/moments.h"
#include "core/learn/quantile.h"
#include "core/model/compiled.h"

#define TICKS_IN_SPAN 200 /* taken for granted where nothing gives the tick rate */
#define FEWEST_TICKS 32   /* in a window that is chosen here */
#define MOST_TICKS 4000
#define GUIDED_TICKS 128  /* in the window beside an approximate reference, which has the memory */
#define MEMORY_MARGIN 1.5 /* a window over the memory that was measured */
#define SEARCH_ROUNDS 12
#define SEARCH_STRIDE 16
#define SURVEY_PATHS 60
#define GAIN_POSITIVE 30  /* compresses a variance or a parameter nearly to its logarithm */
#define LARGEST_GAINS 256 /* numbers in an atom's gains; more would outweigh the MLP */

/* The mean gap, without the longest hundredth: nights and outages. */
static double recorded_gap(const corpus *c)
{
    double *gaps = memory_new(c->taught_total, sizeof *gaps);
    size_t count = 0;
    for (size_t r = 0; r < c->recording_count; r++)
        for (const int64_t *t = c->recordings[r].t + 1; t < c->recordings[r].t + c->taught[r]; t++)
            gaps[count++] = t[0] > t[-1] ? (double)((uint64_t)t[0] - (uint64_t)t[-1]) : 0;
    double longest = learn_quantile(gaps, count, 0.99);
    running_moments usual = {0};
    for (size_t i = 0; i < count && (gaps[i] <= longest || usual.mean == 0); i++)
        moments_add(&usual, gaps[i]);
    free(gaps);
    return usual.mean / (double)c->info->spec->time_unit;
}

/* A path has a memory of its own, which ticks should resolve. A sensor's depends on its rate, so
 * that stays at one tick a time unit unless the memory is then next to nothing or out of sight. */
static double search_gap(corpus *c)
{
    const filterd_spec *spec = c->info->spec;
    c->gap = 1;
    for (size_t round = 0; !spec->steps.line && round < SEARCH_ROUNDS; round++) {
        double ticks = MEMORY_MARGIN * probe_memory(c) / c->gap, change;
        if (isnan(ticks))
            change = 1.0 / SEARCH_STRIDE;
        else if (isinf(ticks))
            change = SEARCH_STRIDE;
        else if (spec->path.line)
            change = fmax(ticks / TICKS_IN_SPAN, 1.0 / SEARCH_STRIDE);
        else
            change = ticks < FEWEST_TICKS / 4.0 ? 0.25 : 1;
        if (change > 0.7 && change < 1.4)
            return c->gap * change;
        c->gap *= change;
    }
    return 1;
}

bool survey_timing(corpus *c, filterd_error *error)
{
    double span = c->settings.window + c->settings.horizon;
    double gap = c->settings.dt > 0 ? c->settings.dt : c->taught_total ? recorded_gap(c) : 0;
    c->rate_spread = gap > 0 ? 4 : span > 0 ? 10 : 30; /* the less is known, the wider */
    c->gap_guessed = gap == 0;
    if (c->truth) {
        c->rate_spread = fmin(c->rate_spread, 10);
        c->gap = gap > 0 ? gap : span > 0 ? span / GUIDED_TICKS : survey_pace(c);
        c->span = span > 0 ? span : GUIDED_TICKS * c->gap;
        return true;
    }
    if (gap == 0)
        gap = span > 0 ? span / TICKS_IN_SPAN : c->labels ? 1 : search_gap(c);
    c->gap = gap;
    if (span == 0) {
        span = c->labels ? labels_memory(c) : MEMORY_MARGIN * probe_memory(c);
        if (isnan(span))
            return filterd_fail(error, c->cause.line, "the model cannot be simulated: %s",
                                c->cause.message);
        c->long_memory = !c->labels && span > MOST_TICKS * gap;
        span = fmin(fmax(span, FEWEST_TICKS * gap), MOST_TICKS * gap);
    }
    c->span = span;
    return true;
}

static size_t list_signals(const corpus *c, ff_signal *out)
{
    const filterd_model_info *info = c->info;
    size_t count = 0;
    for (size_t j = 0; j < info->channels; j++)
        out[count++] = (ff_signal){.index = j,
                                   .level = FF_LEVEL_READ,
                                   .sampled = info->spec->samples.line != 0,
                                   .period = info->channel_periods[j]};
    for (size_t f = 0; f < info->fields; f++)
        if (info->reads_input[f] || (c->labels && !info->observes_field[f]))
            out[count++] = (ff_signal){.is_input = true, .index = f, .level = FF_LEVEL_READ};
    return count;
}

static size_t list_contexts(const corpus *c, ff_context *out)
{
    const filterd_model_info *info = c->info;
    size_t count = 0;
    /* The paper's network works out for itself what it needs of the path. */
    for (size_t i = 0; c->settings.horizon == 0 && i < info->features; i++) {
        const filterd_feature *feature = &info->spec->features[i];
        if (!info->reads_feature[i] && !c->labels)
            continue;
        ff_context context = {.kind = FF_FEATURE, .index = i};
        while (context.signal + 1 < info->channels &&
               strcmp(info->channel_names[context.signal], feature->channel.text) != 0)
            context.signal++;
        context.relative =
            feature->kind != FILTERD_FEATURE_VARIANCE && feature->kind < FILTERD_FEATURE_INTEGRAL;
        out[count++] = context;
    }
    /* What only shapes the readings reaches the network through its guide. */
    for (size_t i = 0; i < info->own_count; i++)
        if (!c->truth || equations_read(c->model, SLOT_PATH + c->model->path.own + i))
            out[count++] = (ff_context){.kind = FF_OWN, .index = i};
    if (c->guided) /* time reaches it through the guide and the coefficients */
        return count;
    if (info->reads_time && c->settings.horizon == 0)
        out[count++] = (ff_context){.kind = FF_AGE};
    if (info->reads_clock) {
        out[count++] = (ff_context){.kind = FF_DAY_SINE};
        out[count++] = (ff_context){.kind = FF_DAY_COSINE};
    }
    return count;
}

static size_t or_else(size_t given, size_t usual)
{
    return given ? given : usual;
}

static ff_encoder *lay_out_encoder(const corpus *c)
{
    const filterd_model_info *info = c->info;
    ff_encoder *e =
        ff_encoder_new(info->channels + info->fields, info->features + info->own_count + 3);
    e->signal_count = list_signals(c, e->signals);
    e->context_count = list_contexts(c, e->contexts);
    e->horizon = c->settings.horizon > 0;
    e->span = c->span;
    e->gap = c->gap;
    /* In horizon mode the snapshots are all that the network has. */
    e->times = or_else(c->settings.snapshots, e->horizon ? 48 : FF_USUAL_SNAPSHOTS);
    e->references = or_else(c->settings.references, e->horizon ? 8 : 4);
    e->knots = e->horizon ? e->times + 1 : 0;
    return e;
}

typedef struct {
    running_moments value, logarithm; /* the latter of positive values */
    bool negative;
} sample;

static void sample_add(sample *s, double x)
{
    moments_add(&s->value, x);
    moments_add(&s->logarithm, x > 0 ? log(x) : NAN);
    s->negative |= x < 0;
}

typedef struct {
    const corpus *c;
    const filterd_series *series;
    const ff_encoder *encoder;
    const double *anchor;
    double *previous; /* per signal */
    sample *moves, *levels, *contexts, *means, *deviations;
} census;

static void count_tick(void *context, size_t index, const learned_view *view,
                       const filterd_estimate *estimate)
{
    census *s = context;
    const ff_encoder *e = s->encoder;
    for (size_t j = 0; j < e->signal_count; j++) {
        double value = ff_signal_value(&e->signals[j], view);
        if (!view->first && (e->signals[j].is_input || !isnan(view->y[j])))
            sample_add(&s->moves[j], fabs(value - s->previous[j]));
        s->previous[j] = value;
        sample_add(&s->levels[j], ff_signal_level(&e->signals[j], view));
    }
    for (size_t j = 0; j < e->context_count; j++)
        sample_add(&s->contexts[j], ff_context_value(&e->contexts[j], view));

    const filterd_model_info *info = s->c->info;
    const filterd_engine_layout *at = &info->layout.engine[FILTERD_REFERENCE];
    size_t n = info->spec->state.count;
    for (size_t i = 0; i < n; i++) {
        double mean = s->c->labels ? s->series->values[index * s->series->width + info->fields + i]
                                   : estimate->values[at->mean + i];
        for (size_t j = 0; j < e->signal_count; j++)
            if (s->anchor[i * e->signal_count + j] != 0)
                mean -= s->anchor[i * e->signal_count + j] * s->previous[j];
        sample_add(&s->means[i], mean);
        if (!s->c->labels)
            sample_add(&s->deviations[i], sqrt(estimate->values[at->cov + i * n + i]));
    }
}

static bool take_census(corpus *c, census *s)
{
    replay_listener listener = {.tap = count_tick, .context = s};
    for (size_t r = 0; c->labels && r < c->recording_count; r++) {
        s->series = &c->recordings[r];
        corpus_replay_taught(c, r, count_tick, s);
    }
    bool drawn = true;
    for (size_t i = 0, ticks = 0;
         !c->labels && drawn && i < SURVEY_PATHS && ticks < CORPUS_SURVEY_TICKS;
         i++, ticks += c->path.count) {
        drawn = corpus_draw(c, PATH_USUAL, s->encoder->horizon ? 1 : 4);
        learn_replay(c->engine, c->model, &c->path, &listener);
    }
    return drawn;
}

/* The first of these that can serve as a unit. */
static double unit(double best, double next)
{
    return best > 0 && isfinite(best) ? best : next > 0 && isfinite(next) ? next : 1;
}

static void scale_encoder(const census *s, ff_encoder *e)
{
    for (size_t j = 0; j < e->signal_count; j++) {
        ff_signal *signal = &e->signals[j];
        signal->centre = s->levels[j].value.mean;
        signal->spread = unit(moments_deviation(&s->levels[j].value), fabs(signal->centre));
        signal->step = unit(s->moves[j].value.mean, signal->spread);
    }
    for (size_t j = 0; j < e->context_count; j++) {
        ff_context *context = &e->contexts[j];
        const sample *seen = &s->contexts[j];
        bool positive = !seen->negative && !context->relative && context->kind <= FF_OWN;
        context->centre = positive ? 0 : seen->value.mean;
        context->gain = positive ? GAIN_POSITIVE : 0;
        context->spread = positive && context->kind == FF_OWN
                              ? unit(exp(moments_mean(&seen->logarithm)), 1)
                              : unit(positive ? seen->value.mean : moments_deviation(&seen->value),
                                     fabs(seen->value.mean));
    }
}

static ff_shape choose_shape(const corpus *c, const ff_encoder *e)
{
    const ff_settings *given = &c->settings;
    size_t n = c->info->spec->state.count, scores = or_else(given->scores, e->horizon ? 48 : 16);
    size_t encoding = e->horizon || e->signal_count < 4 ? scores * e->signal_count : 4 * scores;
    if (e->guide && e->guide->alone) /* the least that a file can hold, since it is never run */
        return (ff_shape){.scores = 1, .encoding = 1, .atoms = 1, .states = n};
    /* A window's inputs leave so little to work out about an exact filter of one or two
     * states that a cheaper MLP comes nearly as close. So does a guide that keeps track. */
    bool lost = e->guide && e->guide->gets_lost;
    bool light = e->guide ? !lost : !c->labels && !e->horizon && n <= 2;
    n *= lost ? 2 : 1;
    size_t width = light ? 80 : 96;
    return (ff_shape){
        .scores = scores,
        .encoding = or_else(given->encoding, encoding < FF_MAX_WIDTH ? encoding : FF_MAX_WIDTH),
        .gated = n * e->linear <= LARGEST_GAINS ? e->linear : 0,
        .hidden = given->hidden.count ? given->hidden : (setting_list){2, {width, width}},
        .atoms = or_else(given->atoms, light    ? 16
                                       : n <= 8 ? 32
                                                : nn_padded(3 * n)),
        .states = n,
        .activation = given->activation ? (nn_activation)(given->activation - 1)
                      : light           ? NN_HARDSWISH
                                        : NN_SWISH,
    };
}

static ff_weights *scale_states(const corpus *c, const census *s, ff_encoder *e)
{
    ff_weights *w = ff_weights_new(e, choose_shape(c, e));
    size_t n = w->net->shape.states;
    w->system_hash = c->info->system_hash;
    for (size_t i = 0; e->guide && i < n; i++)
        w->scale[i] = 1;
    if (e->guide)
        return w;
    memcpy(w->anchor, s->anchor, n * e->signal_count * sizeof(double));
    for (size_t i = 0; i < n; i++) {
        w->centre[i] = s->means[i].value.mean;
        for (size_t j = 0; j < e->signal_count; j++)
            w->centre[i] += w->anchor[i * e->signal_count + j] * e->signals[j].centre;
        /* A geometric mean, since a wide prior's first ticks would swamp any other. */
        w->scale[i] = unit(exp(moments_mean(&s->deviations[i].logarithm)),
                           moments_deviation(&s->means[i].value));
    }
    return w;
}

static void choose_levels(corpus *c, ff_encoder *e, double *anchor)
{
    if (c->settings.level == FF_AUTOMATIC && c->labels)
        labels_levels(c, e, anchor);
    else if (c->settings.level != FF_YES && !c->labels && !c->guided)
        probe_levels(c, e, anchor);
    for (size_t j = 0; c->settings.level == FF_NO && j < c->info->channels; j++)
        e->signals[j].level = FF_LEVEL_IGNORED;
}

ff_weights *survey_scales(corpus *c, filterd_error *error)
{
    ff_encoder *e = lay_out_encoder(c);
    size_t n = c->info->spec->state.count, signals = e->signal_count;
    arena *pool = arena_new();
    double *anchor = arena_alloc(pool, n * signals, sizeof(double));
    bool drawn = !c->guided || survey_guide(c, e);
    choose_levels(c, e, anchor);
    if (c->labels && !c->info->has_reference)
        labels_sampling(c, e);
    census s = {.c = c, .encoder = e, .anchor = anchor};
    s.previous = arena_alloc(pool, signals, sizeof(double));
    s.moves = arena_alloc(pool, signals, sizeof(sample));
    s.levels = arena_alloc(pool, signals, sizeof(sample));
    s.contexts = arena_alloc(pool, e->context_count, sizeof(sample));
    s.means = arena_alloc(pool, n, sizeof(sample));
    s.deviations = arena_alloc(pool, n, sizeof(sample));

    bool ready = (drawn && take_census(c, &s)) ||
                 filterd_fail(error, c->cause.line, "the model cannot be simulated: %s%s",
                              c->cause.message, c->truth ? "" : "; give a recording to train on");
    for (size_t i = 0; ready && i < n; i++)
        if (s.means[i].value.count == 0)
            ready = filterd_fail(error, 0, "the state `%s` %s", c->info->spec->state.items[i].text,
                                 c->labels ? "has no label in the ticks that are trained on"
                                           : "is never determined by the readings");
    ff_weights *w = NULL;
    if (ready) {
        scale_encoder(&s, e);
        ff_encoder_plan(e);
        w = scale_states(c, &s, e);
    } else {
        ff_encoder_free(e);
    }
    arena_free(pool);
    return w;
}
