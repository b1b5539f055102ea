/* Window mode: the last T of an endless stream, and what snapshots of it lose. */
#include <math.h>
#include <string.h>

#include "core/base/arena.h"
#include "core/base/memory.h"
#include "core/filterformer/encoder.h"

#define HALF (FF_SCALES / 2)  /* sums that need no fine scales take every other one */
#define COARSER 3             /* a grid's spacing over that of the one before */
#define SHORTEST_GAP 1e-3     /* in usual gaps: added to a gap that divides */
#define FEWEST_READINGS 1e-3F /* added to a fading count that divides */
#define NEGLIGIBLE 1e-15F     /* adding and taking this off keeps a fading sum from denormals */

/* Compression is linear below 1 / gain, in units in which the usual value is 1. */
#define GAIN_INCREMENT 3
#define GAIN_GAP 100 /* a burst's gaps still differ */
#define GAIN_SQUARE 100
#define GAIN_COUNT 1

/* A signal's inputs. The mean is linear in the first, for given coefficients. */
typedef struct {
    float moves[FF_SCALES];  /* fading sums of dy */
    float recent[FF_RECENT]; /* dy, newest first */
} linear_inputs;

typedef struct {
    float recent[FF_RECENT];
    float square[HALF], rate[HALF]; /* fading means of dy^2 and dy^2 / dt */
    float count[HALF];              /* fading sums of 1 */
    float present, silence;
} other_inputs;

/* A feature weighs the next increment and gap, as a coefficient that reads it does. */
typedef struct {
    float now, before;
    float moves[HALF], time[HALF]; /* fading sums of before dy and of before dt */
} feature_inputs;

#define FLOATS(type) (sizeof(type) / sizeof(float))

/* A state is this, a signal_state for each signal, a feature_inputs for each context, and then
 * each signal's grids. */
typedef struct {
    double age;             /* since the engine joined the stream */
    double phase[FF_GRIDS]; /* since each grid's newest point, in its spacings */
    float gaps[FF_RECENT];
    uint32_t started, joined;
} window_state;

typedef struct {
    double value;    /* the latest, if known */
    double silence;  /* since then, in usual gaps */
    double position; /* the sum of dy */
    linear_inputs linear;
    float square[HALF], rate[HALF], count[HALF];
    float readings[FF_SCALES]; /* fading sums of 1, for a sampled signal */
    uint32_t known, unused;
} signal_state;

/* A grid serves `lags` lags, from the first multiple of its spacing that the finer one lacks. */
static size_t grid_points(size_t lags)
{
    return lags + lags / 2 + 1;
}

static size_t next_first_lag(size_t first, size_t lags)
{
    return (first + lags - 1) / COARSER + 1;
}

/* T in spacings of the finest grid. */
static double longest_lag(size_t lags)
{
    size_t first = 1, spacing = 1;
    for (size_t g = 1; g < FF_GRIDS; g++, spacing *= COARSER)
        first = next_first_lag(first, lags);
    return (double)((first + lags - 1) * spacing);
}

static float *fill(float *gain, size_t count, double value)
{
    for (size_t i = 0; i < count; i++)
        *gain++ = (float)value;
    return gain;
}

void ff_window_plan(ff_encoder *e)
{
    size_t signals = e->signal_count;
    e->linear = signals * (FLOATS(linear_inputs) + 1);
    e->inputs = e->linear + 1 + FF_RECENT + signals * FLOATS(other_inputs);
    for (size_t c = 0; c < e->context_count; c++)
        e->inputs += e->contexts[c].kind == FF_FEATURE ? FLOATS(feature_inputs) : 1;
    e->state_bytes = sizeof(window_state) + e->context_count * sizeof(feature_inputs) +
                     signals * (sizeof(signal_state) +
                                FF_GRIDS * grid_points(e->times / FF_GRIDS) * sizeof(double));
    e->finest = longest_lag(e->times / FF_GRIDS) / e->span;

    e->gain = arena_alloc(e->pool, nn_padded(e->inputs), sizeof(float));
    float *gain = fill(e->gain + e->linear + 1, FF_RECENT, GAIN_GAP);
    for (size_t s = 0; s < signals; s++) {
        gain = fill(gain, FF_RECENT, GAIN_INCREMENT);
        gain = fill(gain, (size_t)2 * HALF, GAIN_SQUARE);
        gain = fill(gain, HALF + 2, GAIN_COUNT);
    }
    for (size_t c = 0; c < e->context_count; c++) {
        bool feature = e->contexts[c].kind == FF_FEATURE;
        gain = fill(gain, feature ? 2 : 1, e->contexts[c].gain);
        gain += feature ? 2 * HALF : 0;
    }
}

/* What a tick does to every signal alike. */
typedef struct {
    double gap; /* dt in usual gaps */
    float decay[FF_SCALES], half_decay[HALF];
    double travel[FF_GRIDS]; /* dt in each grid's spacings */
    size_t passed[FF_GRIDS]; /* points, at most as many as a grid holds */
} advance;

static void advance_clock(const ff_encoder *e, window_state *w, double dt, advance *a)
{
    a->gap = dt / e->gap;
    w->age += dt;
    double decay = exp(-2 * dt / e->span), travel = dt * e->finest;
    for (size_t i = 0; i < FF_SCALES; i++) {
        a->decay[i] = (float)((decay + 1) - 1); /* 0 where it would be denormal */
        decay *= decay;
    }
    for (size_t i = 0; i < HALF; i++)
        a->half_decay[i] = a->decay[2 * i];
    double most = (double)grid_points(e->times / FF_GRIDS);
    for (size_t g = 0; g < FF_GRIDS; g++) {
        double phase = w->phase[g] + travel;
        double whole = phase < 0x1p52 ? (double)(int64_t)phase : phase;
        w->phase[g] = phase - whole;
        a->passed[g] = (size_t)(int)(whole < most ? whole : most);
        a->travel[g] = travel;
        travel *= 1.0 / COARSER;
    }
}

static inline void fade(size_t count, float *restrict sums, const float *restrict decay, float term)
{
    for (size_t i = 0; i < count; i++)
        sums[i] = ((sums[i] * decay[i] + NEGLIGIBLE) - NEGLIGIBLE) + term;
}

static inline void push(float *recent, float value)
{
    float older[FF_RECENT - 1];
    memcpy(older, recent, sizeof older);
    memcpy(recent + 1, older, sizeof older);
    recent[0] = value;
}

/* Each grid holds, newest first, how far the path has come from its first value, in steps. The
 * points that this tick passed lie on its straight line; snapshots lie between points. */
static void sample_path(size_t lags, const window_state *w, const advance *a, double *grid,
                        double position, double move, float *restrict snapshots)
{
    size_t points = grid_points(lags), first = 1;
    for (size_t g = 0; g < FF_GRIDS; g++, grid += points, snapshots += lags) {
        size_t passed = a->passed[g];
        double phase = w->phase[g];
        if (passed) {
            double slope = move / a->travel[g];
            memmove(grid + passed, grid, (points - passed) * sizeof *grid);
            for (size_t p = 0; p < passed; p++)
                grid[p] = position - slope * (phase + (double)(int)p);
        }
        const double *restrict newer = grid + first - 1;
        for (size_t j = 0; j < lags; j += 4)
            for (size_t i = j; i < j + 4; i++)
                snapshots[i] =
                    (float)((position - newer[i + 1]) - phase * (newer[i] - newer[i + 1]));
        first = next_first_lag(first, lags);
    }
}

static void sum_moves(signal_state *s, const advance *a, float move, float wait,
                      linear_inputs *linear, other_inputs *out)
{
    fade(FF_SCALES, s->linear.moves, a->decay, move);
    fade(HALF, s->rate, a->half_decay, move * move / wait);
    memcpy(linear->moves, s->linear.moves, sizeof linear->moves);
    for (size_t i = 0; i < HALF; i++)
        out->rate[i] = (s->rate[i] + 1) / (s->count[i] + 1);
}

/* Sums of dy would weigh a reading by the gap that follows it, but a filter weighs all alike. So
 * their places go to the latest value less the readings' fading mean, and to their mean age. */
static void average_readings(signal_state *restrict s, const advance *restrict a, float move,
                             bool present, linear_inputs *restrict linear,
                             other_inputs *restrict out)
{
    float earlier[FF_SCALES], gap = ff_bounded(a->gap);
    fade(FF_SCALES, s->readings, a->decay, 0);
    fade(FF_SCALES, s->linear.moves, a->decay, 0);
    fade(HALF, s->rate, a->half_decay, 0);
    for (size_t i = 0; i < FF_SCALES; i++) {
        earlier[i] = s->readings[i];
        s->readings[i] += (float)present;
        s->linear.moves[i] += earlier[i] * move;
        linear->moves[i] = s->linear.moves[i] / (s->readings[i] + FEWEST_READINGS);
    }
    for (size_t i = 0; i < HALF; i++) {
        s->rate[i] += earlier[2 * i] * gap;
        out->rate[i] = s->rate[i] / (s->readings[2 * i] + FEWEST_READINGS);
    }
}

/* Returns dy, in steps. */
static float take_value(const ff_signal *signal, signal_state *s, const advance *a,
                        const learned_view *view, linear_inputs *linear, other_inputs *out)
{
    double value = ff_signal_value(signal, view);
    bool present = !isnan(signal->is_input ? value : view->y[signal->index]);
    bool moved = s->known && (present || value != s->value) && !isnan(value);
    float move = moved ? ff_bounded((value - s->value) / signal->step) : 0;
    s->silence += a->gap;
    float wait = ff_bounded(s->silence + SHORTEST_GAP);
    if (!isnan(value)) {
        s->value = value;
        s->known = true;
    }
    if (present)
        s->silence = 0;

    push(s->linear.recent, move);
    fade(HALF, s->square, a->half_decay, move * move);
    fade(HALF, s->count, a->half_decay, moved);

    memcpy(out->recent, s->linear.recent, sizeof out->recent);
    for (size_t i = 0; i < HALF; i++) { /* each mean starts from one usual tick */
        out->square[i] = (s->square[i] + 1) / (s->count[i] + 1);
        out->count[i] = s->count[i];
    }
    out->present = present;
    out->silence = ff_bounded(s->silence);
    memcpy(linear->recent, s->linear.recent, sizeof linear->recent);
    if (signal->sampled)
        average_readings(s, a, move, present, linear, out);
    else
        sum_moves(s, a, move, wait, linear, out);
    return move;
}

static float level_input(const ff_encoder *e, const ff_signal *signal, const learned_view *view)
{
    if (signal->level == FF_LEVEL_IGNORED)
        return 0;
    double share = signal->level == FF_LEVEL_READ ? 1 : fmax(0, 1 - view->age / e->span);
    return ff_bounded(share * (ff_signal_level(signal, view) - signal->centre) / signal->spread);
}

static void take_contexts(const ff_encoder *e, const signal_state *signals, feature_inputs *f,
                          const advance *a, const learned_view *view, float *out)
{
    for (size_t c = 0; c < e->context_count; c++, f++) {
        const ff_context *context = &e->contexts[c];
        float now =
            ff_bounded((ff_context_value(context, view) - context->centre) / context->spread);
        if (context->kind != FF_FEATURE) {
            *out++ = now;
            continue;
        }
        f->before = f->now;
        f->now = now;
        float weight = f->before / (1 + fabsf(f->before)); /* bounded, as gains tend to be */
        fade(HALF, f->moves, a->decay + 1, weight * signals[context->signal].linear.recent[0]);
        fade(HALF, f->time, a->decay + 1, weight * ff_bounded(a->gap));
        memcpy(out, f, sizeof *f);
        out += FLOATS(feature_inputs);
    }
}

uint32_t ff_window_step(const ff_encoder *e, const ff_network *net, void *state,
                        const learned_view *view, float *row)
{
    window_state *w = state;
    for (size_t at = 0; at < e->state_bytes; at += MEMORY_ALIGNMENT) /* all its misses at once */
        __builtin_prefetch((const char *)state + at, 1);
    bool starts = view->first || !w->started;
    if (starts) {
        memset(state, 0, e->state_bytes);
        w->started = true;
        w->joined = !view->first;
    }
    advance a;
    advance_clock(e, w, starts ? 0 : view->dt, &a);
    push(w->gaps, ff_bounded(a.gap));

    size_t count = e->signal_count, lags = e->times / FF_GRIDS;
    signal_state *signals = (signal_state *)(w + 1);
    feature_inputs *features = (feature_inputs *)(signals + count);
    double *grids = (double *)(features + e->context_count);
    float *inputs = row + net->inputs_at, *levels = inputs + count * FLOATS(linear_inputs);
    other_inputs *others = (other_inputs *)(inputs + e->linear + 1 + FF_RECENT);
    for (size_t i = 0; i < count; i++) {
        signal_state *s = &signals[i];
        float move =
            take_value(&e->signals[i], s, &a, view, (linear_inputs *)inputs + i, &others[i]);
        s->position += move;
        sample_path(lags, w, &a, grids + i * FF_GRIDS * grid_points(lags), s->position, move,
                    row + net->snapshots_at + i * nn_padded(e->times));
        levels[i] = level_input(e, &e->signals[i], view);
    }
    inputs[e->linear] = w->age < e->span ? (float)(w->age / e->span) : 1;
    memcpy(inputs + e->linear + 1, w->gaps, sizeof w->gaps);
    take_contexts(e, signals, features, &a, view, (float *)(others + count));
    return w->joined && w->age < e->span ? FILTERD_FLAG_WARMING : 0;
}
