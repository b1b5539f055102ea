/* Horizon mode: the paper's path, from a stream's first tick to T, less its first value and over
 * its step. It is linear between ticks and frozen after the latest, and the snapshots are its
 * values at query_times. The distance to a reference path is the supremum over [0, t] of the
 * Euclidean norm. The inputs are t / T; the first level / spread of each signal whose level is not
 * ignored; and each context, compressed with its gain. */
#include <math.h>
#include <string.h>

#include "core/base/arena.h"
#include "core/filterformer/encoder.h"

/* A state is this, then as doubles each signal's first value and its two latest positions, the
 * running maximum of the squared distance to each reference, and as floats the snapshots. */
typedef struct {
    double age;           /* since the engine joined the stream */
    uint32_t knot, query; /* the first of each that is later than age */
    uint32_t started, joined;
} horizon_state;

typedef struct {
    double first;       /* NaN until there is one */
    double before, now; /* in steps from the first */
} signal_state;

static size_t levels_read(const ff_encoder *e)
{
    size_t count = 0;
    for (size_t s = 0; s < e->signal_count; s++)
        count += e->signals[s].level != FF_LEVEL_IGNORED;
    return count;
}

static double between(double from, double to, double share)
{
    return from + share * (to - from);
}

/* Raises each maximum by the distance at one time, which lies `along` the newest piece of the path
 * and `past` the given knot towards the next. */
static void measure(const ff_encoder *e, const signal_state *signals, double along, size_t knot,
                    double past, double *worst)
{
    const float *path = e->paths + knot;
    for (size_t r = 0; r < e->references; r++) {
        double square = 0;
        for (size_t s = 0; s < e->signal_count; s++, path += e->knots) {
            double gap = between(signals[s].before, signals[s].now, along) -
                         (past > 0 ? between(path[0], path[1], past) : path[0]);
            square += gap * gap;
        }
        worst[r] = square > worst[r] ? square : worst[r];
    }
}

/* Both paths are piecewise linear, so their distance peaks at a tick or a knot. */
static void follow_references(const ff_encoder *e, horizon_state *h, const signal_state *signals,
                              double dt, double *worst)
{
    const double *times = e->knot_times;
    for (; h->knot < e->knots && times[h->knot] <= h->age; h->knot++)
        measure(e, signals, dt > 0 ? 1 - (h->age - times[h->knot]) / dt : 1, h->knot, 0, worst);
    size_t knot = h->knot - 1; /* the first lies at 0 */
    double past = h->knot < e->knots ? (h->age - times[knot]) / (times[knot + 1] - times[knot]) : 0;
    measure(e, signals, 1, knot, past, worst);
}

static void take_snapshots(const ff_encoder *e, horizon_state *h, const signal_state *signals,
                           double dt, float *kept, float *out)
{
    size_t width = nn_padded(e->times);
    for (; h->query < e->times && e->query_times[h->query] <= h->age; h->query++) {
        double along = dt > 0 ? 1 - (h->age - e->query_times[h->query]) / dt : 1;
        for (size_t s = 0; s < e->signal_count; s++)
            kept[s * width + h->query] = (float)between(signals[s].before, signals[s].now, along);
    }
    memcpy(out, kept, e->signal_count * width * sizeof(float));
    for (size_t s = 0; s < e->signal_count; s++)
        for (size_t j = h->query; j < e->times; j++) /* the path is frozen after t */
            out[s * width + j] = (float)signals[s].now;
}

static uint32_t step(const ff_encoder *e, const ff_network *net, void *state,
                     const learned_view *view, float *row)
{
    horizon_state *h = state;
    signal_state *signals = (signal_state *)(h + 1);
    double *worst = (double *)(signals + e->signal_count);
    bool starts = view->first || !h->started;
    if (starts) {
        memset(state, 0, e->state_bytes);
        *h = (horizon_state){.started = true, .joined = !view->first};
        for (size_t s = 0; s < e->signal_count; s++)
            signals[s].first = NAN;
    }
    if (view->age > e->span * (1 + 1e-12)) /* a tick at T itself is inside, however age rounds */
        return FILTERD_FLAG_PAST_HORIZON;
    double dt = starts ? 0 : view->dt;
    h->age = h->joined ? h->age + dt : view->age;

    float *input = row + net->inputs_at;
    *input++ = (float)(h->age / e->span);
    for (size_t i = 0; i < e->signal_count; i++) {
        const ff_signal *signal = &e->signals[i];
        signal_state *s = &signals[i];
        double value = ff_signal_value(signal, view);
        if (isnan(s->first))
            s->first = value;
        s->before = s->now;
        s->now = ff_bounded((value - s->first) / signal->step);
        double level = s->first - (signal->follows ? signals[0].first : 0);
        if (signal->level != FF_LEVEL_IGNORED)
            *input++ = ff_bounded((level - signal->centre) / signal->spread);
    }
    for (const ff_context *c = e->contexts; c < e->contexts + e->context_count; c++)
        *input++ = ff_bounded((ff_context_value(c, view) - c->centre) / c->spread);

    follow_references(e, h, signals, dt, worst);
    for (size_t r = 0; r < e->references; r++)
        row[r] = (float)sqrt(worst[r]);
    take_snapshots(e, h, signals, dt, (float *)(worst + e->references), row + net->snapshots_at);
    return h->joined ? FILTERD_FLAG_WARMING : 0;
}

void ff_horizon_plan(ff_encoder *e)
{
    e->step = step;
    e->linear = 0;
    e->inputs = 1 + levels_read(e) + e->context_count;
    e->state_bytes = sizeof(horizon_state) + e->references * sizeof(double) +
                     e->signal_count * (sizeof(signal_state) + nn_padded(e->times) * sizeof(float));
    e->gain = arena_alloc(e->pool, nn_padded(e->inputs), sizeof(float));
    for (size_t c = 0; c < e->context_count; c++)
        e->gain[e->inputs - e->context_count + c] = (float)e->contexts[c].gain;
}
