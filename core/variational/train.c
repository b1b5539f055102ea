#include "core/variational/train.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "core/variational/series.h"
#include "core/variational/trial.h"

#define DEFAULT_HIDDEN 32
#define MOST_HELD_OUT 8192 /* ticks: more would slow each check, and decide no better */
#define TESTED 3   /* the last third of them choose nothing, so that they can judge the result */
#define LEAD_IN 64 /* ticks that settle the filter before the held-out ones */
#define SEARCH_STEPS 1000 /* enough to rank shapes */
#define TICKS_A_STEP 3.5  /* a full run then sees each tick about 150 times */
#define LEAST_STEPS 2000
#define MOST_STEPS 12000
#define WORTHWHILE 0.01 /* nats a tick that each added state, or the networks, must gain */
#define CHEAP_STATES 3  /* past this, the first size that gains nothing ends the search */

/* The recurrent posterior has far more to learn, and its windows are half as long on average. */
static const struct {
    size_t effort; /* multiplies the steps */
    double rate;
} by_posterior[] = {{1, 1e-2}, {6, 5e-3}};

/* Cost grows as the cube of the states, so a model with more has to be asked for. */
static const size_t state_counts[] = {1, 2, 3, 4, 6, 8};

static bool check(const variational_recording *part, size_t total, const char *const *names,
                  filterd_error *error)
{
    if (total < VARIATIONAL_LEAST_TICKS)
        return filterd_fail(error, 0, "the variational engine needs at least %d ticks, and got %zu",
                            VARIATIONAL_LEAST_TICKS, total);
    size_t linked = 0;
    for (size_t t = 1; t < part->count; t++)
        linked += isfinite(part->gaps[t]) != 0;
    if (!linked)
        return filterd_fail(error, 0, "every stream has one tick, so there is no motion to learn");
    for (size_t k = 0; k < part->channels; k++) {
        size_t t = 0;
        while (t < part->count && isnan(part->values[t * part->channels + k]))
            t++;
        if (t == part->count)
            return filterd_fail(error, 0, "channel '%s' has no value in the %zu ticks to train on",
                                names[k], part->count);
    }
    return true;
}

static trial_result attempt(const trial_data *data, trial_plan plan, const char *verb)
{
    char stage[80];
    snprintf(stage, sizeof stage, "%s %zu state%s%s", verb, plan.shape.states,
             plan.shape.states == 1 ? "" : "s", plan.shape.hidden ? "" : ", linear");
    plan.stage = stage;
    return trial_run(data, &plan);
}

/* Keeps the challenger if it wins by the margin, or nothing is held out; frees the loser. */
static bool challenge(trial_result *best, trial_result challenger, double margin)
{
    bool wins = !best->model || !(challenger.loss >= best->loss - margin);
    free(wins ? best->model : challenger.model);
    if (wins)
        *best = challenger;
    return wins;
}

static trial_plan full_plan(const trial_data *data, const variational_settings *settings,
                            variational_shape shape)
{
    trial_plan plan = {.shape = shape, .steps = settings->steps, .rate = settings->rate};
    if (settings->rate == 0)
        plan.rate = by_posterior[shape.posterior].rate;
    if (settings->steps == VARIATIONAL_AUTOMATIC) {
        double steps = fmax((double)data->series.count / TICKS_A_STEP, LEAST_STEPS);
        plan.steps = by_posterior[shape.posterior].effort * (size_t)fmin(steps, MOST_STEPS);
    }
    return plan;
}

/* The best model of one width under the structured posterior: short runs pick the number of states,
 * and a full one follows if `finish` asks for it. */
static trial_result best_of_width(const trial_data *data, const variational_settings *settings,
                                  size_t hidden, bool finish)
{
    variational_shape shape = {settings->states, data->series.channels, hidden,
                               VARIATIONAL_STRUCTURED};
    trial_plan full = full_plan(data, settings, shape), brief = full;
    brief.steps = full.steps < SEARCH_STEPS ? full.steps : SEARCH_STEPS;
    if (settings->states != VARIATIONAL_AUTOMATIC)
        return finish ? attempt(data, full, "training") : attempt(data, brief, "trying");

    trial_result best = {0};
    for (size_t i = 0; i < COUNT_OF(state_counts); i++) {
        brief.shape.states = state_counts[i];
        size_t added = best.model ? state_counts[i] - best.model->shape.states : 0;
        bool better = challenge(&best, attempt(data, brief, "trying"), WORTHWHILE * (double)added);
        if (!better && state_counts[i] > CHEAP_STATES)
            break;
    }
    full.shape = best.model->shape;
    if (finish && full.steps > brief.steps)
        challenge(&best, attempt(data, full, "training"), 0);
    return best;
}

/* On short or drifting recordings networks only overfit, so the linear model competes with them
 * unless the settings name a width. */
static trial_result search(const trial_data *data, const variational_settings *settings,
                           trial_result linear)
{
    bool structured = settings->posterior == VARIATIONAL_STRUCTURED;
    trial_result best = linear;
    best.model = variational_model_copy(linear.model);
    if (settings->hidden == VARIATIONAL_AUTOMATIC)
        challenge(&best, best_of_width(data, settings, DEFAULT_HIDDEN, structured), WORTHWHILE);
    else if (settings->hidden > 0)
        challenge(&best, best_of_width(data, settings, settings->hidden, structured), -INFINITY);
    if (!structured) {
        variational_shape shape = best.model->shape;
        shape.posterior = VARIATIONAL_RECURRENT;
        challenge(&best, attempt(data, full_plan(data, settings, shape), "training"), -INFINITY);
    }
    return best;
}

bool variational_train(const variational_recording *recording, const char *const *channel_names,
                       const variational_settings *settings, uint64_t seed,
                       variational_outcome *out, filterd_error *error)
{
    size_t held = (size_t)fmin(ceil(settings->holdout * (double)recording->count), MOST_HELD_OUT);
    *out = (variational_outcome){.trained = recording->count - held,
                                 .validated = held - held / TESTED};
    variational_recording clean = variational_recording_despike(recording, &out->spikes);
    variational_recording part = variational_recording_slice(&clean, 0, out->trained);
    if (!check(&part, recording->count, channel_names, error)) {
        variational_recording_free(&clean);
        return false;
    }

    trial_data data = {.window = settings->window, .seed = seed};
    data.lead_in = part.count < LEAD_IN ? part.count : LEAD_IN;
    data.held_out = variational_recording_slice(&clean, part.count - data.lead_in,
                                                data.lead_in + out->validated);
    variational_recording_measure(&part, &data.units, data.steps);
    data.series = variational_series(&part, &data.units, settings->window / 2);

    for (size_t i = 0; i < data.series.count * part.channels; i++)
        if (variational_is_flat(&data.units, i % part.channels))
            data.series.values[i] = NAN;

    trial_result linear = best_of_width(&data, settings, 0, true);
    trial_result best = search(&data, settings, linear);
    out->model = best.model;
    out->linear = linear.model;
    out->best_step = best.best_step;
    out->steps = best.steps;
    variational_recording_free(&data.series);
    variational_recording_free(&clean);
    return true;
}
