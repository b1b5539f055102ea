#include "core/fit/candidates.h"

#include <math.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "core/base/parallel.h"
#include "core/fit/column.h"
#include "core/fit/fit.h"

#define TRAINING_SHARE 0.7
#define NATS_A_PARAMETER 2.0 /* that a larger model must gain, or the gain may be luck */

typedef struct {
    const candidate_limits *limits;
    candidate_list *list;
    filterd_series all, training;
    size_t fitted; /* of the list's candidates */
} contest;

/* How a model predicts the readings from `first` on. */
typedef struct {
    size_t first, scored;
    double loglik;
    double *residuals; /* every reading's innovation in deviations, or NaN; may be NULL */
} prediction;

/* Starting values and bounds for every kind of model, from the sizes of the readings' moves. */
static bool guess(const contest *c, draft_field *field, filterd_error *error)
{
    size_t count = c->all.count;
    if (count < CANDIDATES_LEAST_READINGS)
        return filterd_fail(error, 0, "it has %zu readings, and choosing a model takes %d", count,
                            CANDIDATES_LEAST_READINGS);
    column_summary column = column_summarise(&c->all, 1, 0);
    double gap = series_span(&c->all) / (double)c->limits->time_unit / (double)(count - 1);
    if (column.constant)
        return filterd_fail(error, 0, "it is constant, always %.15g", column.mean);
    if (!gap)
        return filterd_fail(error, 0, "all its readings have the same time");
    if (!isnormal(column.move_square) || !isnormal(column.variance))
        return filterd_fail(error, 0, "its values are too large or too small to square");

    field->least[DRAFT_NOISE] = fit_round(column.step / sqrt(12), 2);
    field->least[DRAFT_MEMORY] = field->least[DRAFT_WINDOW] = fit_round(gap / 100, 1);
    field->variance = column.variance;
    double *value = field->values, drift = sqrt(column.move_square / gap / 2);
    value[DRAFT_NOISE] = fmax(sqrt(column.move_square) / 2, 2 * field->least[DRAFT_NOISE]);
    value[DRAFT_DRIFT] = drift;
    value[DRAFT_BEND] = drift / gap / 30;
    value[DRAFT_MEAN] = column.mean;
    value[DRAFT_SWAY] = sqrt(column.move_square);
    value[DRAFT_MEMORY] = fmax(2 * gap * column.variance / column.move_square, gap);
    value[DRAFT_GAIN] = 0.4;
    value[DRAFT_WINDOW] = 3 * gap;
    value[DRAFT_CHANGE] = drift / 30;
    return true;
}

/* Moves the field's values to those that suit the series best. */
static bool fit_field(const contest *c, draft_field *field, const filterd_series *series)
{
    filterd_spec *spec = draft_build(field, 1, c->limits->time_unit).spec;
    fit_result fit = fit_result_new(spec, spec->pool);
    bool fitted = fit_model(&(likelihood){spec, series, 1},
                            &(fit_options){.near = true, .rough = true}, &fit, NULL);
    for (size_t param = 0, i = 0; fitted && param < DRAFT_PARAMS; param++)
        if (draft_uses(field, (draft_param)param))
            field->values[param] = fit.values[i++];
    filterd_spec_release(spec);
    return fitted;
}

static void score_tick(void *context, const filterd_series *series, size_t tick,
                       const filterd_model_info *info, const filterd_estimate *estimate)
{
    (void)series;
    prediction *p = context;
    const filterd_engine_layout *at = &info->layout.engine[FILTERD_REFERENCE];
    const double *values = estimate->values;
    bool scored = estimate->status == FILTERD_ACCEPTED && !isnan(values[at->loglik]);
    if (p->residuals)
        p->residuals[tick] = scored ? copysign(sqrt(values[at->nis]), values[at->innovation]) : NAN;
    if (scored && tick >= p->first) {
        p->loglik += values[at->loglik];
        p->scored++;
    }
}

/* The loglik of the readings from `first` on; -INFINITY unless every one has a loglik. */
static double predict(const contest *c, const draft_field *field, prediction p)
{
    filterd_spec *spec = draft_build(field, 1, c->limits->time_unit).spec;
    likelihood_visit(&(likelihood){spec, &c->all, 1}, NULL, score_tick, &p, NULL);
    filterd_spec_release(spec);
    return p.scored == c->all.count - p.first ? p.loglik : -INFINITY;
}

static double merit(const candidate *tried)
{
    size_t size = draft_states(&tried->field) - 1;
    for (draft_param param = 0; param < DRAFT_PARAMS; param++)
        size += draft_uses(&tried->field, param);
    return tried->loglik - NATS_A_PARAMETER * (double)size;
}

static void enter(contest *c, draft_field field, draft_kind kind)
{
    field.kind = kind;
    if (kind == DRAFT_SWINGING) {
        field.values[DRAFT_DRIFT] /= 3;
        field.values[DRAFT_MEMORY] = field.values[DRAFT_WINDOW];
    }
    if (draft_states(&field) <= c->limits->most_states &&
        (kind != DRAFT_VOLATILITY || !c->limits->linear))
        c->list->tried[c->list->count++].field = field;
}

static void fit_candidate(void *context, size_t i)
{
    contest *c = context;
    candidate *tried = &c->list->tried[c->fitted + i];
    tried->loglik = fit_field(c, &tried->field, &c->training)
                        ? predict(c, &tried->field, (prediction){.first = c->training.count})
                        : -INFINITY;
}

/* Fits the candidates entered since the last call. Returns the best of them, or NULL. */
static const candidate *fit_entered(contest *c)
{
    candidate_list *list = c->list;
    const candidate *best = NULL;
    parallel_for(list->count - c->fitted, fit_candidate, c);
    for (; c->fitted < list->count; c->fitted++) {
        const candidate *tried = &list->tried[c->fitted];
        best = !best || merit(tried) > merit(best) ? tried : best;
        list->chosen = merit(tried) > merit(&list->tried[list->chosen]) ? c->fitted : list->chosen;
    }
    return best;
}

static draft_field with_season(const contest *c, draft_field field, season cycle)
{
    field.cycle = cycle;
    field.values[DRAFT_PERIOD] = cycle.period / (double)c->limits->time_unit;
    field.least[DRAFT_PERIOD] = fit_round(field.values[DRAFT_PERIOD] / 2, 1);
    /* Drop the highest harmonics until it fits beside a trend. */
    for (unsigned k = SEASON_MAX_HARMONIC; k > 1 && draft_states(&field) >= c->limits->most_states;)
        field.cycle.harmonics &= ~(1U << --k);
    return field;
}

/* Seasons are tried on a plain level, and the best, if it helps there, on the other kinds. */
static void try_seasons(contest *c, draft_field field)
{
    const candidate *plain = &c->list->tried[0];
    season cycles[SEASON_MAX_FOUND];
    double *residuals = memory_new(c->all.count, sizeof *residuals);
    predict(c, &plain->field, (prediction){.residuals = residuals});
    size_t found = season_find(c->all.t, residuals, c->training.count, cycles);
    free(residuals);
    for (size_t i = 0; i < found; i++)
        enter(c, with_season(c, field, cycles[i]), DRAFT_LEVEL);
    const candidate *best = fit_entered(c);
    if (!best || merit(best) <= merit(plain))
        return;
    field = with_season(c, field, best->field.cycle);
    field.values[DRAFT_PERIOD] = best->field.values[DRAFT_PERIOD];
    for (draft_kind kind = DRAFT_TREND; kind <= DRAFT_SWINGING; kind++)
        enter(c, field, kind);
    fit_entered(c);
}

/* A constant mean can win on held-out readings that happen to lie near it, as a price does for
 * minutes, and would then pin every later estimate. So it must also suit the whole recording about
 * as well as the same swings about a mean that wanders. If there is no room for those, a plain
 * level stands in. */
static void doubt_constant_mean(contest *c)
{
    candidate_list *list = c->list;
    size_t rival = 0;
    for (size_t i = 0; i < list->count; i++)
        if (list->tried[i].field.kind == DRAFT_SWINGING &&
            list->tried[i].field.cycle.harmonics == list->field.cycle.harmonics)
            rival = i;
    draft_field wandering = list->tried[rival].field;
    const prediction after_start = {.first = 1};
    if (fit_field(c, &wandering, &c->all) &&
        predict(c, &wandering, after_start) >
            predict(c, &list->field, after_start) + NATS_A_PARAMETER) {
        list->field = wandering;
        list->chosen = rival;
    }
}

bool candidates_try(const filterd_series *readings, const char *name,
                    const candidate_limits *limits, candidate_list *out, filterd_error *error)
{
    contest c = {.limits = limits, .list = out, .all = *readings, .training = *readings};
    c.training.count = (size_t)(TRAINING_SHARE * (double)readings->count);
    *out = (candidate_list){.readings = readings->count,
                            .held_out = readings->count - c.training.count};
    draft_field start = {.name = name};
    if (!guess(&c, &start, error))
        return false;
    for (draft_kind kind = 0; kind < DRAFT_KINDS; kind++)
        enter(&c, start, kind);
    fit_entered(&c);
    if (isfinite(out->tried[0].loglik))
        try_seasons(&c, start);
    if (!isfinite(out->tried[out->chosen].loglik))
        return filterd_fail(error, 0, "none of the models could be fitted to it");
    out->field = out->tried[out->chosen].field;
    fit_field(&c, &out->field, &c.all);
    if (out->field.kind == DRAFT_REVERTING)
        doubt_constant_mean(&c);
    return true;
}
