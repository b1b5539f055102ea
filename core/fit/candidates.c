#include "core/fit/candidates.h"

#include <math.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "core/base/parallel.h"
#include "core/fit/bearing.h"
#include "core/fit/column.h"
#include "core/fit/fit.h"
#include "core/fit/spikes.h"

#define TRAINING_SHARE 0.7
#define NATS_A_PARAMETER 2.0 /* that a larger model must gain, or the gain may be luck */
#define TO_COMPARE 0.05      /* nats short of its maximum that a candidate may be left */
#define TO_KEEP 0.002        /* and the winner */
#define COMMON_SPIKES 0.1    /* of the readings */
#define LEAST_UNSCORED 2     /* readings, which a trend needs before it predicts */
#define PROFILE_CYCLES 3.0   /* that a profile needs, to be their average */
#define PROFILE_HARMONICS 3U /* the first two carry the departures from it */

typedef struct {
    const candidate_limits *limits;
    candidate_list *list;
    filterd_series all, training; /* without the spikes */
    size_t fitted;                /* of the list's candidates */
} contest;

/* How a model predicts the readings from `first` on. */
typedef struct {
    size_t first, scored;
    double loglik;
    double *residuals;      /* every reading's innovation in deviations, or NaN; may be NULL */
    candidate_list *spikes; /* counts and names the readings that the gate drops; may be NULL */
} prediction;

/* Starting values and bounds for every kind of model, from the sizes of the readings' moves. */
static bool guess(const contest *c, draft_field *field, filterd_error *error)
{
    size_t count = c->all.count;
    column_summary column = column_summarise(&c->all, 1, 0);
    double gap = series_span(&c->all) / (double)c->limits->time_unit / (double)(count - 1);
    if (column.constant)
        return filterd_fail(error, 0, "it is constant, always %.15g", column.mean);
    if (!gap)
        return filterd_fail(error, 0, "all its readings have the same time");
    if (!isnormal(column.move_square) || !isnormal(column.variance))
        return filterd_fail(error, 0, "its values are too large or too small to square");

    field->least[DRAFT_MEMORY] = field->least[DRAFT_WINDOW] = fit_round(gap / 100, 1);
    field->variance = column.variance;
    double *value = field->values, drift = sqrt(column.move_square / gap / 2);
    value[DRAFT_NOISE] = sqrt(column.move_square) / 2;
    value[DRAFT_DRIFT] = drift;
    value[DRAFT_BEND] = drift / gap / 8;
    value[DRAFT_MEAN] = column.mean;
    value[DRAFT_SWAY] = sqrt(column.move_square);
    value[DRAFT_MEMORY] = fmax(2 * gap * column.variance / column.move_square, gap);
    value[DRAFT_GAIN] = 0.4;
    value[DRAFT_WINDOW] = 3 * gap;
    for (size_t s = 0; s < DRAFT_MAX_SEASONS; s++)
        value[DRAFT_CHANGE + s] = drift / 30;
    return true;
}

/* The field's model, and the readings for it. A profile is slow to evaluate, so it is taken out of
 * both, and angles are already unwrapped. The spec owns the copy of the series. */
static likelihood prepare(const contest *c, const draft_field *field, const filterd_series *series)
{
    draft_field plain = *field;
    plain.turn = 0;
    plain.alarm.tau = 0;
    filterd_spec *spec = draft_build(&plain, 1, c->limits->time_unit).spec;
    filterd_series *rest = arena_alloc(spec->pool, 1, sizeof *rest);
    *rest = *series;
    rest->values = arena_alloc(spec->pool, series->count, sizeof *rest->values);
    profile_subtract(&field->profile, series, rest->values);
    spec->samples.h0 = (filterd_block){0};
    return (likelihood){spec, rest, 1};
}

/* Moves the field's values to those that suit the series best. */
static bool fit_field(const contest *c, draft_field *field, const filterd_series *series)
{
    likelihood data = prepare(c, field, series);
    fit_result fit = fit_result_new(data.spec, data.spec->pool);
    fit_options options = {.near = true,
                           .rough = series == &c->training ? TO_COMPARE : TO_KEEP,
                           .task = arena_printf(data.spec->pool, "%s as %s", field->name,
                                                draft_describe(field, data.spec->pool))};
    bool fitted = fit_model(&data, &options, &fit, NULL);
    for (size_t param = 0, i = 0; fitted && param < DRAFT_PARAMS; param++)
        if (draft_uses(field, (draft_param)param))
            field->values[param] = fit.values[i++];
    filterd_spec_release(data.spec);
    return fitted;
}

static void score_tick(void *context, const filterd_series *series, size_t tick,
                       const filterd_model_info *info, const filterd_estimate *estimate)
{
    prediction *p = context;
    const filterd_engine_layout *at = &info->layout.engine[FILTERD_REFERENCE];
    const double *values = estimate->values;
    bool scored = estimate->status == FILTERD_ACCEPTED && !isnan(values[at->loglik]);
    if (p->residuals)
        p->residuals[tick] = scored ? copysign(sqrt(values[at->nis]), values[at->innovation]) : NAN;
    if (scored && p->spikes && estimate->flags & FILTERD_FLAG_OUTLIER &&
        p->spikes->spikes++ < CANDIDATES_NAMED_SPIKES)
        p->spikes->spike_lines[p->spikes->spikes - 1] = series->lines[tick];
    if (scored && tick >= p->first) {
        p->loglik += values[at->loglik];
        p->scored++;
    }
}

/* The loglik of the readings from `first` on; -INFINITY unless every one has a loglik. */
static double predict(const contest *c, const draft_field *field, const filterd_series *series,
                      prediction p)
{
    likelihood data = prepare(c, field, series);
    likelihood_runner *runner =
        likelihood_runner_new(data.spec, p.residuals ? LIKELIHOOD_ESTIMATES : LIKELIHOOD_SCORES);
    likelihood_visit(runner, &data, NULL, score_tick, &p, NULL);
    likelihood_runner_free(runner);
    filterd_spec_release(data.spec);
    return p.scored == series->count - p.first ? p.loglik : -INFINITY;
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
    bool allowed = kind == DRAFT_VOLATILITY  ? !c->limits->linear && !field.turn
                   : kind == DRAFT_REVERTING ? !c->limits->for_many && !field.turn
                                             : true;
    if (allowed && draft_states(&field) <= c->limits->most_states)
        c->list->tried[c->list->count++].field = field;
}

static void fit_candidate(void *context, size_t i)
{
    contest *c = context;
    candidate *tried = &c->list->tried[c->fitted + i];
    tried->loglik =
        fit_field(c, &tried->field, &c->training)
            ? predict(c, &tried->field, &c->all, (prediction){.first = c->training.count})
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
    size_t s = field.season_count++;
    field.seasons[s] = cycle;
    field.values[DRAFT_PERIOD + s] = cycle.period / (double)c->limits->time_unit;
    field.least[DRAFT_PERIOD + s] = fit_round(field.values[DRAFT_PERIOD + s] / 2, 1);
    /* Drop the highest harmonics until it fits beside a trend. */
    for (unsigned k = SEASON_MAX_HARMONIC; k > 1 && draft_states(&field) >= c->limits->most_states;)
        field.seasons[s].harmonics &= ~(1U << --k);
    return field;
}

/* A start for a larger model. Sizes that the smaller one had no use for get room to grow again. */
static draft_field afresh(const draft_field *start, const draft_field *fitted)
{
    draft_field field = *fitted;
    for (draft_param param = 0; param < DRAFT_PARAMS; param++)
        if (draft_is_size(param))
            field.values[param] = fmax(field.values[param], start->values[param] / 10);
    return field;
}

/* The seasons that a field leaves in its innovations, but for its own and their harmonics. */
static size_t find_seasons(const contest *c, const draft_field *field, season *out)
{
    double *residuals = memory_new(c->training.count, sizeof *residuals);
    predict(c, field, &c->training, (prediction){.residuals = residuals});
    size_t found = season_find(c->training.t, residuals, c->training.count, out), kept = 0;
    free(residuals);
    for (size_t i = 0; i < found; i++) {
        bool known = false;
        for (size_t s = 0; s < field->season_count; s++) {
            /* Frequencies cannot be told apart within one cycle over the recording. */
            double span = series_span(&c->training), own = span / field->seasons[s].period;
            double cycles = span / out[i].period;
            known |= cycles > own / 2 && fabs(remainder(cycles, own)) < fmin(1, own / 8);
        }
        if (!known)
            out[kept++] = out[i];
    }
    return kept;
}

/* Enters the profile of the longest season of the calendar that was found, if it has more harmonics
 * than states would carry. Departures from it follow the strongest season. */
static void enter_profile(contest *c, const draft_field *start, const draft_field *seasonal,
                          season longest)
{
    if (!longest.name || c->limits->linear || c->limits->for_many || start->turn)
        return;
    draft_field field = *start;
    field.profile.season = longest;
    profile_fit(&field.profile, &c->training);
    season departures = seasonal->seasons[0];
    departures.harmonics &= PROFILE_HARMONICS;
    if (field.profile.count > 2 * SEASON_MAX_HARMONIC)
        enter(c, with_season(c, field, departures), DRAFT_LEVEL);
}

/* Seasons are added to a plain level one by one, for as long as they help, and a profile competes
 * with the second. The best set is then tried on the other kinds. */
static void try_seasons(contest *c, const draft_field *start)
{
    const candidate *best = &c->list->tried[0];
    season longest = {0};
    for (size_t s = 0; s < DRAFT_MAX_SEASONS && best->field.season_count == s; s++) {
        season found[SEASON_MAX_FOUND];
        size_t count = find_seasons(c, &best->field, found);
        for (size_t i = 0; i < count; i++) {
            if (found[i].name && found[i].period > longest.period &&
                PROFILE_CYCLES * found[i].period <= series_span(&c->training))
                longest = found[i];
            if (!s || !i)
                enter(c, with_season(c, afresh(start, &best->field), found[i]), DRAFT_LEVEL);
        }
        if (s == 1)
            enter_profile(c, start, &best->field, longest);
        const candidate *next = fit_entered(c);
        best = next && merit(next) > merit(best) ? next : best;
    }
    if (!best->field.season_count)
        return;
    for (draft_kind kind = DRAFT_TREND; kind <= DRAFT_SWINGING; kind++)
        enter(c, afresh(start, &best->field), kind);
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
            !list->tried[i].field.season_count == !list->field.season_count)
            rival = i;
    draft_field wandering = list->tried[rival].field;
    if (wandering.profile.count)
        wandering.profile = list->field.profile;
    const prediction after_start = {.first = 1};
    if (fit_field(c, &wandering, &c->all) &&
        predict(c, &wandering, &c->all, after_start) >
            predict(c, &list->field, &c->all, after_start) + NATS_A_PARAMETER) {
        list->field = wandering;
        list->chosen = rival;
    }
}

/* The model was chosen without the spikes. This weighs gating them against fitting it to them: a
 * price's jumps may look like spikes, and yet be worth following. */
static void weigh_gate(contest *c, const filterd_series *readings)
{
    candidate_list *list = c->list;
    bool spiky = c->all.count < readings->count;
    list->gated = list->field;
    list->gated.gated = true;
    if (spiky)
        fit_field(c, &list->field, readings);
    prediction scored = {.first = LEAST_UNSCORED};
    list->gate_gain = -predict(c, &list->field, readings, scored);
    scored.spikes = spiky ? list : NULL;
    list->gate_gain += predict(c, &list->gated, readings, scored);
}

/* A level with no drift would in time follow nothing. The recording cannot rule out one that takes
 * as long as itself to move by its mean's error, so the level keeps at least that. */
static void keep_some_drift(const contest *c, draft_field *field)
{
    double count = (double)c->all.count, span = series_span(&c->all) / (double)c->limits->time_unit;
    double noise = hypot(field->values[DRAFT_NOISE], field->step / sqrt(12));
    field->values[DRAFT_DRIFT] =
        fmax(field->values[DRAFT_DRIFT], fit_round(noise / sqrt(count * span), 2));
}

/* Spikes that are common will also come in runs that pass the gate, so they count as calm. */
static void learn_alarm(contest *c, const filterd_series *readings)
{
    draft_field *field = &c->list->field;
    const filterd_series *calm =
        (double)c->all.count < (1 - COMMON_SPIKES) * (double)readings->count ? readings : &c->all;
    double *innovations = memory_new(calm->count, sizeof *innovations);
    predict(c, field, calm, (prediction){.residuals = innovations});
    field->alarm = calm_learn(calm, innovations, !field->turn);
    free(innovations);
}

/* A stream learns a size in its logarithm, so none may start at 0. */
static void make_adaptive(const draft_field *start, draft_field *field)
{
    field->adapts = true;
    for (draft_param param = 0; param < DRAFT_PARAMS; param++)
        if (draft_is_size(param))
            field->values[param] =
                fmax(field->values[param], fit_round(start->values[param] / 100, 1));
}

static bool run_contest(contest *c, const filterd_series *readings, draft_field *start,
                        filterd_error *error)
{
    candidate_list *out = c->list;
    c->training = c->all;
    c->training.count = (size_t)(TRAINING_SHARE * (double)c->all.count);
    *out = (candidate_list){.readings = c->all.count, .held_out = c->all.count - c->training.count};
    if (!guess(c, start, error))
        return false;
    for (draft_kind kind = 0; kind < DRAFT_KINDS; kind++)
        enter(c, *start, kind);
    fit_entered(c);
    if (isfinite(out->tried[0].loglik))
        try_seasons(c, start);
    if (!isfinite(out->tried[out->chosen].loglik))
        return filterd_fail(error, 0, "none of the models could be fitted to it");

    out->field = out->tried[out->chosen].field;
    if (out->field.profile.count)
        profile_fit(&out->field.profile, &c->all);
    fit_field(c, &out->field, &c->all);
    if (out->field.kind == DRAFT_REVERTING)
        doubt_constant_mean(c);
    keep_some_drift(c, &out->field);
    if (!c->limits->linear && !c->limits->for_many)
        learn_alarm(c, readings);
    weigh_gate(c, readings);
    if (c->limits->for_many) {
        make_adaptive(start, &out->field);
        make_adaptive(start, &out->gated);
    }
    return true;
}

bool candidates_try(filterd_series *readings, const char *name, const candidate_limits *limits,
                    candidate_list *out, filterd_error *error)
{
    if (readings->count < CANDIDATES_LEAST_READINGS)
        return filterd_fail(error, 0, "it has %zu readings, and choosing a model takes %d",
                            readings->count, CANDIDATES_LEAST_READINGS);
    draft_field start = {.name = name,
                         .step = column_summarise(readings, 1, 0).step,
                         .turn = limits->linear ? 0 : bearing_period(readings, name)};
    if (start.turn)
        bearing_unwrap(readings, start.turn);
    filterd_series clean = {.width = 1,
                            .t = memory_new(readings->count, sizeof *clean.t),
                            .values = memory_new(readings->count, sizeof *clean.values)};
    spikes_remove(readings, start.step, &clean);
    /* Where nothing but the spikes moves, they are the signal. */
    bool cleaned = !limits->linear && !column_summarise(&clean, 1, 0).constant;
    contest c = {.limits = limits, .list = out, .all = cleaned ? clean : *readings};
    bool chosen = run_contest(&c, readings, &start, error);
    free(clean.t);
    free(clean.values);
    return chosen;
}
