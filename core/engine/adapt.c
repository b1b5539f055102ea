#include "core/engine/adapt.h"

#include <float.h>
#include <math.h>

#include "core/engine/scoring.h"
#include "core/engine/shadows.h"
#include "core/linalg/packed.h"

/* The most shadows of one block, but for a single tick's. */
#define MOST_SHADOWS 256

/* A nudge is this share of a parameter's reach, or less where that would move loglik by more than
 * the root of MOST_EFFECT. */
#define NUDGE 1e-5
#define MOST_EFFECT 1e-6

/* A smaller change of loglik is only its rounding. */
#define ROUNDINGS (8 * DBL_EPSILON)

/* A sensor is stuck once it has repeated a value for so many times as long as it usually does. */
#define STUCK_RUNS 8
#define RUNS_REMEMBERED 32

#define WILD_REMEMBERED 64

/* One seat's tick. */
typedef struct {
    double *y; /* per channel: the readings before the gate; then those to learn from */
    channel_habits *habits; /* per channel, after the tick */
    double *nudges;         /* per parameter */
    shadow *shadows;        /* per parameter; NULL if no reading can be learned from */
    shadow *base;           /* not nudged, where the stream took other readings; else NULL */
    size_t readings;
} lesson;

struct adapter {
    const filterd_model *model;
    shadow_runner *runner;
    shadow *shadows;
    size_t rank;
    lesson lessons[FILTER_BLOCK];
};

adapter *adapter_new(const filterd_model *model, size_t *capacity, arena *pool)
{
    size_t p = model->info.adapted, m = model->info.channels;
    if (*capacity * (p + 1) > MOST_SHADOWS)
        *capacity = MOST_SHADOWS / (p + 1);
    adapter *self = arena_alloc(pool, 1, sizeof *self);
    self->model = model;
    self->runner = shadows_new(model, pool);
    self->shadows = arena_alloc(pool, *capacity * (p + 1), sizeof *self->shadows);
    for (size_t i = 0; i < *capacity * (p + 1); i++)
        self->shadows[i].data = arena_alloc(pool, model->stream.held_since, sizeof(double));
    for (size_t k = 0; k < *capacity; k++)
        self->lessons[k] = (lesson){.y = arena_alloc(pool, m, sizeof(double)),
                                    .habits = arena_alloc(pool, m, sizeof(channel_habits)),
                                    .nudges = arena_alloc(pool, p, sizeof(double))};
    return self;
}

void adapter_free(adapter *self)
{
    if (self)
        shadows_free(self->runner);
}

void adapter_begin(adapter *self, const filter_block *block)
{
    self->rank = block->rank;
    for (size_t k = 0; k < block->count; k++)
        for (size_t j = 0; j < self->model->info.channels; j++)
            self->lessons[k].y[j] = block->y[k][j];
}

/* Notes a reading, and says whether it is one more of a stuck sensor. */
static bool is_stuck(channel_habits *of, double y)
{
    double longest = STUCK_RUNS * (1 + of->usual);
    if (y != of->last && of->run > 0) {
        double repeats = (of->run < longest ? of->run : longest) - 1;
        of->usual += (repeats - of->usual) / RUNS_REMEMBERED;
        of->run = 0;
    }
    of->last = y;
    return ++of->run > longest;
}

/* Notes a reading's standardised innovation, and says whether the gate acted on it. */
static bool is_gated(channel_habits *of, double z, double sigmas, double lessons)
{
    bool wild = fabs(z) > sigmas, gated = wild && !habits_lift_gate(of);
    double span = lessons + 4 < WILD_REMEMBERED ? lessons + 4 : WILD_REMEMBERED;
    of->wild += (wild - of->wild) / span;
    if (of->wild < DBL_EPSILON)
        of->wild = 0;
    return gated;
}

/* Leaves out the readings that teach nothing. Returns whether there were none. */
static bool choose_readings(const filterd_model *model, const filter_block *block, size_t k,
                            lesson *of)
{
    const double *data = block->data[k], sigmas = model->info.spec->gate.sigmas;
    const size_t m = model->info.channels;
    bool all = true;
    of->readings = 0;
    for (size_t j = 0; j < m; j++) {
        channel_habits *habits = &of->habits[j];
        *habits = ((const channel_habits *)(data + model->stream.habits))[j];
        if (isnan(of->y[j]))
            continue;
        bool gated = sigmas > 0 &&
                     is_gated(habits, block->z[k * m + j], sigmas, data[model->stream.lessons]);
        bool counts = !is_stuck(habits, of->y[j]) && !gated;
        all &= counts;
        of->readings += counts;
        of->y[j] = counts ? of->y[j] : NAN;
    }
    return all;
}

/* Away from the bound above, where the model may end. */
static double nudge_for(const filterd_model *model, const double *data, size_t i)
{
    const model_adapted *param = &model->adapted[i];
    double value = data[param->at], information = data[model->stream.information + packed_at(i, i)];
    double nudge = NUDGE * scoring_reach(param, value, data[model->stream.starts + i]);
    double most = MOST_EFFECT * scoring_memory(param, data[model->stream.lessons]);
    if (nudge * nudge * information > most)
        nudge = sqrt(most / information);
    return value + nudge * (param->logarithmic ? value : 1) > param->max ? -nudge : nudge;
}

/* Gives the shadow the stream's law, moved `by` along a slope. */
static void cast(const adapter *self, const filter_block *block, size_t k, const double *slope,
                 double by, shadow *made)
{
    const filterd_model *model = self->model;
    const stream_layout *at = &model->stream;
    const size_t n = model->system.n;
    const double *data = block->data[k];
    double *law = made->data + at->law;
    made->seat = k;
    made->y = self->lessons[k].y;
    for (size_t i = 0; i < system_law_size(n); i++)
        law[i] = data[at->law + i] + by * slope[i];
    for (size_t i = 0; i < n; i++)
        if (law[n + packed_at(i, i)] < 0)
            law[n + packed_at(i, i)] = 0;
    for (size_t i = model->path.last; model->system.path && i < model->path.features; i++)
        made->data[i] = data[i];
    for (size_t i = 0; i < self->rank * n; i++)
        made->data[at->diffuse + i] = data[at->diffuse + i];
}

void adapter_probe(adapter *self, const filter_block *block)
{
    const filterd_model *model = self->model;
    const size_t size = system_law_size(model->system.n);
    shadow *next = self->shadows;
    for (size_t k = 0; k < block->count; k++) {
        if (block->refused >> k & 1)
            continue;
        lesson *of = &self->lessons[k];
        const double *data = block->data[k], *slopes = data + model->stream.slopes;
        bool same = choose_readings(model, block, k, of);
        of->shadows = same || of->readings ? next : NULL;
        of->base = NULL;
        for (size_t i = 0; of->shadows && i < model->info.adapted; i++, next++) {
            const model_adapted *param = &model->adapted[i];
            double value = data[param->at], nudge = of->nudges[i] = nudge_for(model, data, i);
            cast(self, block, k, slopes + i * size, nudge, next);
            next->slot = SLOT_PATH + param->at;
            next->value = value + nudge * (param->logarithmic ? value : 1);
        }
        if (of->shadows && !same) {
            of->base = next++;
            cast(self, block, k, slopes, 0, of->base);
            of->base->slot = FORMULA_NO_SLOT;
        }
    }
    shadows_run(self->runner, block, self->rank, self->shadows, (size_t)(next - self->shadows));
}

/* Sets the slope from the shadow's law, and returns that of loglik, or 0 if it has none. */
static double compare(const filterd_model *model, const shadow *nudged, const shadow *base,
                      double nudge, double *slope)
{
    const size_t size = system_law_size(model->system.n);
    const double *law = nudged->data + model->stream.law, *from = base->data + model->stream.law;
    double inverse = 1 / nudge, zero = 0;
    for (size_t i = 0; i < size; i++) {
        slope[i] = (law[i] - from[i]) * inverse;
        zero += 0 * slope[i];
    }
    if (!nudged->filtered || !base->filtered || zero != 0)
        memset(slope, 0, size * sizeof *slope);
    double gain = nudged->loglik - base->loglik;
    return fabs(gain) > ROUNDINGS * (1 + fabs(base->loglik)) ? gain * inverse : 0;
}

static void learn(const filterd_model *model, const lesson *of, double *data, const double *values,
                  uint32_t flags)
{
    const filterd_engine_layout *parts = &model->info.layout.engine[FILTERD_REFERENCE];
    const size_t p = model->info.adapted, size = system_law_size(model->system.n);
    const shadow own = {
        .data = data, .loglik = values[parts->loglik], .nis = values[parts->nis], .filtered = true};
    const shadow *base = of->base ? of->base : &own;
    double gradient[FILTERD_MAX_ADAPTED], *slopes = data + model->stream.slopes;
    for (size_t j = 0; j < model->info.channels; j++)
        ((channel_habits *)(data + model->stream.habits))[j] = of->habits[j];
    for (size_t i = 0; i < p; i++) {
        double slope = of->shadows
                           ? compare(model, &of->shadows[i], base, of->nudges[i], slopes + i * size)
                           : 0;
        gradient[i] = isfinite(slope) ? slope : 0;
        if (gradient[i] != 0)
            data[model->stream.proven + i] = data[model->adapted[i].at];
    }
    if (of->shadows && isfinite(base->loglik) && isfinite(base->nis))
        scoring_step(model, data, (scoring_tick){gradient, base->nis, of->readings});
    /* After a shift, the law owes little to its past. */
    if (flags & FILTERD_FLAG_SHIFT)
        memset(slopes, 0, p * size * sizeof *slopes);
}

void adapter_learn(adapter *self, const filter_block *block)
{
    for (size_t k = 0; k < block->count; k++)
        if (!(block->refused >> k & 1))
            learn(self->model, &self->lessons[k], block->data[k], block->values[k],
                  block->out[k].flags);
}

bool adapt_has_moved(const filterd_stream *stream)
{
    const filterd_model *model = stream->model;
    for (size_t i = 0; i < model->info.adapted; i++)
        if (stream->data[model->adapted[i].at] != stream->data[model->stream.proven + i])
            return true;
    return false;
}

void adapt_step_back(filterd_stream *stream, double *undo)
{
    const filterd_model *model = stream->model;
    for (size_t i = 0; i < model->info.adapted; i++)
        undo[i] = stream->data[model->adapted[i].at];
    adapt_restore(stream, stream->data + model->stream.proven);
}

void adapt_restore(filterd_stream *stream, const double *undo)
{
    for (size_t i = 0; i < stream->model->info.adapted; i++)
        stream->data[stream->model->adapted[i].at] = undo[i];
}

void adapt_start(filterd_stream *stream)
{
    const filterd_model *model = stream->model;
    for (size_t i = 0; i < model->info.adapted; i++)
        stream->data[model->stream.starts + i] = stream->data[model->stream.proven + i] =
            stream->data[model->adapted[i].at];
}

void adapt_forget(filterd_stream *stream)
{
    adapt_restore(stream, stream->data + stream->model->stream.starts);
}

void adapt_carry(filterd_stream *to, const filterd_stream *from)
{
    const filterd_model *old = from->model, *new = to->model;
    size_t was[FILTERD_MAX_ADAPTED]; /* each one's index before, if its information still holds */
    for (size_t j = 0; j < new->info.adapted; j++) {
        const model_adapted *param = &new->adapted[j];
        was[j] = SIZE_MAX;
        for (size_t k = 0; k < old->info.adapted; k++) {
            double value = from->data[old->adapted[k].at];
            if (strcmp(old->adapted[k].param->name.text, param->param->name.text) != 0 ||
                (param->logarithmic && !(value > 0)))
                continue;
            to->data[param->at] = fmin(fmax(value, param->min), param->max);
            to->data[new->stream.lessons] = from->data[old->stream.lessons];
            was[j] = old->adapted[k].logarithmic == param->logarithmic ? k : SIZE_MAX;
        }
        for (size_t i = 0; was[j] != SIZE_MAX && i <= j; i++)
            if (was[i] != SIZE_MAX)
                to->data[new->stream.information + packed_at(i, j)] =
                    from->data[old->stream.information + packed_either(was[i], was[j])];
    }
    for (size_t j = 0; old->info.adapted && new->info.adapted &&j < new->info.channels; j++)
        for (size_t k = 0; k < old->info.channels; k++)
            if (strcmp(old->info.channel_names[k], new->info.channel_names[j]) == 0)
                ((channel_habits *)(to->data + new->stream.habits))[j] =
                    ((const channel_habits *)(from->data + old->stream.habits))[k];
}
