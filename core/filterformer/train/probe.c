/* Finds out how the reference behaves by running it twice, on a path and on a changed copy. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/memory.h"
#include "core/filterformer/train/corpus.h"
#include "core/learn/moments.h"
#include "core/learn/quantile.h"

#define TRIALS 7
#define PROBE_TICKS 3000
#define FORGOTTEN 0.01 /* of a changed tick's largest effect */
#define SAME 1e-5      /* in deviations: rounding */
#define SETTLED 1e-3   /* in deviations: what may be left of the prior after three windows */
#define SHIFT_STEPS 10 /* by which a level is moved */

/* For each tick: the channels, the mean and the deviations; NaN where there are none. */
typedef struct {
    const filterd_model_info *info;
    size_t width;
    double *rows;
} trace;

static void record(void *context, size_t index, const learned_view *view,
                   const filterd_estimate *estimate)
{
    const trace *t = context;
    const filterd_engine_layout *at = &t->info->layout.engine[FILTERD_REFERENCE];
    double *mean =
        mempcpy(t->rows + index * t->width, view->last, t->info->channels * sizeof(double));
    for (size_t i = 0; i < at->states; i++) {
        mean[i] = estimate->values[at->mean + i];
        mean[at->states + i] = sqrt(estimate->values[at->cov + i * at->states + i]);
    }
}

static trace follow(corpus *c, const filterd_series *path)
{
    trace t = {.info = c->info, .width = c->info->channels + 2 * c->info->states};
    t.rows = memory_new(path->count * t.width, sizeof(double));
    for (size_t i = 0; i < path->count * t.width; i++)
        t.rows[i] = NAN;
    learn_replay(c->engine, c->model, path, &(replay_listener){.tap = record, .context = &t});
    return t;
}

/* How far apart two traces are at a tick, in deviations, once `shift` is taken off the means. */
static double distance(const trace *a, const trace *b, size_t tick, const double *shift)
{
    size_t n = a->info->states, at = tick * a->width + a->info->channels;
    const double *x = a->rows + at, *y = b->rows + at;
    double most = 0;
    for (size_t i = 0; i < n; i++)
        if (x[n + i] > 0)
            most = fmax(most,
                        (fabs(y[i] - x[i] - (shift ? shift[i] : 0)) + fabs(y[n + i] - x[n + i])) /
                            x[n + i]);
    return most;
}

static double usual_move(const filterd_series *path, size_t field)
{
    running_moments moves = {0};
    for (size_t i = 1; i < path->count; i++)
        moments_add(&moves, fabs(path->values[i * path->width + field] -
                                 path->values[(i - 1) * path->width + field]));
    return moves.mean;
}

static double memory_once(corpus *c)
{
    filterd_series *path = &c->path;
    size_t changed = path->count / 3, last = changed;
    trace before = follow(c, path);
    for (size_t f = 0; f < c->info->fields; f++)
        if (c->info->observes_field[f])
            path->values[changed * path->width + f] += usual_move(path, f) * rng_normal(&c->random);
    trace after = follow(c, path);
    double peak = 0;
    for (size_t i = changed + 1; i < path->count; i++) {
        double effect = distance(&before, &after, i, NULL);
        peak = fmax(peak, effect);
        if (effect > FORGOTTEN * peak && effect > SAME * SAME)
            last = i;
    }
    free(before.rows);
    free(after.rows);
    if (last + path->count / 10 >= path->count)
        return INFINITY;
    return (double)(path->t[last + 1] - path->t[changed]) / (double)c->info->spec->time_unit;
}

double probe_memory(corpus *c)
{
    double memories[TRIALS];
    c->span = PROBE_TICKS * c->gap;
    for (size_t i = 0; i < TRIALS; i++) {
        if (!corpus_draw(c, PATH_PROBE, 1))
            return NAN;
        memories[i] = memory_once(c);
    }
    return learn_quantile(memories, TRIALS, 0.5);
}

/* What moving some fields did. */
typedef struct {
    size_t channels, channel; /* how many moved, all by one constant, and the first of them */
    ff_level level;
    double slope[FILTERD_MAX_STATES]; /* of the mean in that constant */
} response;

static response compare(const trace *a, const trace *b, size_t ticks)
{
    size_t m = a->info->channels, end = (ticks - 1) * a->width;
    response r = {.level = FF_LEVEL_READ};
    double moved = 0, shift[FILTERD_MAX_STATES];
    for (size_t j = 0; j < m; j++) {
        if (b->rows[end + j] == a->rows[end + j])
            continue;
        if (!r.channels++) {
            r.channel = j;
            moved = b->rows[end + j] - a->rows[end + j];
        }
        for (size_t at = j; at <= end + j; at += a->width)
            if (fabs(b->rows[at] - a->rows[at] - moved) > SAME * fabs(moved))
                return (response){0};
    }
    if (!r.channels || !isfinite(moved))
        return (response){0};
    for (size_t i = 0; i < a->info->states; i++) {
        shift[i] = b->rows[end + m + i] - a->rows[end + m + i];
        double slope = shift[i] / moved, whole = round(slope);
        if (!isfinite(slope))
            return r;
        bool rounds =
            fabs((slope - whole) * moved) < SETTLED * a->rows[end + m + a->info->states + i];
        r.slope[i] = rounds ? whole : slope;
    }
    double early = 0, late = 0;
    for (size_t tick = 0; tick < ticks; tick++) {
        double *part = tick < ticks - ticks / 4 ? &early : &late;
        *part = fmax(*part, distance(a, b, tick, shift));
    }
    r.level = late > SETTLED ? FF_LEVEL_READ : early > SETTLED ? FF_LEVEL_EARLY : FF_LEVEL_IGNORED;
    return r;
}

/* Moves the fields from first to end by a sum or, for channels that are logarithms, a factor. */
static response move_fields(corpus *c, const trace *before, size_t first, size_t end)
{
    filterd_series copy = c->path;
    size_t count = copy.count * copy.width;
    copy.values = memory_new(count, sizeof(double));
    while (first + 1 < end && !c->info->observes_field[first])
        first++;
    double sum = SHIFT_STEPS * usual_move(&c->path, first);
    double ratio = 1 + fmin(0.5, sum / fabs(c->path.values[count - copy.width + first]));
    response r = {0};
    for (int scaled = 0; scaled < 2 && !r.channels; scaled++) {
        for (size_t i = 0; i < count; i++) {
            size_t f = i % copy.width;
            double value = c->path.values[i];
            bool moves = f >= first && f < end && c->info->observes_field[f];
            copy.values[i] = !moves ? value : scaled ? value * ratio : value + sum;
        }
        trace after = follow(c, &copy);
        r = compare(before, &after, copy.count);
        free(after.rows);
    }
    free(copy.values);
    return r;
}

static void adopt(const corpus *c, const response *r, ff_encoder *encoder, double *anchor)
{
    encoder->signals[r->channel].level = r->level;
    for (size_t i = 0; i < c->info->states; i++)
        anchor[i * encoder->signal_count + r->channel] = r->slope[i];
}

void probe_levels(corpus *c, ff_encoder *encoder, double *anchor)
{
    size_t channels = c->info->channels, freed = 0;
    if (!corpus_draw(c, PATH_PROBE, 4))
        return;
    trace before = follow(c, &c->path);
    for (size_t f = 0; f < c->info->fields; f++) {
        response r = c->info->observes_field[f] ? move_fields(c, &before, f, f + 1) : (response){0};
        if (r.channels == 1 && r.level != FF_LEVEL_READ &&
            encoder->signals[r.channel].level == FF_LEVEL_READ) {
            adopt(c, &r, encoder, anchor);
            freed++;
        }
    }
    c->level_free = freed == channels;

    /* Several sensors of one level: only their differences matter. */
    response r =
        !freed && channels > 1 ? move_fields(c, &before, 0, c->info->fields) : (response){0};
    if (r.channels == channels && r.level != FF_LEVEL_READ) {
        adopt(c, &r, encoder, anchor);
        for (size_t j = 1; j < channels; j++)
            encoder->signals[j].follows = true;
    }
    free(before.rows);
}
