/* `observe` and R are any formulas, so they are measured and not analysed: a copy of the model,
 * whose outputs are the diagonal of R, runs one tick that holds each field's mean. */
#include "core/fit/rounding.h"

#include <math.h>
#include <string.h>

#include "core/model/lookup.h"

#define FAR 1e100     /* stands for an infinite bound, and can be squared */
#define BISECTIONS 40 /* of log |value|, from 1 / FAR to FAR, which leaves nine digits */

typedef struct {
    likelihood data;
    likelihood_runner *runner;
    double tick[FILTERD_MAX_FIELDS], values[FILTERD_MAX_PARAMS];
    double y[FILTERD_MAX_CHANNELS], noise[FILTERD_MAX_CHANNELS]; /* NaN if the tick is refused */
} probe;

static void keep_result(void *context, const filterd_series *series, size_t tick,
                        const filterd_model_info *info, const filterd_estimate *estimate)
{
    (void)series;
    (void)tick;
    probe *p = context;
    if (estimate->status != FILTERD_ACCEPTED)
        return;
    memcpy(p->y, estimate->values, info->channels * sizeof *p->y);
    memcpy(p->noise, estimate->values + info->layout.out, info->outputs * sizeof *p->noise);
}

static void measure(probe *p)
{
    for (size_t j = 0; j < FILTERD_MAX_CHANNELS; j++)
        p->y[j] = p->noise[j] = NAN;
    likelihood_visit(p->runner, &p->data, p->values, keep_result, p, NULL);
}

static double noise_with(probe *p, size_t channel, size_t param, double value)
{
    double kept = p->values[param];
    p->values[param] = value;
    measure(p);
    p->values[param] = kept;
    return p->noise[channel];
}

/* Sets the channels' steps, and the field that adds most to each. */
static void carry_steps(probe *p, rounding_bounds *bounds, size_t *coarsest)
{
    double base[FILTERD_MAX_CHANNELS];
    measure(p);
    memcpy(base, p->y, sizeof base);
    memset(bounds->steps, 0, sizeof bounds->steps);
    for (size_t i = 0; i < p->data.spec->fields.count; i++) {
        const filterd_spec *spec = p->data.spec;
        /* With a `resolution`, the model adds that noise itself. */
        if (!bounds->fields[i].step || pairs_have(&spec->resolution, spec->fields.items[i].text))
            continue;
        p->tick[i] += bounds->fields[i].step;
        measure(p);
        p->tick[i] = bounds->fields[i].mean;
        for (size_t j = 0; j < FILTERD_MAX_CHANNELS; j++) {
            double moved = fabs(p->y[j] - base[j]);
            coarsest[j] = moved > bounds->steps[j] ? i : coarsest[j];
            bounds->steps[j] = moved > 0 ? hypot(bounds->steps[j], moved) : bounds->steps[j];
        }
    }
}

/* Halfway on a logarithmic scale, so that a bisection finds a value of any size. */
static double between(double a, double b)
{
    if (a * b < 0)
        return 0;
    return copysign(sqrt(fmax(fabs(a), 1 / FAR) * fmax(fabs(b), 1 / FAR)), a + b);
}

/* Moves every fitted parameter that the channel's noise reads to where that noise is least, and
 * marks it. A parameter's least is at a bound or, like a deviation's, at 0. */
static void quieten(probe *p, const rounding_bounds *bounds, size_t channel, bool *read)
{
    const filterd_spec *spec = p->data.spec;
    for (size_t i = 0; i < spec->param_count; i++) {
        double min = fmax(bounds->min[i], -FAR), max = fmin(bounds->max[i], FAR);
        const double tries[] = {p->values[i], fmin(fmax(1 / FAR, min), max), min, max};
        double least = NAN;
        for (size_t k = 0; spec->params[i].fit && k < 4; k++) {
            double noise = noise_with(p, channel, i, tries[k]);
            read[i] |= k && noise != least && !isnan(noise);
            if (!k || noise < least) {
                least = noise;
                p->values[i] = tries[k];
            }
        }
    }
}

/* Narrows the parameter's range to where it alone gives the channel that much noise, if it can. */
static bool narrow(probe *p, rounding_bounds *bounds, size_t channel, size_t param, double wanted)
{
    for (int side = 1; side >= -1; side -= 2) {
        double quiet = p->values[param];
        double loud = side > 0 ? fmin(bounds->max[param], FAR) : fmax(bounds->min[param], -FAR);
        /* A noise with no value has overflowed, and so is loud. */
        for (int i = 0; i < BISECTIONS; i++) {
            double middle = between(quiet, loud);
            *(noise_with(p, channel, param, middle) < wanted ? &quiet : &loud) = middle;
        }
        if (noise_with(p, channel, param, loud) >= wanted) {
            (side > 0 ? bounds->min : bounds->max)[param] = loud;
            return true;
        }
    }
    return false;
}

rounding_bounds rounding_bounds_new(const filterd_spec *spec, arena *pool)
{
    return (rounding_bounds){.fields =
                                 arena_alloc(pool, spec->fields.count, sizeof(column_summary)),
                             .min = arena_alloc(pool, spec->param_count, sizeof(double)),
                             .max = arena_alloc(pool, spec->param_count, sizeof(double)),
                             .cause = arena_alloc(pool, spec->param_count, sizeof(size_t))};
}

void rounding_narrow(const likelihood *data, const double *values, rounding_bounds *bounds)
{
    filterd_spec *spec = likelihood_copy_spec(data->spec);
    for (size_t i = 0; i < spec->param_count; i++) {
        bounds->min[i] = spec->params[i].min;
        bounds->max[i] = spec->params[i].max;
    }
    for (size_t i = 0; i < spec->fields.count; i++)
        bounds->fields[i] = column_summarise(data->series, data->count, i);
    const filterd_block *R = &spec->samples.R;
    size_t channels = R->form == FILTERD_BLOCK_ABSENT   ? 0
                      : R->form == FILTERD_BLOCK_SCALAR ? 1
                                                        : R->rows;
    spec->alarms.count = 0;
    spec->outputs.count = channels;
    spec->outputs.items = arena_alloc(spec->pool, channels, sizeof *spec->outputs.items);
    for (size_t j = 0; j < channels; j++) {
        spec->outputs.items[j].name.text = arena_printf(spec->pool, "R%zu", j);
        spec->outputs.items[j].value =
            R->entries[R->form == FILTERD_BLOCK_MATRIX ? j * R->cols + j : j];
    }

    probe *p = arena_alloc(spec->pool, 1, sizeof *p);
    filterd_series one = {.key = data->count == 1 ? data->series->key : NULL,
                          .count = 1,
                          .width = spec->fields.count,
                          .t = data->series->t,
                          .values = p->tick};
    p->data = (likelihood){spec, &one, 1};
    p->runner = likelihood_runner_new(spec, LIKELIHOOD_ESTIMATES);
    for (size_t i = 0; i < spec->fields.count; i++)
        p->tick[i] = bounds->fields[i].count ? bounds->fields[i].mean : NAN;
    memcpy(p->values, values, spec->param_count * sizeof *values);
    size_t coarsest[FILTERD_MAX_CHANNELS] = {0};
    carry_steps(p, bounds, coarsest);

    for (size_t j = 0; j < channels; j++) {
        double wanted = bounds->steps[j] * bounds->steps[j] / 12;
        bool read[FILTERD_MAX_PARAMS] = {false};
        if (!wanted)
            continue;
        for (size_t i = 0; i < spec->param_count; i++)
            p->values[i] = fmin(fmax(values[i], bounds->min[i]), bounds->max[i]);
        quieten(p, bounds, j, read);
        measure(p);
        bool too_quiet = p->noise[j] < wanted;
        for (size_t i = 0; too_quiet && i < spec->param_count; i++)
            if (read[i] && narrow(p, bounds, j, i, wanted)) {
                bounds->cause[i] = coarsest[j];
                too_quiet = false;
            }
    }
    likelihood_runner_free(p->runner);
    filterd_spec_release(spec);
}
