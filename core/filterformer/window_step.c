/* A tick in window mode. Compiled once for each instruction set. */
#include <float.h>

#ifdef __AVX2__
#define VEC_LANES 8 /* there are only FF_SCALES decays */
#endif

#include "core/filterformer/window.h"
#include "core/linalg/lane.h"

#define SHORTEST_GAP 1e-3     /* in usual gaps: added to a gap that divides */
#define FEWEST_READINGS 1e-3F /* added to a fading count that divides */
#define NEGLIGIBLE 1e-15F     /* adding and taking this off keeps a fading sum from denormals */

/* A tick passes a point of these so often that a branch would cost more than it saves. */
#define BUSY_GRIDS 2

/* They may lie anywhere in a state or a row. */
#define VECTOR(count, type)                                                                        \
    type __attribute__((vector_size((count) * sizeof(type)), aligned(sizeof(type)), may_alias))
typedef VECTOR(4, float) four;
typedef VECTOR(4, double) quad;
typedef VECTOR(4, int64_t) quad_mask;

_Static_assert(HALF == 4 && FF_GRIDS == 4 && FF_RECENT == 8, "they are taken as vectors");

/* What a tick does to every signal alike. */
typedef struct {
    double gap;         /* dt in usual gaps */
    four slow, fast;    /* decays 0 to 3, and 4 to 7 */
    four even, middle;  /* decays 0, 2, 4, 6, and 1 to 4 */
    quad phase, passed; /* per grid; at most as many points as it holds */
    double per_spacing; /* the share of dt that the finest grid's spacing is */
} advance;

static const quad spacings = {1, COARSER, COARSER *COARSER, COARSER *COARSER *COARSER};

LANE_INLINE void advance_clock(const ff_encoder *e, size_t lags, window_state *w, double dt,
                               advance *a)
{
    a->gap = dt * e->per_gap;
    w->age += dt;

    static const float rates[FF_SCALES] = {-2 * LOG2_E,   -4 * LOG2_E,  -8 * LOG2_E,
                                           -16 * LOG2_E,  -32 * LOG2_E, -64 * LOG2_E,
                                           -128 * LOG2_E, -256 * LOG2_E};
    float decay[FF_SCALES], exponent = (float)(dt * e->per_span);
    for (size_t i = 0; i < FF_SCALES; i += VEC_LANES) {
        vec power = vec_load(rates + i) * exponent;
        vec_exp2(1, &power);
        vec_store(decay + i, power);
    }
    a->slow = *(four *)decay;
    a->fast = *(four *)(decay + HALF);
    a->even = (four){a->slow[0], a->slow[2], a->fast[0], a->fast[2]};
    a->middle = (four){a->slow[1], a->slow[2], a->slow[3], a->fast[0]};

    /* Adding 2^52 rounds to a whole number. Only for an absurd gap does it lose more. */
    double travel = dt * e->finest < 0x1p51 ? dt * e->finest : 0x1p51;
    quad phase = *(quad *)w->phase + travel * (1 / spacings), whole = (phase + 0x1p52) - 0x1p52;
    whole -= (quad)((whole > phase) & (quad_mask)(quad){1, 1, 1, 1});
    *(quad *)w->phase = a->phase = phase - whole;
    quad most = (double)grid_points(lags) - (quad){0};
    quad_mask fits = whole < most;
    a->passed = (quad)((fits & (quad_mask)whole) | (~fits & (quad_mask)most));
    a->per_spacing = 1 / (travel + DBL_MIN / DBL_EPSILON);
}

/* Returns the new sums. */
LANE_INLINE four fade(float *sums, four decay, float term)
{
    return *(four *)sums = ((*(four *)sums * decay + NEGLIGIBLE) - NEGLIGIBLE) + term;
}

/* Puts a value before the last eight, and copies them. */
LANE_INLINE void push(float *recent, float value, float *copy, float *another)
{
    four newer = *(four *)recent, older = *(four *)(recent + 4);
    older = (four){newer[3], older[0], older[1], older[2]};
    newer = (four){value, newer[0], newer[1], newer[2]};
    *(four *)recent = *(four *)copy = *(four *)another = newer;
    *(four *)(recent + 4) = *(four *)(copy + 4) = *(four *)(another + 4) = older;
}

/* The tick's straight line, on one grid. */
typedef struct {
    quad newest, slope, passed;
    ptrdiff_t shift; /* `passed` again */
} line;

/* Doubles of a state that lie before any grid. */
#define BEFORE_GRIDS ((sizeof(window_state) + sizeof(signal_state)) / sizeof(double))

/* Points p to p + 3 of a grid, after it has moved on. Those passed lie on the line, so what is read
 * for them from before the grid does not matter, as long as it is part of the state. */
LANE_INLINE void move_points(size_t points, const double *grid, const line *l, int p, quad *out)
{
    quad place = (double)p + (quad){0, 1, 2, 3};
    quad_mask fresh = place < l->passed;
    ptrdiff_t from = p - l->shift;
    quad old = *(const quad *)(grid + (points <= BEFORE_GRIDS || from > -4 ? from : -4));
    *out = (quad)((fresh & (quad_mask)(l->newest - l->slope * place)) | (~fresh & (quad_mask)old));
}

/* Each grid holds, newest first, how far the path has come from its first value, in steps. */
LANE_INLINE void extend_path(size_t lags, const advance *a, double *grid, double position,
                             double move)
{
    size_t points = grid_points(lags);
    quad slope = move * a->per_spacing * spacings, newest = position - slope * a->phase;
#pragma GCC unroll 4
    for (size_t g = 0; g < FF_GRIDS; g++, grid += points) {
        if (g >= BUSY_GRIDS && a->passed[g] == 0)
            continue;
        line l = {newest[g] - (quad){0}, slope[g] - (quad){0}, a->passed[g] - (quad){0},
                  (ptrdiff_t)a->passed[g]};
        quad head;
        move_points(points, grid, &l, 0, &head);
#pragma GCC unroll 3
        for (int p = (int)points - 4; p > 0; p -= 4)
            move_points(points, grid, &l, p, (quad *)(grid + p));
        *(quad *)grid = head;
    }
}

/* Snapshots lie between points. */
LANE_INLINE void sample_path(size_t lags, const advance *a, const double *grid, double position,
                             float *snapshots)
{
    size_t first = 1;
#pragma GCC unroll 4
    for (size_t g = 0; g < FF_GRIDS; g++, grid += grid_points(lags), snapshots += lags) {
#pragma GCC unroll 2
        for (size_t j = 0; j < lags; j += 4) {
            const double *at = grid + first + j;
            quad newer = *(const quad *)(at - 1), older = *(const quad *)at;
            *(four *)(snapshots + j) =
                __builtin_convertvector((position - older) - a->phase[g] * (newer - older), four);
        }
        first = next_first_lag(first, lags);
    }
}

/* Sums of dy would weigh a reading by the gap that follows it, but a filter weighs all alike. So
 * their places go to the latest value less the readings' fading mean, and to their mean age. */
LANE_INLINE void average_readings(signal_state *s, const advance *a, float move, bool present,
                                  linear_inputs *linear, other_inputs *out)
{
    four earlier[2];
#pragma GCC unroll 2
    for (size_t i = 0; i < 2; i++) {
        four decay = i ? a->fast : a->slow;
        float *readings = s->readings + i * HALF, *moves = s->linear.moves + i * HALF;
        earlier[i] = fade(readings, decay, 0);
        *(four *)readings = earlier[i] + (float)present;
        *(four *)moves = fade(moves, decay, 0) + earlier[i] * move;
        *(four *)(linear->moves + i * HALF) =
            *(four *)moves / (*(four *)readings + FEWEST_READINGS);
    }
    four even = {earlier[0][0], earlier[0][2], earlier[1][0], earlier[1][2]};
    *(four *)s->rate = fade(s->rate, a->even, 0) + even * ff_bounded(a->gap);
    *(four *)out->rate = *(four *)s->rate / (even + (float)present + FEWEST_READINGS);
}

/* Returns dy, in steps. */
LANE_INLINE float take_value(const ff_signal *signal, signal_state *s, const advance *a,
                             const learned_view *view, linear_inputs *linear, other_inputs *out)
{
    double value = ff_signal_value(signal, view), silence = s->silence + a->gap;
    bool present = !isnan(signal->is_input ? value : view->y[signal->index]);
    bool moved = s->known && (present || value != s->value) && !isnan(value);
    double change = value - s->value;
    if (signal->period > 0 && fabs(change) > signal->period / 2)
        change = remainder(change, signal->period);
    float move = moved ? ff_bounded(change / signal->step) : 0;
    if (!isnan(value)) {
        s->value = value;
        s->known = true;
    }
    s->silence = present ? 0 : silence;
    out->present = present;
    out->silence = present ? 0 : ff_bounded(silence);

    push(s->linear.recent, move, out->recent, linear->recent);

    /* Each mean starts from one usual tick. */
    four count = *(four *)out->count = fade(s->count, a->even, moved), share = 1 / (count + 1);
    *(four *)out->square = (fade(s->square, a->even, move * move) + 1) * share;
    if (signal->sampled) {
        average_readings(s, a, move, present, linear, out);
        return move;
    }
    float rate = move * move / ff_bounded(silence + SHORTEST_GAP);
    *(four *)out->rate = (fade(s->rate, a->even, rate) + 1) * share;
    *(four *)linear->moves = fade(s->linear.moves, a->slow, move);
    *(four *)(linear->moves + HALF) = fade(s->linear.moves + HALF, a->fast, move);
    return move;
}

LANE_INLINE float level_input(const ff_encoder *e, const ff_signal *signal,
                              const learned_view *view)
{
    if (signal->level == FF_LEVEL_IGNORED ||
        (signal->level == FF_LEVEL_EARLY && view->age >= e->span))
        return 0;
    double share = signal->level == FF_LEVEL_READ ? 1 : 1 - view->age / e->span;
    return ff_bounded(share * (ff_signal_level(signal, view) - signal->centre) / signal->spread);
}

LANE_INLINE void take_contexts(const ff_encoder *e, const signal_state *signals, feature_inputs *f,
                               const advance *a, const learned_view *view, float *row)
{
    for (size_t c = 0; c < e->context_count; c++, f++) {
        const ff_context *context = &e->contexts[c];
        float now =
            ff_bounded((ff_context_value(context, view) - context->centre) / context->spread);
        if (context->kind != FF_FEATURE) {
            *row++ = now;
            continue;
        }
        feature_inputs *out = (feature_inputs *)row;
        float weight = f->now / (1 + fabsf(f->now)); /* bounded, as gains tend to be */
        out->before = f->before = f->now;
        out->now = f->now = now;
        *(four *)out->moves =
            fade(f->moves, a->middle, weight * signals[context->signal].linear.recent[0]);
        *(four *)out->time = fade(f->time, a->middle, weight * ff_bounded(a->gap));
        row += FLOATS(feature_inputs);
    }
}

LANE_INLINE void step_sized(size_t count, size_t lags, const ff_encoder *e, const ff_network *net,
                            window_state *w, double dt, const learned_view *view, float *row)
{
    size_t points = FF_GRIDS * grid_points(lags);
    signal_state *signals = (signal_state *)(w + 1);
    feature_inputs *features = (feature_inputs *)(signals + count);
    double *grids = (double *)(features + e->context_count);
    float *inputs = row + net->inputs_at + e->window_at,
          *levels = inputs + count * FLOATS(linear_inputs);
    other_inputs *others = (other_inputs *)(inputs + e->window_linear + 1 + FF_RECENT);

    advance a;
    advance_clock(e, lags, w, dt, &a);
    for (size_t i = 0; i < count; i++) {
        signal_state *s = &signals[i];
        float move =
            take_value(&e->signals[i], s, &a, view, (linear_inputs *)inputs + i, &others[i]);
        s->position += move;
        extend_path(lags, &a, grids + i * points, s->position, move);
        levels[i] = level_input(e, &e->signals[i], view);
    }
    inputs[e->window_linear] = w->age < e->span ? (float)(w->age * e->per_span) : 1;
    push(w->gaps, ff_bounded(a.gap), inputs + e->window_linear + 1, w->gaps);
    take_contexts(e, signals, features, &a, view, (float *)(others + count));

    /* Last, since reading across two fresh stores waits for both to finish. */
    for (size_t i = 0; i < count; i++)
        sample_path(lags, &a, grids + i * points, signals[i].position,
                    row + net->snapshots_at + i * FF_GRIDS * lags);
}

static uint32_t step(const ff_encoder *e, const ff_network *net, void *state,
                     const learned_view *view, float *row)
{
    window_state *w = state;
    double dt = view->dt;
    if (view->first || !w->started) {
        memset(state, 0, e->state_bytes);
        w->started = true;
        w->joined = !view->first;
        dt = 0;
    }
    if (e->signal_count == 1 && e->times == FF_USUAL_SNAPSHOTS)
        step_sized(1, FF_USUAL_SNAPSHOTS / FF_GRIDS, e, net, w, dt, view, row);
    else
        step_sized(e->signal_count, e->times / FF_GRIDS, e, net, w, dt, view, row);
    return w->joined && w->age < e->span ? FILTERD_FLAG_WARMING : 0;
}

const ff_step CPU_VARIANT(ff_window_step) = step;
