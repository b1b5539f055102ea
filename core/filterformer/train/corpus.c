#include "core/filterformer/train/corpus.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/duration.h"
#include "core/base/memory.h"
#include "core/filterformer/filterformer.h"
#include "core/simulate/simulator.h"

#define HELD_OUT 0.05     /* of each recording, to score the imitation of the reference */
#define SHORTEST_PATH 100 /* ticks, in window mode */
#define ATTEMPTS 20       /* failures in a row, after which the simulator is given up */

/* Shares of mixed paths. */
#define OTHER_RATE 0.2
#define REGULAR 0.1
#define REGULAR_SAMPLES 0.5 /* these two, of all paths with true states */
#define REGULAR_STEPS 0.8
#define BURSTY 0.05
#define PAUSING 0.05
#define HOLED 0.25 /* with several fields; a fifth of this with one */
#define REPLAYED 0.7
#define UNCHANGED 0.1 /* of replayed paths; the rest are variations, against learning by heart */

#define PAUSE_CHANCE 0.01 /* of a tick in a pausing path; a pause lasts up to two spans */
#define SPLICE_CHANCE 0.1 /* of a tick in a variation, to go on from elsewhere */
/* An adapted parameter is drawn up to this factor from its value. */
#define UNBOUNDED 30
#define VARIATION 2.5 /* the most by which a variation scales gaps and moves */

bool corpus_open(corpus *c, const filterd_model *model, const filterformer_training *training,
                 filterd_error *error)
{
    const filterd_model_info *info = filterd_model_describe(model);
    *c = (corpus){.labels = training->labels,
                  .truth = !training->labels && !info->exact,
                  .freezes = true,
                  .recordings = training->recordings,
                  .recording_count = training->count,
                  .random = rng_new(training->seed, 0),
                  .simulates = !training->labels};
    if (!ff_settings_read(info->spec, &c->settings, error))
        return false;
    if (!info->spec->state.count)
        return filterd_fail(error, 0, "the model has no `state` for a Filterformer to estimate");
    if (!training->labels && !info->has_reference)
        return filterd_fail(error, 0,
                            "the model has no equations to learn from; give it `signal` and `path` "
                            "or `samples`, or train on recorded states with --labels");
    if (training->labels && c->settings.guide == FF_YES)
        return filterd_fail(error, info->spec->filterformer.line,
                            "filterformer: there is no `guide` with --labels");
    c->model = filterd_model_new(info->spec, NULL, error);
    if (!c->model)
        return false;
    if (training->dt > 0)
        c->settings.dt = training->dt;
    if (training->steps)
        c->settings.steps = training->steps;
    c->info = filterd_model_describe(c->model);
    c->engine = filterd_engine_new(c->model);
    c->taught = memory_new(training->count, sizeof *c->taught);
    for (size_t i = 0; i < training->count; i++) {
        double share = corpus_has_states(c) ? 1 : 1 - HELD_OUT;
        c->taught_total += c->taught[i] = (size_t)ceil(share * (double)c->recordings[i].count);
    }
    c->path.width = info->fields + (corpus_has_states(c) ? info->spec->state.count : 0);
    c->own = memory_new(info->own_count, sizeof *c->own);
    c->path.t = memory_new(CORPUS_LONGEST_PATH, sizeof(int64_t));
    c->path.values = memory_new(CORPUS_LONGEST_PATH * c->path.width, sizeof(double));
    return true;
}

void corpus_close(corpus *c)
{
    filterd_engine_free(c->engine);
    filterd_model_release(c->model);
    free(c->taught);
    free(c->own);
    free(c->path.t);
    free(c->path.values);
}

double corpus_state_error(const corpus *c, const filterd_series *series, size_t tick, size_t state,
                          double mean)
{
    double error = series->values[tick * series->width + c->info->fields + state] - mean;
    double period = c->truth ? c->info->state_periods[state] : 0;
    return period > 0 ? remainder(error, period) : error;
}

filterd_model *corpus_serve(const corpus *c, const ff_weights *weights, filterd_error *error)
{
    tensors *set = ff_weights_export(weights, c->info);
    filterd_model *model = filterd_model_new(c->info->spec, NULL, error);
    if (model && !filterformer_attach(model, set, error)) {
        filterd_model_release(model);
        model = NULL;
    }
    tensors_free(set);
    return model;
}

static bool chance(corpus *c, double share)
{
    return rng_uniform(&c->random) < share;
}

/* Between 1 / most and most, evenly in its logarithm. */
static double factor(corpus *c, double most)
{
    return pow(most, 2 * rng_uniform(&c->random) - 1);
}

/* A place among the taught ticks. */
typedef struct {
    const filterd_series *series;
    size_t at, end;
} place;

static place pick_tick(corpus *c)
{
    size_t at = rng_below(&c->random, c->taught_total), i = 0;
    for (; at >= c->taught[i]; i++)
        at -= c->taught[i];
    return (place){&c->recordings[i], at, c->taught[i]};
}

static const double *row_at(const place *from)
{
    return from->series->values + from->at * from->series->width;
}

/* Moves on a tick, going round at the end, and returns the gap in time units. */
static double step_on(const corpus *c, place *from)
{
    from->at = (from->at + 1) % from->end;
    if (!from->at)
        return c->gap;
    const int64_t *t = from->series->t + from->at;
    return t[0] > t[-1]
               ? (double)((uint64_t)t[0] - (uint64_t)t[-1]) / (double)c->info->spec->time_unit
               : 0;
}

/* How one path's gaps come about. */
typedef struct {
    place from; /* of the gaps, if `recorded`, and of the inputs; no series without recordings */
    bool recorded, regular, bursty, pausing;
    double stretch, length, elapsed;
    int64_t start;
} rhythm;

static rhythm pick_rhythm(corpus *c, path_style style, double windows)
{
    rhythm r = {.stretch = 1, .length = windows * c->span};
    if (c->taught_total) {
        r.from = pick_tick(c);
        r.start = r.from.series->t[r.from.at];
        r.recorded = style != PATH_PROBE;
    } else if (c->info->reads_clock) {
        r.start = (int64_t)rng_below(&c->random, 7 * 86400) * DURATION_SECOND;
    }
    /* A model that moves by steps is mostly read at a steady rate, and any other may be. */
    bool steps = c->info->spec->steps.line != 0;
    if (c->truth && !r.recorded)
        r.regular = chance(c, steps ? REGULAR_STEPS : REGULAR_SAMPLES);
    if (style != PATH_MIXED)
        return r;
    /* A guide follows any rate, so nothing is gained by favouring one that was only guessed. */
    bool any_rate = c->truth && c->gap_guessed && !steps;
    r.stretch = factor(c, any_rate || chance(c, OTHER_RATE) ? c->rate_spread : 1.3);
    r.length *= c->truth ? r.stretch : 1;
    r.regular |= chance(c, REGULAR);
    r.bursty = !r.regular && chance(c, BURSTY);
    r.pausing = chance(c, PAUSING);
    if (r.regular && !any_rate && chance(c, 0.5))
        r.stretch = 1;
    return r;
}

/* Appends the next tick's time; false where the path ends. */
static bool next_time(corpus *c, rhythm *r, double recorded_gap)
{
    size_t count = c->path.count;
    double gap = r->regular    ? c->gap
                 : r->recorded ? recorded_gap
                               : c->gap * rng_exponential(&c->random);
    gap *= r->stretch;
    if (r->bursty) /* four ticks in five come at once, or nearly */
        gap *= chance(c, 0.2) ? 5 : chance(c, 0.2) ? 0 : pow(1e-3, rng_uniform(&c->random));
    if (r->pausing && chance(c, PAUSE_CHANCE))
        gap += 2 * c->span * pow(0.02, rng_uniform(&c->random));
    r->elapsed += count ? gap : 0;
    double offset = r->elapsed * (double)c->info->spec->time_unit;
    bool long_enough = c->settings.horizon > 0 || count >= SHORTEST_PATH;
    if (count == CORPUS_LONGEST_PATH || (r->elapsed > r->length && long_enough) ||
        fabs((double)r->start) + offset > 0x1p62 * 1.9)
        return false;
    c->path.t[count] = r->start + (int64_t)offset;
    return true;
}

/* Each field is missing at its own rate, in runs of its own length. */
static void make_holes(corpus *c)
{
    size_t fields = c->info->fields;
    for (size_t f = 0; f < fields; f++) {
        if (!c->info->observes_field[f] || (fields > 1 && chance(c, 0.3)))
            continue;
        double share = 0.7 * rng_uniform(&c->random);
        double redraw = chance(c, 0.6) ? 1 : pow(0.01, rng_uniform(&c->random));
        bool missing = false;
        for (size_t i = 1; i < c->path.count; i++) {
            missing = chance(c, redraw) ? chance(c, share) : missing;
            if (missing)
                c->path.values[i * c->path.width + f] = NAN;
        }
    }
}

static void maybe_make_holes(corpus *c, path_style style)
{
    if (style == PATH_MIXED && chance(c, c->info->channels > 1 ? HOLED : HOLED / 5))
        make_holes(c);
}

/* Any stream's own parameters, or none. */
static char *pick_key(corpus *c, const place *from)
{
    const filterd_param_table *own = &c->info->spec->own_params;
    if (from->series && (!own->rows || chance(c, 0.5)))
        return from->series->key;
    size_t row = rng_below(&c->random, own->rows + 1);
    return row < own->rows ? (char *)own->keys[row] : NULL;
}

/* A value that some stream may come to learn. */
static double draw_adapted(corpus *c, const filterd_param *param)
{
    double size = param->value != 0 ? fabs(param->value) : 1, u = rng_uniform(&c->random);
    double low = isfinite(param->min) ? param->min : param->value - size;
    double high = isfinite(param->max) ? param->max : param->value + size;
    if (param->min < 0)
        return low + u * (high - low);
    low = low > 0 ? low : size / UNBOUNDED;
    high = isfinite(param->max) ? high : size * UNBOUNDED;
    return low * pow(high / low, u);
}

static void simulate_once(corpus *c, path_style style, double windows)
{
    rhythm r = pick_rhythm(c, style, windows);
    filterd_series *path = &c->path;
    path->key = pick_key(c, &r.from);
    path->count = 0;
    simulator *sim = simulator_new(c->model, path->key, rng_bits(&c->random), &c->cause);
    for (size_t i = 0; i < c->info->own_count; i++) {
        const filterd_param *param = &c->info->spec->params[c->info->own_param[i]];
        c->own[i] = param->adapt ? draw_adapted(c, param) : NAN;
    }
    path->own = c->own;
    if (sim)
        simulator_set_own(sim, c->own);
    double state[FILTERD_MAX_STATES], gap = 0;
    while (sim && next_time(c, &r, gap) &&
           simulator_next(sim, path->t[path->count], r.from.series ? row_at(&r.from) : NULL,
                          path->values + path->count * path->width, state, &c->cause)) {
        if (c->truth)
            memcpy(path->values + path->count * path->width + c->info->fields, state,
                   c->info->states * sizeof *state);
        path->count++;
        gap = r.from.series ? step_on(c, &r.from) : 0;
    }
    if (sim)
        simulator_free(sim);
}

bool corpus_simulate(corpus *c, path_style style, double windows)
{
    for (size_t attempt = 0; attempt < ATTEMPTS; attempt++) {
        simulate_once(c, style, windows);
        if (c->path.count > 1) {
            maybe_make_holes(c, style);
            return true;
        }
    }
    return false;
}

/* The nearest value of a field before this place; NaN if there is none close by. */
static double value_before(const place *from, size_t field)
{
    double value = NAN;
    for (size_t back = 1; isnan(value) && back <= from->at && back <= SHORTEST_PATH; back++)
        value = from->series->values[(from->at - back) * from->series->width + field];
    return value;
}

/* The reference can answer any path, so recordings are varied without limit: their moves and gaps
 * are scaled and, where the level does not matter, mirrored and spliced. */
static void replay(corpus *c, path_style style, double windows)
{
    rhythm r = pick_rhythm(c, style, windows);
    bool varied = style == PATH_MIXED && !chance(c, UNCHANGED);
    bool spliced = varied && c->level_free && chance(c, 0.5);
    double scale = varied ? factor(c, VARIATION) : 1, gap = 0, level[FILTERD_MAX_FIELDS];
    if (varied && c->level_free && chance(c, 0.5))
        scale = -scale;
    r.regular = r.bursty = false;
    r.recorded = true;
    r.stretch = varied ? factor(c, VARIATION) : 1;
    filterd_series *path = &c->path;
    path->key = pick_key(c, &r.from);
    path->own = NULL;
    for (size_t f = 0; f < path->width; f++)
        level[f] = NAN;
    for (path->count = 0; next_time(c, &r, gap); path->count++) {
        for (size_t f = 0; f < path->width; f++) {
            double value = row_at(&r.from)[f], move = value - value_before(&r.from, f);
            if (c->info->observes_field[f] && isfinite(value)) {
                level[f] = isnan(level[f]) ? value : level[f] + (isfinite(move) ? scale * move : 0);
                value = level[f];
            }
            path->values[path->count * path->width + f] = value;
        }
        if (spliced && chance(c, SPLICE_CHANCE))
            r.from.at = rng_below(&c->random, r.from.end);
        gap = step_on(c, &r.from);
        if (!r.from.at && !c->level_free) {
            path->count++;
            break;
        }
    }
    maybe_make_holes(c, style);
}

bool corpus_draw(corpus *c, path_style style, double windows)
{
    if (c->truth)
        return corpus_simulate(c, style, windows);
    bool replays = c->taught_total && style != PATH_PROBE && chance(c, REPLAYED);
    if (!replays && c->simulates && corpus_simulate(c, style, windows))
        return true;
    if (!c->taught_total)
        return false;
    c->simulates &= replays;
    replay(c, style, windows);
    return true;
}

void corpus_excerpt(corpus *c, path_style style, size_t ticks)
{
    place from = pick_tick(c);
    filterd_series *path = &c->path;
    path->key = from.series->key;
    path->own = NULL;
    ticks = ticks < CORPUS_LONGEST_PATH ? ticks : CORPUS_LONGEST_PATH;
    for (path->count = 0; path->count < ticks && from.at < from.end; path->count++, from.at++) {
        path->t[path->count] = from.series->t[from.at];
        memcpy(path->values + path->count * path->width, row_at(&from),
               path->width * sizeof(double));
    }
    if (style == PATH_MIXED)
        make_holes(c);
}

bool corpus_is_labelled(const corpus *c, const filterd_series *series, size_t tick)
{
    for (size_t j = c->info->fields; j < series->width; j++)
        if (isfinite(series->values[tick * series->width + j]))
            return true;
    return false;
}

void corpus_replay_taught(corpus *c, size_t recording, engine_tap *tap, void *context)
{
    filterd_series taught = c->recordings[recording];
    taught.count = c->taught[recording];
    learn_replay(c->engine, c->model, &taught, &(replay_listener){.tap = tap, .context = context});
}
