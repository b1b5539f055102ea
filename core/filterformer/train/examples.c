#include "core/filterformer/train/examples.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/memory.h"
#include "core/base/progress.h"
#include "core/filterformer/guided.h"
#include "core/learn/quantile.h"

#define USUAL_EXAMPLES 400000
#define MOST_FLOATS 80000000 /* in the default set: 320 MB */
#define EXAMPLES_PER_STEP 40 /* a short training needs fewer */
#define LABELS_PER_STEP 256
#define TRUE_EXAMPLES 200000 /* with true states; they are renewed as training goes on */
#define LEAST_EXAMPLES 5000
#define MOST_VALIDATION 50000
#define FEWEST_EXAMPLES 30
#define PATH_WINDOWS 6
#define TRUE_PATH_WINDOWS 3
#define KEPT_OF_PATH 400 /* about: neighbouring ticks say much the same */
#define LEAST_KEPT 0.125 /* of a guided path, which may be very long */
#define KEPT_OF_HORIZON 40
#define EARLY_TICKS 8  /* of a stream: rare and unlike the rest, so all are kept */
#define RESTARTED 0.15 /* of labelled ticks are shown again in a new stream, half with holes */
#define FEWEST_STARTS 100
#define BARREN_PATHS 200 /* in a row without an example, after which there will be none */
#define RANGE_SAMPLE 20000
#define RANGE_TAIL 2e-4  /* of the examples lie beyond each end of an input's range, */
#define RANGE_MARGIN 0.1 /* which is then widened by this share of itself, */
#define RANGE_SLACK 0.05 /* and by this, for an input that never varied */

typedef struct {
    corpus *c;
    const ff_weights *weights;
    void *state;
    float *row;
    const filterd_series *series;
    examples *set; /* or NULL */
    ff_guide_work *guide;
    ff_frame frame;
    double *scratch; /* n x n */
    double share;    /* of the ticks that are kept */
    bool keep_early;
} collector;

static collector collector_new(corpus *c, const ff_weights *weights)
{
    const ff_guide *guide = weights->encoder->guide;
    size_t n = c->info->states;
    collector k = {.c = c, .weights = weights, .guide = guide ? ff_guide_work_new(guide) : NULL};
    k.state = memory_new(1, weights->encoder->state_bytes);
    k.row = memory_new(weights->net->stride, sizeof(float));
    k.scratch = memory_new(n * (2 * n + 1), sizeof(double));
    k.frame = (ff_frame){.mean = k.scratch + n * n, .factor = k.scratch + n * n + n};
    return k;
}

static void collector_free(collector *k)
{
    ff_guide_work_free(k->guide);
    free(k->state);
    free(k->row);
    free(k->scratch);
}

/* The true state, or the reference's law, in the guide's coordinates. */
static bool write_guided_target(const collector *k, size_t index, const learned_view *view,
                                float *target)
{
    const ff_guide *guide = k->weights->encoder->guide;
    const double *L = k->frame.factor;
    size_t n = guide->states;
    double off[FILTERD_MAX_STATES], size = 0, *cov = k->scratch;
    for (size_t i = 0; i < n; i++)
        off[i] = k->c->truth ? corpus_state_error(k->c, k->series, index, i, k->frame.mean[i])
                             : view->reference[i] - k->frame.mean[i];
    if (!guide->gets_lost)
        ff_whiten(n, L, off, 1);
    if (!k->c->truth) {
        memcpy(cov, view->reference + n, n * n * sizeof *cov);
        for (size_t j = 0; j < n; j++)
            ff_whiten(n, L, cov + j, n);
        for (size_t i = 0; i < n; i++)
            ff_whiten(n, L, cov + i * n, 1);
    }
    float *lower = target + n;
    for (size_t i = 0; i < n; i++) {
        double unit = guide->gets_lost ? guide->of_state[i].error : 1;
        bool dependent = k->c->truth && !guide->gets_lost && L[i * n + i] == 0;
        target[i] = dependent ? NAN : (float)(off[i] / unit);
        size += fabs(off[i] / unit);
        for (size_t j = 0; (guide->gets_lost || !k->c->truth) && j <= i; j++)
            size += fabsf(*lower++ = (float)((k->c->truth ? L : cov)[i * n + j] / unit));
    }
    return size < FF_LARGEST;
}

static bool write_target(const collector *k, size_t index, const learned_view *view,
                         const filterd_estimate *estimate, float *target)
{
    const ff_weights *w = k->weights;
    const filterd_model_info *info = k->c->info;
    const filterd_engine_layout *at = &info->layout.engine[FILTERD_REFERENCE];
    size_t n = w->net->shape.states, known = 0;
    const double *mean = corpus_has_states(k->c)
                             ? k->series->values + index * k->series->width + info->fields
                             : estimate->values + at->mean;
    double base[FILTERD_MAX_STATES];
    ff_weights_base(w, view, base);
    for (size_t i = 0; i < n; i++) {
        double z = (mean[i] - base[i]) / w->scale[i];
        known += fabs(z) < FF_LARGEST;
        *target++ = fabs(z) < FF_LARGEST ? (float)z : NAN;
    }
    if (corpus_has_states(k->c))
        return known > 0;
    for (size_t i = 0; i < n; i++)
        for (size_t j = 0; j <= i; j++) {
            double z = estimate->values[at->cov + i * n + j] / w->scale[i] / w->scale[j];
            if (!(fabs(z) < FF_LARGEST))
                return false;
            *target++ = (float)z;
        }
    return known == n;
}

static void collect_tick(void *context, size_t index, const learned_view *view,
                         const filterd_estimate *estimate)
{
    collector *k = context;
    const ff_weights *w = k->weights;
    examples *set = k->set;
    uint32_t flags =
        k->guide ? ff_guided_step(w->encoder, w->net, k->guide, k->state, view, k->row, &k->frame)
                 : ff_encoder_step(w->encoder, w->net, k->state, view, k->row);
    if (flags & FILTERD_FLAG_PAST_HORIZON || (k->guide && !k->frame.determined))
        return;
    bool kept = (k->keep_early && index < EARLY_TICKS) || rng_uniform(&k->c->random) < k->share;
    if (!kept || !set || set->count == set->capacity)
        return;
    float *example = example_at(set, set->count);
    ff_encoder_finish(w->encoder, w->net, k->row, 1);
    memcpy(example, k->row, set->target_at * sizeof(float));
    float *target = example + set->target_at;
    set->count += k->guide ? write_guided_target(k, index, view, target)
                           : write_target(k, index, view, estimate, target);
}

static void collect(collector *k, const filterd_series *series, examples *set, double share)
{
    k->series = series;
    k->set = set;
    k->share = share;
    learn_replay(k->c->engine, k->c->model, series, &(replay_listener){collect_tick, NULL, k});
}

static void draw_path(corpus *c, const ff_encoder *e, path_style style)
{
    if (c->labels)
        corpus_excerpt(c, PATH_USUAL, (size_t)fmin(2 * e->span / e->gap + 2, CORPUS_LONGEST_PATH));
    else if (!corpus_draw(c, style, e->horizon ? 1 : c->truth ? TRUE_PATH_WINDOWS : PATH_WINDOWS))
        c->path.count = 0;
}

/* Each reference is the snapshots at the end of some path; in horizon mode they follow a zero. */
static void draw_references(collector *k, ff_encoder *e)
{
    for (size_t j = 0; e->horizon && j < e->times; j++)
        e->knot_times[j + 1] = e->query_times[j] = e->span * (double)(j + 1) / (double)e->times;
    size_t width = nn_padded(e->times), points = e->horizon ? e->knots : width;
    for (size_t r = 0; r < e->references; r++) {
        draw_path(k->c, e, PATH_USUAL);
        collect(k, &k->c->path, NULL, 0);
        for (size_t s = 0; s < e->signal_count; s++)
            memcpy(e->paths + (r * e->signal_count + s) * points + e->horizon,
                   k->row + k->weights->net->snapshots_at + s * width, e->times * sizeof(float));
    }
}

static void collect_drawn(collector *k, bool own_stage, examples *set)
{
    corpus *c = k->c;
    const ff_encoder *e = k->weights->encoder;
    double kept = e->horizon ? KEPT_OF_HORIZON : KEPT_OF_PATH;
    double least = e->guide ? LEAST_KEPT : 0;
    k->keep_early = !e->horizon;
    set->count = 0;
    for (size_t barren = 0; set->count < set->capacity && barren < BARREN_PATHS;) {
        size_t before = set->count;
        if (own_stage)
            PROGRESS("drawing examples, %d%%", progress_percent(before, set->capacity));
        draw_path(c, e, PATH_MIXED);
        collect(k, &c->path, set, fmax(kept / (double)(c->path.count + 1), least));
        barren = set->count > before ? 0 : barren + 1;
    }
}

void examples_renew(corpus *c, const ff_weights *weights, examples *set)
{
    collector k = collector_new(c, weights);
    collect_drawn(&k, false, set);
    collector_free(&k);
}

static size_t count_labelled(const corpus *c, const filterd_series *recordings)
{
    size_t count = 0;
    for (size_t r = 0; r < c->recording_count; r++)
        for (size_t i = 0; i < recordings[r].count; i++)
            count += corpus_is_labelled(c, &recordings[r], i);
    return count;
}

static void collect_labelled(collector *k, size_t labelled, example_sets *out)
{
    corpus *c = k->c;
    const ff_encoder *e = k->weights->encoder;
    examples *taught = &out->taught;
    double share = (double)taught->capacity /
                   ((1 + RESTARTED) * (double)labelled + FEWEST_STARTS * EARLY_TICKS);
    double held_share = (double)out->validation.capacity / (double)count_labelled(c, c->validation);
    for (size_t r = 0; r < c->recording_count; r++) {
        collect(k, &c->recordings[r], taught, share);
        collect(k, &c->validation[r], &out->validation, held_share);
    }

    /* A label depends on the stream's start in horizon mode, and may in no other. Starts differ
     * more than the ticks after each, so small recordings give many, thinned. */
    double ticks = fmin(2 * e->span / e->gap + 2, CORPUS_LONGEST_PATH);
    double wanted = RESTARTED * (double)c->taught_total / ticks,
           starts = fmax(wanted, FEWEST_STARTS);
    k->keep_early = true;
    for (size_t i = 0; !e->horizon && (double)i < starts; i++) {
        corpus_excerpt(c, i % 2 ? PATH_MIXED : PATH_USUAL, (size_t)ticks);
        collect(k, &c->path, taught, fmin(share, 1) * wanted / starts);
    }
}

static void set_ranges(corpus *c, const examples *set, ff_weights *w)
{
    size_t count = set->count < RANGE_SAMPLE ? set->count : RANGE_SAMPLE;
    size_t inputs = w->net->shape.inputs, tail = (size_t)(RANGE_TAIL * (double)count);
    double *columns = memory_new(count * inputs, sizeof(double));
    for (size_t i = 0; i < count; i++) {
        size_t row = count < set->count ? rng_below(&c->random, set->count) : i;
        for (size_t j = 0; j < inputs; j++)
            columns[j * count + i] = example_at(set, row)[w->net->inputs_at + j];
    }
    for (size_t j = 0; j < inputs; j++) {
        double *column = columns + j * count;
        double low = learn_quantile(column, count, RANGE_TAIL), high = column[count - 1 - tail];
        double margin = RANGE_MARGIN * (high - low) + RANGE_SLACK;
        w->low[j] = (float)(low - margin);
        w->high[j] = (float)(high + margin);
    }
    free(columns);
}

static bool reserve(examples *set, const collector *k, size_t capacity)
{
    const ff_guide *guide = k->weights->encoder->guide;
    size_t n = k->c->info->spec->state.count;
    bool triangle = !corpus_has_states(k->c) || (guide && guide->gets_lost);
    set->target_at = k->weights->net->encoding_at;
    set->width = set->target_at + n + (triangle ? n * (n + 1) / 2 : 0);
    set->capacity = capacity;
    set->data = calloc(capacity + 1, set->width * sizeof(float));
    return set->data != NULL;
}

static size_t wanted_examples(const corpus *c, const ff_network *net, size_t steps)
{
    size_t n = net->shape.states, wanted = MOST_FLOATS / (net->encoding_at + n * (n + 3) / 2);
    if (c->settings.examples)
        return c->settings.examples;
    size_t usual = c->truth ? TRUE_EXAMPLES : USUAL_EXAMPLES;
    wanted = c->labels || wanted < usual ? wanted : usual;
    /* Labels are noisy, so a new one is worth more than one that is seen again. */
    size_t enough =
        steps * (corpus_has_states(c) ? LABELS_PER_STEP : EXAMPLES_PER_STEP) + LEAST_EXAMPLES;
    return steps && enough < wanted ? enough : wanted;
}

bool examples_collect(corpus *c, ff_weights *weights, size_t steps, example_sets *out,
                      filterd_error *error)
{
    collector k = collector_new(c, weights);
    size_t wanted = wanted_examples(c, weights->net, steps),
           labelled = c->labels ? count_labelled(c, c->recordings) : 0;
    if (c->labels && wanted > 2 * labelled + CORPUS_LONGEST_PATH)
        wanted = 2 * labelled + CORPUS_LONGEST_PATH;
    *out = (example_sets){0};
    if (!reserve(&out->taught, &k, wanted) ||
        !reserve(&out->validation, &k, c->labels ? MOST_VALIDATION : 0)) {
        collector_free(&k);
        return filterd_fail(error, 0, "there is no memory for %zu examples", wanted);
    }
    draw_references(&k, weights->encoder);
    if (c->labels)
        collect_labelled(&k, labelled, out);
    else
        collect_drawn(&k, true, &out->taught);
    collector_free(&k);

    if (c->labels && (out->taught.count < FEWEST_EXAMPLES || !out->validation.count))
        return filterd_fail(error, 0, "too few of the labelled ticks have readings to learn from");
    if (out->taught.count < FEWEST_EXAMPLES)
        return filterd_fail(error, 0, "the reference gives no estimate on the training paths");
    set_ranges(c, &out->taught, weights);
    return true;
}

void examples_free(example_sets *sets)
{
    free(sets->taught.data);
    free(sets->validation.data);
}
